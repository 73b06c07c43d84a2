"""Report sections for MedIDL."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from custom.files import read_csv, read_npz
from custom.reports.page import Page, with_interval
from custom.targets import target_of
from custom.transforms.registration import LEAST_AGREEMENT

# By the target's main score: who is explained, what they are compared with, and whose probability is followed.
_FOLLOWED = {
    "auroc": ("who are not known to be controls", "the controls' mean", "the class"),
    "mae": ("whose prediction lies above or below the training median", "the training mean", "that side"),
}


def strata_scores(page: Page) -> None:
    """The AUROC among subjects who are alike in their covariates."""
    if not (rows := page.metrics.get("within_strata")):
        return
    page.heading("Scores within strata")
    page.text(
        "Only pairs from the same stratum are compared, so what the strata differ in cannot raise the score. "
        "Numbers form three bands. Strata that hold one class are left out."
    )
    cells = [(r["within"], r["strata"], r["subjects"], with_interval(r["auroc"], r["interval"])) for r in rows]
    page.table(pd.DataFrame(cells, columns=["Within", "Strata", "Subjects", "AUROC (95% interval)"]))


def kendall_table(page: Page) -> None:
    """Which embedding orders the subjects as which covariate does."""
    if not (rows := page.metrics.get("kendall")):
        return
    page.heading("Association with the covariates")
    page.text(
        "Kendall's τ between a subject's similarities to the others in an embedding and in a covariate, averaged over "
        "subjects and folds. It should be high only where a projection meets its own covariate. Ties keep a "
        "category's τ well under 1."
    )
    page.table(pd.DataFrame(rows).pivot_table("tau", "embedding", "covariate", sort=False).reset_index())


def alignment_pictures(page: Page) -> None:
    """The T1 scans that agree least with the template, under its outline."""
    if "alignment" not in page.metrics:
        return
    arrays, summary = read_npz(page.folder / "alignment.npz"), page.metrics["alignment"]
    agreements = read_csv(page.folder / "alignment.csv").set_index("subject")["agreement"]
    page.heading("Registration")
    page.text(
        f"{summary['scans']} scans were registered to MNI152. Their detail deep inside the brain correlates with the "
        f"template's by {summary['median']:.2f} (median) and {summary['least']:.2f} (least); under {LEAST_AGREEMENT} "
        "a scan is refused. alignment.csv lists them all."
    )
    lines = (len(arrays["subject"]) + 1) // 2
    figure = Figure(figsize=(10, 1.9 * lines))
    for place, (name, slices) in enumerate(zip(arrays["subject"], arrays["slices"], strict=True), start=1):
        axes = figure.add_subplot(lines, 2, place)
        axes.imshow(np.hstack([view.T for view in slices]), cmap="gray", origin="lower")
        axes.contour(np.hstack([view.T for view in arrays["outline"]]), [0.5], colors="C4", linewidths=0.7)
        axes.set_title(f"{name[:40]}: {agreements[name]:.2f}")
        axes.set_axis_off()
    page.figure(figure, "alignment", "The worst fits, before masking. The line is the template's brain.")


def saliency_maps(page: Page) -> None:
    """Heat maps, and the counterfactual curve."""
    if not (curves := page.metrics.get("counterfactual")):
        return
    page.heading("What the predictions rest on")
    who, usual, event = _FOLLOWED[target_of(page.metrics).score]
    page.text(f"For {curves['subjects']} subjects {who}; the setting explain says how many.")
    if failed := curves.get("failed"):
        page.note(
            f"For {failed} of them, hiding the most salient regions did not lower the probability, or no more than "
            "hiding random ones did. They get no heat map, but count in the curve below."
        )
    if (page.folder / "saliency.npz").exists():
        _heat_maps(page)
    figure = Figure(figsize=(7, 3.2))
    axes, shares = figure.subplots(), 100 * np.array(curves["share"])
    axes.plot(shares, curves["salient"], "o-", color="C1", label="the most salient regions")
    axes.plot(shares, curves["random"], "s--", color="C6", label="random regions")
    axes.set(xlabel=f"regions replaced by {usual} (%)", ylabel=f"probability of {event}", ylim=(0, 1))
    axes.legend()
    page.figure(figure, "counterfactual", "If the saliency is faithful, its curve falls faster than the random one.")


def _heat_maps(page: Page) -> None:
    arrays = read_npz(page.folder / "saliency.npz")
    count, (_, rows, columns) = len(arrays["subject"]), arrays["picture"].shape
    across = 4 if rows == columns else 2
    lines = (count + across - 1) // across
    figure = Figure(figsize=(10, lines * (10 / across * rows / columns + 0.3)))
    for place in range(count):
        axes, heat = figure.add_subplot(lines, across, place + 1), arrays["heat"][place].astype(float)
        axes.imshow(arrays["picture"][place].astype(float), cmap="gray")
        axes.imshow(heat, cmap="autumn", alpha=0.8 * heat**2, vmin=0, vmax=1)
        axes.set_title(f"{arrays['subject'][place][:22]}: {arrays['class'][place][:12]}")
        axes.set_axis_off()
    page.figure(
        figure,
        "saliency",
        "Where each image speaks for what its title names. Subjects' folders hold the maps at full size.",
    )
