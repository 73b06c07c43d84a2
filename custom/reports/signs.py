"""MoViD's report section on why each heart got its diagnosis."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from custom.files import read_csv, read_npz
from custom.heart.signs import describe_sign
from custom.reports.page import Page
from custom.results.cines import EXAMPLES
from custom.results.signs import IMAGES

_LISTED, _UNFOLDED = 200, 10
_REASONS = 3


def explanations(page: Page) -> None:
    """The measurements that drove each prediction, beside the training classes' ranges."""
    if not (page.folder / "explanations.csv").exists():
        return
    table = read_csv(page.folder / "explanations.csv")
    if "fold" in table:  # a repeated cross-validation explains a subject more than once
        table = table[table["fold"] == table.groupby("subject")["fold"].transform("min")]
    notes = read_csv(page.folder / "anatomy.csv").drop_duplicates("subject").set_index("subject")["notes"].fillna("")
    leading = table[table["value"].notna() & (table["evidence"] > 0)].groupby("subject").head(_REASONS)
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
    rows = [
        (
            call["subject"],
            f"{call['prediction']}, not {call['rather_than']}",
            " ".join(_in_words(row) for row in leading[leading["subject"] == call["subject"]].to_dict("records")),
            call["evidence"],
            notes[call["subject"]],
        )
        for call in table[table["measurement"] == IMAGES][:_LISTED].to_dict("records")
    ]
    columns = ["Subject", "Called", "Because", "Images' evidence", "Not measured"]
    page.table(pd.DataFrame(rows, columns=columns), f"The reasons for {len(rows)} subjects" * (len(rows) > _UNFOLDED))


def _in_words(row: Mapping) -> str:
    classes = row["prediction"], row["rather_than"]
    ranges = "; ".join(f"{name} {row[f'low_{name}']:.3g}–{row[f'high_{name}']:.3g}" for name in classes)
    return f"{describe_sign(row['measurement']).title}: {row['value']:.3g} ({ranges})."


def _ranges(reasons: pd.DataFrame, classes: Sequence[str]) -> Figure:
    subjects = reasons.groupby("subject", sort=False)
    figure = Figure(figsize=(10, (0.55 + 0.16 * len(classes)) * len(subjects) + 0.2))
    for row, (subject, of_subject) in zip(
        figure.subplots(len(subjects), _REASONS, squeeze=False), subjects, strict=True
    ):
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
