"""`report.html`, and the sections that each kind of run shows."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd

from custom.files import read_json
from custom.reports.audit import audit_details, audit_verdict
from custom.reports.cines import crop_examples, heat_maps, view_scores
from custom.reports.classification import classifier_scores, embedding_maps, probe_table
from custom.reports.comparison import comparison_table, pictures_side_by_side, rows_audited
from custom.reports.contours import contour_plots
from custom.reports.findings import brain_findings
from custom.reports.format1 import area_curves
from custom.reports.medidl import alignment_pictures, kendall_table, saliency_maps, strata_scores
from custom.reports.page import STYLE, Page, with_interval
from custom.reports.patient import patient_pages
from custom.reports.reconstruction import reconstruction_errors, reconstruction_frames
from custom.reports.segmentation import bland_altman, measured_hearts, measurement_table, overlap_scores, volume_plots
from custom.reports.signs import explanations
from custom.reports.training import learning_curves

Section = Callable[[Page], None]

_SCORES, _PROBES = [audit_verdict, classifier_scores], [embedding_maps, probe_table]
_KINDS: dict[str, tuple[str, list[Section]]] = {
    "classifier": ("Classification", [*_SCORES, audit_details, *_PROBES]),
    "movid": (
        "MoViD: disease from cine MRI",
        [
            *_SCORES,
            view_scores,
            explanations,
            measured_hearts,
            crop_examples,
            area_curves,
            heat_maps,
            audit_details,
            *_PROBES,
        ],
    ),
    "medidl": (
        "MedIDL: disease apart from covariates",
        [
            *_SCORES,
            audit_details,
            strata_scores,
            alignment_pictures,
            brain_findings,
            saliency_maps,
            *_PROBES,
            kendall_table,
        ],
    ),
    "segmentation": (
        "Cardiac segmentation",
        [patient_pages, overlap_scores, measurement_table, contour_plots, volume_plots, bland_altman],
    ),
    "mae": ("Masked-autoencoder pretraining", [reconstruction_errors, reconstruction_frames]),
    "ablation": ("Ablation", [comparison_table, rows_audited, pictures_side_by_side]),
}


class Report:
    """Says what was scored, gives any warnings, and then the sections of its `kind`, or `sections` in their place."""

    def __init__(self, kind: str, sections: Sequence[Section] | None = None) -> None:
        self.title, usual = _KINDS[kind]
        self.sections = [*usual, learning_curves] if sections is None else sections

    def __call__(self, folder: Path, metrics: dict[str, Any]) -> None:
        self._write(Page(folder, self.title, metrics), self.sections)

    def of_scores(self, folder: Path) -> None:
        """The page for a folder from `share_scores`, which has no subjects to show."""
        curves = [section for section in self.sections if section is learning_curves]
        self._write(Page(folder, self.title, read_json(folder / "metrics.json")), [_bare_scores, *curves])

    def _write(self, page: Page, sections: Sequence[Section]) -> None:
        about = page.metrics["about"]
        trained = f", after training on {about['trained_on']}" if "trained_on" in about else ""
        page.text(f"Results for {about['subjects']} {about['part']} subject{'s' * (about['subjects'] != 1)}{trained}.")
        if "ensemble" in about:
            page.note(
                f"The predictions are the mean of {about['ensemble']} models. A classifier's embeddings, explanations "
                "and scores by view are those of one: the model in bundle_root."
            )
        for warning in about["warnings"]:
            page.warning(warning)
        with mpl.rc_context(STYLE):
            for section in sections:
                section(page)
        page.write()


def _bare_scores(page: Page) -> None:
    metrics, intervals = page.metrics, page.metrics.get("intervals", {})
    if audit := metrics.get("audit"):
        page.text(f"Shortcut audit: {audit['verdict']}. {audit['summary']}")
    rows = [(name, with_interval(v, intervals.get(name))) for name, v in metrics.items() if isinstance(v, float)]
    page.table(pd.DataFrame(rows, columns=["Score", "Value (95% interval)"]))
    page.note("The full report shows patients, so it stays in the run's folder.")
