"""Figures and the HTML page, drawn from saved results only."""

from custom.reports.audit import audit_details, audit_verdict
from custom.reports.check import write_check
from custom.reports.cines import area_curves, crop_examples, heat_maps, view_scores
from custom.reports.classification import classifier_scores, embedding_maps, probe_table
from custom.reports.contours import beating_cines, contour_plots
from custom.reports.medidl import alignment_pictures, kendall_table, saliency_maps, strata_scores
from custom.reports.page import Report
from custom.reports.reconstruction import reconstruction_errors, reconstruction_frames
from custom.reports.segmentation import bland_altman, measurement_table, overlap_scores, volume_plots
from custom.reports.training import learning_curves

__all__ = [
    "Report",
    "alignment_pictures",
    "area_curves",
    "audit_details",
    "audit_verdict",
    "beating_cines",
    "bland_altman",
    "classifier_scores",
    "contour_plots",
    "crop_examples",
    "embedding_maps",
    "heat_maps",
    "kendall_table",
    "learning_curves",
    "measurement_table",
    "overlap_scores",
    "probe_table",
    "reconstruction_errors",
    "reconstruction_frames",
    "saliency_maps",
    "strata_scores",
    "view_scores",
    "volume_plots",
    "write_check",
]
