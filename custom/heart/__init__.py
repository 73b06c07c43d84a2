"""All that we know of hearts, in arrays and millimetres. Nothing here reads a file or a config, or draws a page.

`outlining` turns a network's answers into masks. `study.examine` turns a study's masks, one `View` for each scan, and
what is `Given` of it into its measurements. `measures` lists those, and `reasons` lists why one can be blank.

A new measure needs a row in `measures`, and a value from `examine`. Tables, pages and DICOM then show it.
"""

from custom.heart.signs import sign_names

__all__ = ["sign_names"]
