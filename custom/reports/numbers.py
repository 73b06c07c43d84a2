"""Report sections for a target that is a number."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from custom.files import read_csv
from custom.heart.signs import describe_sign
from custom.metrics.calibration import COVERAGE
from custom.reports.calibration import declined_subjects, fitted_on
from custom.reports.page import LISTED, Page, score_table, with_interval
from custom.targets.scored import read_measured

_NAMES = {
    "mae": "Mean absolute error",
    "r2": "R²",
    "correlation": "Correlation",
    "correlation_within_sites": "Correlation within sites",
    "coverage": "True value inside the 90% interval",
}
_FEW, _DRIVERS = 30, 12
_TREND = 0.1  # the correlation of gap and age, beyond chance, that is worth a warning


def number_scores(page: Page) -> None:
    """Scores with intervals, the scatter and Bland–Altman plots, and age gaps; without true values, the predictions."""
    name = page.metrics["target"]["name"]
    declined_subjects(page)
    if "mae" not in page.metrics:
        page.heading("Predictions")
        page.text(f"The predicted {name}, with a 90% interval. Up to {LISTED} rows of predictions.csv are listed.")
        page.table(read_csv(page.folder / "predictions.csv")[:LISTED][["subject", "prediction", "low", "high"]])
        _intervals(page)
        return
    table, truth, predicted = read_measured(page.folder).once_each()
    page.heading("Scores")
    page.text(
        f"The target is {name}, and errors are in its unit. Giving everyone these subjects' median would be "
        f"{abs(truth - np.median(truth)).mean():.3g} off. In the last column, a declined subject counts as given that. "
        "The 95% intervals come from resampling patients."
    )
    score_table(page, _NAMES)
    _plots(page, table, truth, predicted)
    _intervals(page)
    page.text(f"These subjects' intervals are {(table['high'] - table['low']).median():.3g} wide (median).")
    if page.metrics["intervals"]["coverage"][1] < COVERAGE:
        page.warning(
            f"Here they hold the true value for only {page.metrics['coverage']:.0%}, so they are too narrow for "
            "subjects like these."
        )
    if "gap" in table:
        _gaps(page, table)


def _plots(page: Page, table: pd.DataFrame, truth: np.ndarray, predicted: np.ndarray) -> None:
    name, errors = page.metrics["target"]["name"][:30], predicted - truth
    held = ((table["low"] <= truth) & (truth <= table["high"])).to_numpy()
    figure = Figure(figsize=(9, 3.8))
    scatter, agreement = figure.subplots(1, 2)
    for rows, label, marker in ((held, "inside its interval", "o"), (~held, "outside", "x")):
        scatter.scatter(truth[rows], predicted[rows], s=10, alpha=0.6, marker=marker, label=label)
        agreement.scatter((truth + errors / 2)[rows], errors[rows], s=10, alpha=0.6, marker=marker)
    ends = [min(truth.min(), predicted.min()), max(truth.max(), predicted.max())]
    scatter.plot(ends, ends, ":", color="grey")  # it also gives both axes one range
    scatter.set(title="Predicted against true", xlabel=f"true {name}", ylabel=f"predicted {name}")
    scatter.legend(loc="upper left")
    bias, low, high = errors.mean() + 1.96 * errors.std(ddof=len(errors) > 1) * np.array([0, -1, 1])
    for level, style in ((bias, "-"), (low, "--"), (high, "--")):
        agreement.axhline(level, color="grey", linestyle=style, linewidth=1)
    agreement.set(title="Bland–Altman", xlabel="mean of the two", ylabel="predicted − true")
    page.figure(
        figure, "agreement", f"The bias is {bias:.3g}, and the limits of agreement are {low:.3g} to {high:.3g}."
    )


def _intervals(page: Page) -> None:
    page.heading("Each subject's interval")
    fewest = int(min(fit["validation_subjects"] for fit in page.metrics["calibration"]))
    if not fewest:
        page.warning(
            "No subject was held out of training, so the intervals only show how widely the training values spread. "
            "Train with --inner_validation 0.2 to fit them."
        )
        return
    page.text(
        f"An interval holds the true value for 90% of new subjects who are like the training subjects. It was fitted "
        f"on {fitted_on(page)}. It holds less often at the ends of the range, and perhaps at a new site."
    )
    if fewest < _FEW:
        page.warning(f"The intervals rest on only {fewest} subjects, so their width is unsure.")
    if page.metrics["about"]["part"] == "validation" and not page.metrics["calibration"][0]["cross_fitted"]:
        page.note("They were fitted on the very subjects scored here, so their coverage above proves nothing.")


def _gaps(page: Page, table: pd.DataFrame) -> None:
    page.heading("Age gap")
    page.text(
        "Every model makes the young too old and the old too young. So the gap in predictions.csv is the predicted age "
        "minus what this model predicts on average at the subject's true age. Above 0, the subject looks older."
    )
    figure = Figure(figsize=(6.4, 3.2))
    axes = figure.subplots()
    for label, rows in table.groupby(table["label"].astype(object).fillna("unlabelled")):
        axes.scatter(rows["target"], rows["gap"], s=10, alpha=0.6, label=f" {label[:20]}")
    axes.axhline(0, color="grey", linestyle=":")
    axes.set(xlabel="true age", ylabel="gap")
    axes.legend()
    page.figure(figure, "gap", "The gap should show no trend with age.")
    if len(table) >= _FEW and abs(trend := table["gap"].corr(table["target"])) > _TREND + 2 / len(table) ** 0.5:
        page.warning(
            f"Here the gap still correlates with age by {trend:.2f}, as happens when subjects differ from the training "
            "subjects. Compare gaps only between people of the same age."
        )
    if gaps := page.metrics.get("gaps"):
        page.text(f"Differences are from “{gaps[0]['label']}”, at equal age, and at equal sex and site where given.")
        lines = [
            {"Class": row["label"], "Patients": row["patients"]}
            | {"Mean gap (95% interval)": with_interval(row["gap"], row["interval"], 2)}
            | {"Difference (95% interval)": with_interval(row.get("difference"), row.get("difference_interval"), 2)}
            | {"p": with_interval(row.get("p"), None)}
            for row in gaps
        ]
        page.table(pd.DataFrame(lines))


def number_drivers(page: Page) -> None:
    """The measurements of the heart that move MoViD's prediction most."""
    table, name = read_csv(page.folder / "explanations.csv"), page.metrics["target"]["name"]
    table = table[table["measurement"] != "rest"]
    sizes = table["evidence"].abs().groupby(table["measurement"]).mean().nlargest(_DRIVERS)
    titles = ["The images" if sign == "images" else describe_sign(sign).title for sign in sizes.index]
    figure = Figure(figsize=(7, 0.24 * len(sizes) + 0.7))
    axes = figure.subplots()
    axes.barh(range(len(sizes)), sizes, tick_label=titles)
    axes.invert_yaxis()
    axes.set(xlabel=f"mean shift of the predicted {name[:30]}")
    page.heading("What drives the prediction")
    page.figure(
        figure,
        "explanations",
        "How far each measurement moves a subject's prediction from the usual value, up or down. Measurements that "
        "say the same share their part. explanations.csv has each subject's, and anatomy.csv every measurement.",
    )
