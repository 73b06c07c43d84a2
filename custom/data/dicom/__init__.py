"""DICOM files: headers, series, views and pixels."""
