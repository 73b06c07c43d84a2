"""MoViD's report section on why each heart got its diagnosis."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from custom.files import read_csv, read_npz
from custom.heart.signs import describe_sign
from custom.reports.numbers import number_drivers
from custom.reports.page import LISTED, Page
from custom.results.cines import EXAMPLES
from custom.results.signs import IMAGES
from custom.results.why import REASONS

_UNFOLDED = 10
_DRAWN = 3


def explanations(page: Page) -> None:
    """The measurements that drove each prediction, beside the training classes' ranges."""
    if not (page.folder / "explanations.csv").exists():
        return
    if "target" in page.metrics:
        number_drivers(page)
        return
    table = _first_fold(page.folder / "explanations.csv")
    leading = table[table["value"].notna() & (table["evidence"] > 0)].groupby("subject").head(_DRAWN)
    page.heading("Why each diagnosis")
    page.text(
        "Evidence is what a measurement adds to the log odds of the diagnosis against the runner-up; 2.3 makes it ten "
        "times as likely. A class's range is the mean ± 2 SD of its training subjects, and no clinical limit. "
        "explanations.csv has all the evidence, also that against, and anatomy.csv every measurement."
    )
    examples = list(read_npz(page.folder / EXAMPLES)["subject"]) if (page.folder / EXAMPLES).exists() else []
    if len(shown := leading[leading["subject"].isin(examples)]):
        caption = "Each example's strongest measurements. The line is the subject, and the bars are the classes."
        page.figure(_ranges(shown, page.metrics["classes"]["names"]), "explanations", caption)
    if (page.folder / REASONS).exists():
        page.table(rows := _in_words(page.folder), f"The reasons for {len(rows)} subjects" * (len(rows) > _UNFOLDED))


def _first_fold(file: Path) -> pd.DataFrame:
    """A repeated cross-validation explains a subject more than once."""
    table = read_csv(file)
    return table[table["fold"] == table.groupby("subject")["fold"].transform("min")] if "fold" in table else table


def _in_words(folder: Path) -> pd.DataFrame:
    calls = _first_fold(folder / "explanations.csv")
    calls = calls[calls["measurement"] == IMAGES][:LISTED]
    reasons = _first_fold(folder / REASONS).groupby(["subject", "side"])["reason"].agg(" ".join)
    notes = _first_fold(folder / "anatomy.csv").set_index("subject")["notes"].fillna("")
    rows = [
        (name, called, reasons.get((name, "for"), ""), reasons.get((name, "against"), ""), images, notes[name])
        for name, called, images in calls[["subject", "prediction", "evidence"]].itertuples(index=False)
    ]
    return pd.DataFrame(rows, columns=["Subject", "Called", "For it", "Against it", "Images' evidence", "Not measured"])


def _ranges(reasons: pd.DataFrame, classes: Sequence[str]) -> Figure:
    subjects = reasons.groupby("subject", sort=False)
    figure = Figure(figsize=(10, (0.55 + 0.16 * len(classes)) * len(subjects) + 0.2))
    for row, (subject, of_subject) in zip(figure.subplots(len(subjects), _DRAWN, squeeze=False), subjects, strict=True):
        for axes, reason in zip(row, of_subject.to_dict("records"), strict=False):
            low, high = (pd.Series([reason[f"{end}_{name}"] for name in classes]) for end in ("low", "high"))
            colours = {reason["prediction"]: "C0", reason["rather_than"]: "C1"}
            axes.barh(range(len(classes)), high - low, left=low, color=[colours.get(name, "0.8") for name in classes])
            axes.axvline(reason["value"], color="black")
            axes.set_title(f"{describe_sign(reason['measurement']).title} (+{reason['evidence']:.1f})", fontsize=8)
            axes.set_yticks(range(len(classes)), [name[:14] for name in classes], fontsize=7)
            axes.use_sticky_edges = False
        for axes in row[len(of_subject) :]:
            axes.set_axis_off()
        row[0].set_ylabel(f"{str(subject)[:14]}\n{of_subject['prediction'].iloc[0][:14]}", fontsize=8)
    return figure
