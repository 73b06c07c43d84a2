"""Report sections for an ablation."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from custom.data.names import safe_name
from custom.files import read_csv, read_json, read_npz, write_text
from custom.reports.contours import draw_outlines
from custom.reports.page import Page, with_interval

_NAMES = {"auroc": "AUROC", "auprc": "AUPRC", "f1": "F1", "hd95": "HD95 (mm)", "mae": "Mean error", "r2": "R2"}
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "–": "--", "−": "$-$", "\n": " "},
}
_DIGITS = {"hd95": 1, "loss": 5}
_PATIENTS_SHOWN = 5


def comparison_table(page: Page) -> None:
    """The rows' main score with its paired differences, and their other scores. It also writes `ablation.tex`."""
    rows = page.metrics["rows"]
    main, *others = rows[0]["scores"]
    scores, names = [row["scores"][main] for row in rows], [row["name"] for row in rows]

    def over_folds(key: str) -> list[str]:
        digits = _DIGITS.get(key, 3)
        summaries = [row["scores"][key] for row in rows]
        return [" ± ".join(with_interval(score[part], None, digits) for part in ("mean", "sd")) for score in summaries]

    table = pd.DataFrame({"Row": names, f"{_name(main)}, mean ± SD": over_folds(main)})
    for key, start in (("pooled", ""), ("difference", "difference_")):
        table[f"{key.capitalize()} (95% interval)"] = [
            with_interval(s.get(key), [s.get(f"{start}low"), s.get(f"{start}high")], _DIGITS.get(main, 3))
            for s in scores
        ]
    table["p"] = [with_interval(s.get("p"), None) for s in scores]
    rest = pd.DataFrame({"Row": names} | {_name(key): over_folds(key) for key in others})
    write_text(page.folder / "ablation.tex", _latex(table.join(rest.drop(columns="Row"))))

    page.heading("Comparison")
    page.text(
        f"Every row has the same folds; mean and SD are over those. Differences are from “{names[0]}”, and come from "
        "resampling the same patients in both rows. They do not cover the luck of the training seed, and p is not "
        "corrected for the number of rows. ablation.csv and ablation.tex hold these tables."
    )
    page.table(table)
    if len(rows) > 1 and "difference" in scores[1]:
        page.figure(_forest(names, scores, _name(main)), "ablation", "Pooled scores and differences, 95% intervals.")
    if others:
        page.text("The other scores, as mean ± SD over folds:")
        page.table(rest)
    page.heading("Each row's report")
    for row in rows:
        page.link(row["name"], f"{row['folder']}/report.html")


def rows_audited(page: Page) -> None:
    """For classifiers, each row's verdict and what its disease embedding gives away."""
    lines = []
    for row in page.metrics["rows"]:
        metrics = read_json(page.folder / row["folder"] / "metrics.json")
        if "audit" not in metrics:
            return
        line = {"Row": row["name"], "Verdict": metrics["audit"]["verdict"]}
        probes = [p for p in metrics.get("probes", ()) if p["embedding"] == "disease" and p["within_class"]]
        for probe in sorted(probes, key=lambda probe: (probe["target"], probe["score"])):
            line[probe["target"]] = f"{probe['score']:z.2f} ({probe['permuted_95']:z.2f})"
        lines.append(line)
    page.heading("Shortcut audit")
    page.text(
        "How well the better probe reads each variable from the disease embedding, within each class: balanced "
        "accuracy, or R² for a number. In brackets is the 95th percentile on shuffled targets."
    )
    page.table(pd.DataFrame(lines))


def pictures_side_by_side(page: Page) -> None:
    """The rows' heat maps or contours on the same patients."""
    rows = page.metrics["rows"]
    saved = [_previews(page.folder / row["folder"]) for row in rows]
    labels = read_csv(page.folder / "cohort.csv").set_index("subject")["label"].astype(object).fillna("")
    labels = labels[[any(subject in of_row for of_row in saved) for subject in labels.index]]
    # The classes take turns, whatever the rows made of them.
    chosen = labels.groupby(labels).cumcount().sort_values(kind="stable").index[:_PATIENTS_SHOWN]
    shown = {subject: [of_row.get(subject) for of_row in saved] for subject in chosen}
    if not shown:
        return
    figure = Figure(figsize=(1.5 * len(shown) + 2, 1.5 * len(rows) + 0.4))
    grid = figure.subplots(len(rows), len(shown), squeeze=False)
    for column, (subject, sources) in zip(grid.T, shown.items(), strict=True):
        previews = [read_npz(source) if isinstance(source, Path) else source for source in sources]
        first = next(preview for preview in previews if preview)
        # One slice for all rows: the middle of the true heart, or the first view.
        filled = np.flatnonzero(first.get("truth", first.get("mask", first["image"]))[..., 0].any((0, 1)))
        plane = int(filled[0 if "heat" in first else len(filled) // 2]) if len(filled) else 0
        column[0].set_title(f"{subject[:20]}\n{labels[subject][:20]}".strip(), fontsize=8)
        for axes, preview in zip(column, previews, strict=True):
            axes.set(xticks=[], yticks=[], frame_on=False)
            if preview:
                _draw_preview(axes, preview, plane)
    for axes, row in zip(grid[:, 0], rows, strict=True):
        axes.set_ylabel(_wrapped(row["name"]), rotation=0, ha="right", va="center", fontsize=8)
    what = (
        "Each row's heat map on the first view; yellow is the most heat."
        if "heat" in first
        else "Each row's contours on the middle slice of the heart; the true ones are dashed yellow."
    )
    page.heading("The same patients in every row")
    page.figure(figure, "side_by_side", f"{what} The patients are the first held-out ones, not chosen by result.")


def _previews(folder: Path) -> dict[str, Any]:
    """By subject, `image` (X, Y, planes, T) with `heat` or with `mask` and `truth`, or a file that holds them."""
    if (folder / "examples.npz").exists():
        saved = read_npz(folder / "examples.npz")
        return {
            str(name): {"image": saved["clips"][n].transpose(2, 1, 0, 3), "heat": heat.transpose(2, 1, 0, 3)}
            for n, (name, heat) in enumerate(zip(saved["subject"], saved.get("heat", ()), strict=False))
        }
    return {
        subject: file
        for subject, fold in read_csv(folder / "splits.csv")[["subject", "fold"]].to_numpy()[::-1]
        if (file := min((folder / f"fold{fold}" / safe_name(subject)).glob("*_preview.npz"), default=None))
    }


def _draw_preview(axes: Axes, preview: dict[str, np.ndarray], plane: int) -> None:
    plane = min(plane, preview["image"].shape[2] - 1)
    layers = {key: value[:, :, plane, 0].T for key, value in preview.items() if value.shape == preview["image"].shape}
    axes.imshow(layers["image"], cmap="gray")
    if "heat" in layers:
        heat = layers["heat"].astype(float).clip(0) / (float(layers["heat"].max()) or 1)
        axes.imshow(heat, cmap="inferno", vmin=0, vmax=1, alpha=0.7 * np.sqrt(heat))
    else:
        draw_outlines(axes, layers["mask"], layers.get("truth"))


def _forest(names: list[str], scores: list[dict[str, Any]], title: str) -> Figure:
    figure = Figure(figsize=(8.5, 0.9 + 0.36 * len(names)))
    pooled, paired = figure.subplots(1, 2, sharey=True)
    for place, score in enumerate(scores):
        pooled.plot([score["low"], score["high"]], [place] * 2, "C0-", score["pooled"], place, "C0o")
        if place:
            ends = [score["difference_low"], score["difference_high"]]
            paired.plot(ends, [place] * 2, "C1-", score["difference"], place, "C1o")
    paired.axvline(0, color="grey", linestyle=":")
    pooled.set_yticks(range(len(names)), [_wrapped(name, 36, 2) for name in names])
    pooled.set(xlabel=title, ylim=(len(names) - 0.5, -0.5))
    paired.set(xlabel="difference from the first row")
    return figure


def _wrapped(text: str, width: int = 24, lines: int = 4) -> str:
    return textwrap.fill(text, width, max_lines=lines, placeholder="…")


def _name(key: str) -> str:
    return _NAMES.get(key, key.capitalize())


def _latex(table: pd.DataFrame) -> str:
    def line(cells: Any) -> str:
        # The braces stop the `\\` before from taking a name's `[` or `*` as its own.
        return "{}" + " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    body = [line(table.columns), r"\midrule", *map(line, table.to_numpy()), r"\bottomrule", r"\end{tabular}", ""]
    columns = "l" + "c" * (table.shape[1] - 1)
    return "\n".join([r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule", *body])
