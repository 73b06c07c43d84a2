"""A segmenter's scores, measurements, volume curves and agreement with the true masks."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from custom.files import read_csv
from custom.heart.measures import MAIN, MEASURES
from custom.heart.reasons import FLAGS
from custom.heart.structures import COLOURS
from custom.reports.contours import NAMES, doubtful_first, examples, folder_of
from custom.reports.page import Link, Page, with_interval
from custom.reports.patient import patient_pages
from custom.results.segmentation import COMPARED, measurement_pairs

_OF_LONG_AXES = ("gls_pct", "lv_ef_biplane", "la_max_ml")


def overlap_scores(page: Page) -> None:
    """Dice and HD95 by structure, phase and view."""
    metrics = page.metrics
    if "dice" not in metrics:
        return

    def row(structure: str, frames: str, scores: dict[str, Any]) -> list[str]:
        cells = (
            with_interval(scores[name], scores["intervals"][name], digits)
            for name, digits in (("dice", 3), ("hd95", 1))
        )
        return [structure, frames, *cells]

    rows = [
        row("All", "all", metrics),
        *(row(NAMES[name], "all", one) for name, one in metrics["structures"].items()),
    ]
    for phase, scores in metrics["phases"].items() if set(metrics["phases"]) != {"unstated"} else ():
        rows += [row(NAMES[name], phase, part) for name, part in scores["structures"].items()]
    rows += [row("All", view, scores) for view, scores in metrics["views"].items() if len(metrics["views"]) > 1]
    page.heading("Scores")
    page.table(pd.DataFrame(rows, columns=["Structure", "Frames", "Dice", "HD95 (mm)"]))
    page.note("Means over subjects, on each scan's own grid, with 95% intervals from resampling patients.")
    if missed := metrics["missed_structures"]:
        page.warning(f"{missed} structures were missed. Each counts as Dice 0, with the image's diagonal as its HD95.")


def measurement_table(page: Page) -> None:
    """Each subject's measurements and the link to its page, the doubtful ones first."""
    table = doubtful_first(page.folder)
    flags = table["flags"].fillna("").astype(str)
    page.heading("Measurements")
    if flagged := table["flagged"].sum():
        page.warning(f"{flagged} of {len(table)} subjects are flagged, and come first. Values in doubt are left blank.")
    pages = [(row["subject"], folder_of(row) / "report.html") for _, row in table.iterrows()]
    names = [Link(name, path.as_posix()) if (page.folder / path).is_file() else name for name, path in pages]
    long_axes = [name for name in _OF_LONG_AXES if name in table and table[name].notna().any()]
    columns = long_axes if long_axes and table[list(MAIN)].isna().all(axis=None) else [*MAIN, *long_axes]
    shown = (
        table[columns]
        .astype(float)
        .rename(columns=lambda name: MEASURES[name].heading)
        .assign(Flags=flags.str.replace(" ", ", "))
    )
    shown.insert(0, "Subject", pd.Series(names, table.index, object))
    if "edited" in table and table["edited"].any():
        shown["Masks"] = np.where(table["edited"], "edited", "")
    page.table(shown)
    for name, reason in FLAGS.items():
        if count := sum(name in raised.split() for raised in flags):
            page.note(f"{name} ({count}): {reason.text}")


def measured_hearts(page: Page) -> None:
    """For a classifier that outlines hearts: the patients' pages, and the table that links to them."""
    if (page.folder / "measurements.csv").exists():
        patient_pages(page)
        measurement_table(page)


def volume_plots(page: Page) -> None:
    """The examples' volumes over the cycle."""
    volumes, measured = (read_csv(page.folder / name) for name in ("volumes.csv", "measurements.csv"))
    curves = []
    for name, example in examples(page.folder)[:4]:
        keys = [key for key in ("subject", "fold") if key in example]
        row = measured[(measured[keys] == example[keys]).all(axis=1)].iloc[0]
        curve = volumes[(volumes[keys] == row[keys]).all(axis=1) & (volumes["scan"] == row["scan"])]
        curves += [(name, row, curve)] if curve["lv"].count() > 2 else []
    if not curves:
        return
    figure = Figure(figsize=(3.3 * len(curves) + 0.5, 2.9))
    for axes, (name, row, curve) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True):
        for structure in (name for name in NAMES if name in curve and curve[name].any()):
            axes.plot(curve["frame"], curve[structure], color=COLOURS[structure], label=NAMES[structure], marker=".")
        for phase, style in (("ED", ":"), ("ES", "--")):
            axes.axvline(row[f"{phase.lower()}_frame"], color="grey", linestyle=style, linewidth=0.8, label=phase)
        unit = "volume (ml)" if curve["unit"].iloc[0] == "ml" else "area (cm²)"
        axes.set(title=f"{name}: {row['subject'][:30]}", xlabel="frame", ylabel=unit, ylim=(0, None))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, fontsize=7)
    page.heading("Volume curves")
    page.figure(figure, "volume_curves", "The outlines' volumes, with end-diastole and end-systole marked.")


def bland_altman(page: Page) -> None:
    """The measurements against those of the true masks."""
    if not (page.folder / "reference_measurements.csv").exists():
        return
    pairs = measurement_pairs(page.folder).dropna(subset="found")
    names = [name for name in MAIN if (pairs["measure"] == name).any()]
    if not names:
        return
    figure = Figure(figsize=(2.6 * min(len(names), 4) + 0.5, 2.4 if len(names) <= 4 else 4.8))
    rows = []
    for name in COMPARED:
        title, paired = MEASURES[name].heading, pairs[pairs["measure"] == name]
        if paired.empty:
            continue
        difference = paired["found"] - paired["true"]
        bias, spread = difference.mean(), 1.96 * difference.std()
        error = with_interval(page.metrics[f"{name}_mae"], page.metrics["intervals"][f"{name}_mae"], 1)
        limits = f"{bias - spread:.1f} to {bias + spread:.1f}" if len(paired) > 1 else None
        rows.append([title, len(paired), error, f"{bias:+.1f}", limits])
        if name in names:
            axes = figure.add_subplot(1 if len(names) <= 4 else 2, min(len(names), 4), names.index(name) + 1)
            axes.scatter((paired["found"] + paired["true"]) / 2, difference, s=12)
            for level, style in ((bias, "-"), (bias - spread, "--"), (bias + spread, "--")):
                axes.axhline(level, color="grey", linestyle=style, linewidth=0.8)
            axes.set(title=title, xlabel="mean of both", ylabel="model − true")
    page.heading("Agreement with the true masks")
    page.table(
        pd.DataFrame(rows, columns=["Measure", "Subjects", "Mean absolute error", "Bias", "Limits of agreement"])
    )
    if lacking := page.metrics["unmeasured_values"]:
        page.warning(f"The model gave no number for {lacking} values that the true masks have; they are not above.")
    page.figure(figure, "bland_altman", "Bland–Altman plots: the bias, and 1.96 standard deviations either side.")
