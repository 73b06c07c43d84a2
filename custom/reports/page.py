"""One self-contained HTML page, built from sections."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from custom.files import write_text

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("custom.reports", ""), autoescape=True, trim_blocks=True)
LISTED = 200  # the most rows of a table that has one for each subject
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c6d31"]
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a class may be called $1
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=_COLOURS),
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",  # text stays text, which a journal's editor can change
    "svg.hashsalt": "clinical-bundles",
}


class Link(NamedTuple):
    """A table's cell that leads to a file, relative to the page."""

    text: str
    path: str


class Page:
    """Blocks of a page, in order. All text is escaped. Figures are also saved in `figures/` as vector files."""

    def __init__(self, folder: Path, title: str, metrics: dict[str, Any] | None = None) -> None:
        self.folder, self.title, self.metrics = folder, title, metrics or {}
        self._blocks: list[dict[str, Any]] = []

    def heading(self, text: str) -> None:
        self._blocks.append({"kind": "heading", "text": text, "number": len(self._blocks)})

    def text(self, text: str) -> None:
        self._blocks.append({"kind": "text", "text": text, "style": ""})

    def note(self, text: str) -> None:
        self._blocks.append({"kind": "text", "text": text, "style": "note"})

    def warning(self, text: str) -> None:
        self._blocks.append({"kind": "text", "text": text, "style": "warning"})

    def verdict(self, title: str, paragraphs: Sequence[str], passed: bool) -> None:
        self._blocks.append({"kind": "verdict", "text": title, "paragraphs": paragraphs, "passed": passed})

    def link(self, text: str, path: str) -> None:
        """A link to a file, relative to the page."""
        self._blocks.append({"kind": "link", "text": text, "path": path})

    def table(self, table: pd.DataFrame, behind: str = "") -> None:
        """With `behind`, it stays folded until those words are clicked."""
        rows = list(zip(*(_cells(column.tolist()) for _, column in table.items()), strict=True))
        self._blocks.append({"kind": "table", "columns": list(table.columns), "rows": rows, "behind": behind})

    def figure(self, figure: Figure, name: str, caption: str) -> None:
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None}, dpi=130)
        write_text(self.folder / "figures" / f"{name}.svg", buffer.getvalue())
        self.image(buffer.getvalue().encode(), "image/svg+xml", caption)
        # On a phone it scrolls sideways, since it would shrink past reading.
        self._blocks[-1]["wide"] = figure.get_figwidth() > 6.5

    def image(self, data: bytes, mime: str, caption: str) -> None:
        self._blocks.append({"kind": "image", "data": base64.b64encode(data).decode(), "mime": mime, "text": caption})

    def write(self, name: str = "report.html") -> None:
        template = TEMPLATES.get_template("page.html")
        write_text(self.folder / name, template.render(title=self.title, blocks=self._blocks))


def score_table(page: Page, titles: Mapping[str, str]) -> None:
    """The scores that have `titles`, each beside the share declined and its value with the declined as errors."""
    metrics = page.metrics
    keys, strict = [key for key in titles if key in metrics], metrics.get("declined_as_errors")
    table = pd.DataFrame({"Score": [titles[key] for key in keys]})
    table["Value (95% interval)"] = [with_interval(metrics[key], metrics["intervals"][key]) for key in keys]
    if len(metrics.get("folds", ())) > 1:
        folds = pd.DataFrame(metrics["folds"].values(), columns=keys, dtype=float)  # one site has no score within sites
        table["Mean ± SD over folds"] = [_mean_and_sd(column) for _, column in folds.items()]
    if strict:
        table["Declined"] = f"{metrics['declined']:.1%}"
        table["With the declined as errors"] = [with_interval(strict[key], strict["intervals"][key]) for key in keys]
    page.table(table)
    if any(low == high for low, high in map(metrics["intervals"].get, keys)):
        page.note("An interval of no width means that every resample agreed. It does not make the score certain.")


def with_interval(value: float | None, interval: Sequence[float | None] | None, digits: int = 3) -> str:
    """`0.812 (0.750 to 0.870)`, or a dash for a score that is undefined."""
    if value is None or pd.isna(value):
        return "–"
    ends = [end for end in interval or () if end is not None and not pd.isna(end)]
    digits = _digits(ends[-1] - ends[0], digits) if ends else digits
    return f"{value:z.{digits}f}" + (f" ({' to '.join(f'{end:z.{digits}f}' for end in ends)})" if ends else "")


def _mean_and_sd(values: pd.Series) -> str:
    digits = _digits(values.std(), 3)
    return f"{values.mean():z.{digits}f} ± {values.std():.{digits}f}" if values.count() > 1 else "–"


def _digits(size: float, least: int) -> int:
    """Enough decimals to show `size`, since a target may be in a unit that makes all its values tiny."""
    return max(least, -math.floor(math.log10(size))) if 1e-9 < size < 1 else least


def _cells(column: list[Any]) -> list[str | Link]:
    """A column's numbers all get the same digits."""
    largest = max((abs(value) for value in column if isinstance(value, float) and not math.isnan(value)), default=0)
    digits = 1 if largest >= 10 else _digits(largest / 10, 3)
    cells = [with_interval(v, None, digits) if v is None or isinstance(v, float) else v for v in column]
    return [cell if isinstance(cell, Link) else str(cell) for cell in cells]
