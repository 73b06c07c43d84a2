"""A segmenter's scores, measurements, volume curves and agreement with the true masks."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from custom.files import read_csv
from custom.metrics.flags import FLAGS
from custom.reports.contours import COLOURS, NAMES, examples
from custom.reports.page import Page, with_interval
from custom.results.segmentation import measurement_pairs

TITLES = {
    "lv_edv_ml": "LV EDV (ml)",
    "lv_esv_ml": "LV ESV (ml)",
    "lv_ef": "LV EF (%)",
    "lv_mass_g": "LV mass (g)",
    "rv_edv_ml": "RV EDV (ml)",
    "rv_esv_ml": "RV ESV (ml)",
    "rv_ef": "RV EF (%)",
}
MAX_ROWS = 50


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

    rows = [row("All", "all", metrics), *(row(NAMES[name], "all", own) for name, own in metrics["structures"].items())]
    for phase, scores in metrics["phases"].items() if set(metrics["phases"]) != {"unstated"} else ():
        rows += [row(NAMES[name], phase, own) for name, own in scores["structures"].items()]
    rows += [row("All", view, scores) for view, scores in metrics["views"].items() if len(metrics["views"]) > 1]
    page.heading("Scores")
    page.table(pd.DataFrame(rows, columns=["Structure", "Frames", "Dice", "HD95 (mm)"]))
    page.note("Means over subjects, on each scan's own grid, with 95% intervals from resampling patients.")
    if missed := metrics["missed_structures"]:
        page.warning(f"{missed} structures were missed. Each counts as Dice 0, with the image's diagonal as its HD95.")


def measurement_table(page: Page) -> None:
    """Each subject's measurements, the flagged ones first."""
    table = read_csv(page.folder / "measurements.csv")
    flags = table["flags"].fillna("").astype(str)
    page.heading("Measurements")
    raised = {name: sum(name in own.split() for own in flags) for name in FLAGS}
    if any(raised.values()):
        page.warning(
            f"{(flags != '').sum()} of {len(table)} subjects are flagged. Check their masks before using a number."
        )
    shown = table[["subject", *TITLES]].astype(dict.fromkeys(TITLES, float)).assign(flags=flags.str.replace(" ", ", "))
    shown = shown.sort_values("flags", key=lambda column: column == "", kind="stable").head(MAX_ROWS)
    page.table(shown.rename(columns={"subject": "Subject", "flags": "Flags", **TITLES}))
    if len(table) > MAX_ROWS:
        page.note(f"The first {MAX_ROWS} of {len(table)}; measurements.csv has all.")
    for name, count in raised.items():
        if count:
            page.note(f"{name} ({count}): {FLAGS[name].text}")


def volume_plots(page: Page) -> None:
    """The examples' volumes over the cycle."""
    volumes, measured = (read_csv(page.folder / name) for name in ("volumes.csv", "measurements.csv"))
    curves = []
    for name, example in examples(page.folder).items():
        keys = [key for key in ("subject", "fold") if key in example]
        row = measured[(measured[keys] == example[keys]).all(axis=1)].iloc[0]
        curve = volumes[(volumes[keys] == row[keys]).all(axis=1) & (volumes["scan"] == row["scan"])]
        curves += [(name, row, curve)] if len(curve) > 2 else []
    if not curves:
        return
    figure = Figure(figsize=(3.3 * len(curves) + 0.5, 2.9))
    for axes, (name, row, curve) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True):
        for structure, text in NAMES.items():
            axes.plot(curve["frame"], curve[structure], color=COLOURS[structure], label=text, marker=".")
        for phase, style in (("ED", ":"), ("ES", "--")):
            axes.axvline(row[f"{phase.lower()}_frame"], color="grey", linestyle=style, linewidth=0.8, label=phase)
        unit = "volume (ml)" if curve["unit"].iloc[0] == "ml" else "area (cm²)"
        axes.set(title=f"{name}: {row['subject'][:30]}", xlabel="frame", ylabel=unit, ylim=(0, None))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, fontsize=7)
    page.heading("Volume curves")
    page.figure(figure, "volume_curves", "End-diastole and end-systole are the frames of the largest and smallest LV.")


def bland_altman(page: Page) -> None:
    """The measurements against those of the true masks."""
    if not (page.folder / "reference_measurements.csv").exists():
        return
    pairs = measurement_pairs(page.folder).dropna(subset="found")
    names = [name for name in TITLES if (pairs["measure"] == name).any()]
    if not names:
        return
    figure = Figure(figsize=(2.6 * min(len(names), 4) + 0.5, 2.4 if len(names) <= 4 else 4.8))
    rows = []
    for place, name in enumerate(names, start=1):
        own = pairs[pairs["measure"] == name]
        difference = own["found"] - own["true"]
        bias, spread = difference.mean(), 1.96 * difference.std()
        axes = figure.add_subplot(1 if len(names) <= 4 else 2, min(len(names), 4), place)
        axes.scatter((own["found"] + own["true"]) / 2, difference, s=12)
        for level, style in ((bias, "-"), (bias - spread, "--"), (bias + spread, "--")):
            axes.axhline(level, color="grey", linestyle=style, linewidth=0.8)
        axes.set(title=TITLES[name], xlabel="mean of both", ylabel="model − true")
        error = with_interval(page.metrics[f"{name}_mae"], page.metrics["intervals"][f"{name}_mae"], 1)
        limits = f"{bias - spread:.1f} to {bias + spread:.1f}" if len(own) > 1 else None
        rows.append([TITLES[name], len(own), error, f"{bias:+.1f}", limits])
    page.heading("Agreement with the true masks")
    page.table(
        pd.DataFrame(rows, columns=["Measure", "Subjects", "Mean absolute error", "Bias", "Limits of agreement"])
    )
    if lacking := page.metrics["unmeasured_values"]:
        page.warning(f"The model gave no number for {lacking} values that the true masks have; they are not above.")
    page.figure(figure, "bland_altman", "Bland–Altman plots: the bias, and 1.96 standard deviations either side.")
