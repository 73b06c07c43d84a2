"""`report.html`, made of the sections that a bundle's config names."""

from collections.abc import Callable, Sequence
from pathlib import Path
from pydoc import locate
from typing import Any

import matplotlib as mpl
import pandas as pd

from custom.errors import InputError
from custom.files import read_json
from custom.reports.page import STYLE, Page, with_interval
from custom.reports.training import learning_curves

Section = Callable[[Page], None]


class Report:
    """Says what was scored, gives any warnings, and then draws its `sections` in order.

    A section is a function of a `Page`, or its name: `audit.audit_verdict` for one in this package, and the full name
    for one of a bundle's own.
    """

    def __init__(self, title: str, sections: Sequence[Section | str]) -> None:
        self.title, self.sections = title, [_find(one) if isinstance(one, str) else one for one in sections]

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


def _find(name: str) -> Section:
    if not callable(section := locate(f"{__package__}.{name}") or locate(name)):
        raise InputError(f"The report has no section {name}. Correct its name in the config.")
    return section


def _bare_scores(page: Page) -> None:
    metrics, intervals = page.metrics, page.metrics.get("intervals", {})
    if audit := metrics.get("audit"):
        page.text(f"Shortcut audit: {audit['verdict']}. {audit['summary']}")
    rows = [(name, with_interval(v, intervals.get(name))) for name, v in metrics.items() if isinstance(v, float)]
    page.table(pd.DataFrame(rows, columns=["Score", "Value (95% interval)"]))
    page.note("The full report shows patients, so it stays in the run's folder.")
