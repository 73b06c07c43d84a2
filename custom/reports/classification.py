"""Report sections for both classifiers."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from custom.data.meanings import meaning_of
from custom.files import read_csv, read_npz
from custom.metrics.subgroups import bands
from custom.reports.calibration import declined_subjects
from custom.reports.numbers import number_scores
from custom.reports.page import LISTED, Page, score_table
from custom.targets import target_of
from custom.targets.scored import read_labelled, read_predictions

_NAMES = {"auroc": "AUROC", "auprc": "AUPRC", "accuracy": "Accuracy", "f1": "F1"} | {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "coverage": "True class among the candidates",
}


def classifier_scores(page: Page) -> None:
    """Scores with intervals, ROC and precision-recall curves, and the confusion matrix; without labels, the calls."""
    from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

    if "target" in page.metrics:
        number_scores(page)
        return
    metrics, classes = page.metrics, page.metrics["classes"]
    names = classes["names"]
    roles = [f"The {role} class is “{classes[role]}”." for role in ("positive", "control") if classes[role]]
    declined_subjects(page)
    if "accuracy" not in metrics:
        page.heading("Predictions")
        page.text(" ".join([*roles, f"predictions.csv has all of them; up to {LISTED} are listed here."]))
        table = read_csv(page.folder / "predictions.csv")[:LISTED]
        page.table(table.filter(["subject", "prediction", *(f"p_{name}" for name in names), "candidates"]))
        return
    page.heading("Scores")
    averaged = ["Each class is scored against the rest, and the classes are averaged."] * (len(names) > 2)
    page.text(" ".join([*roles, *averaged, "The 95% intervals come from resampling patients."]))
    score_table(page, _NAMES)

    _, labels, probabilities, called = read_labelled(page.folder)
    figure = Figure(figsize=(10, 3.4))
    roc, precision, confusion = figure.subplots(1, 3)
    for k in [1] if len(names) == 2 else range(len(names)):
        truth = labels == k
        if truth.any() and not truth.all():
            roc.plot(*roc_curve(truth, probabilities[:, k])[:2], color=f"C{k}", label=f" {names[k]}")
            precision.step(*precision_recall_curve(truth, probabilities[:, k])[1::-1], where="post", color=f"C{k}")
            precision.axhline(truth.mean(), color=f"C{k}", linestyle=":", linewidth=1)
    roc.plot([0, 1], [0, 1], ":", color="grey", linewidth=1, label=" chance")
    roc.set(title="ROC", xlabel="1 − specificity", ylabel="sensitivity")
    roc.legend(loc="lower right")
    precision.set(title="Precision and recall", xlabel="recall", ylabel="precision", ylim=(0, 1.03))
    _draw_confusion(confusion, confusion_matrix(labels, called, labels=range(len(names))), names)
    page.figure(figure, "curves", "The dotted lines are chance: for precision, each class's prevalence.")


def embedding_maps(page: Page) -> None:
    """The first two principal components of each embedding, coloured by class and by view or site."""
    from sklearn.decomposition import PCA

    arrays, (table, _) = read_npz(page.folder / "embeddings.npz"), read_predictions(page.folder)
    rows = np.flatnonzero(arrays["fold"] == arrays["fold"][0]) if "fold" in arrays else np.arange(len(table))
    rows = rows[table["prediction"].notna().to_numpy()[rows]]
    shown = [name for name in ("disease", "view", "covariate") if name in arrays and arrays[name].shape[-1] > 1]
    if len(rows) < 3 or not shown:
        return
    table = table.iloc[rows]
    kind, kinds, order = "class", table["label"], target_of(page.metrics).names  # a class has the colour of its curves
    if "target" in table and table["target"].nunique() > 2:
        kind, kinds = page.metrics["target"]["name"][:20] + " band", bands(table["target"])
        order = list(kinds.cat.categories)
    colourings = {kind: kinds.astype(object).fillna("unlabelled")}
    meanings = {meaning_of(name): name for name in table if table[name].nunique() > 1}
    nuisance = next((meanings[kind] for kind in ("site", "scanner", "vendor", "sex") if kind in meanings), None)
    figure = Figure(figsize=(9, 3.2 * len(shown)))
    for name, line in zip(shown, figure.subplots(len(shown), 2, squeeze=False), strict=True):
        points, colours = arrays[name][rows], {key: value.to_numpy(str) for key, value in colourings.items()}
        if points.ndim == 3:
            subjects, views = np.nonzero(~np.isnan(points[..., 0]))
            view_names = np.array(page.metrics.get("views") or [f"view {v + 1}" for v in range(points.shape[1])])
            points, colours = points[subjects, views], {kind: colours[kind][subjects], "view": view_names[views]}
        elif nuisance:
            colours[nuisance] = table[nuisance].astype(str).to_numpy(str)
        plane = PCA(2, svd_solver="full").fit_transform(points) if points.var(0).any() else points[:, :2]
        for axes, (key, values) in zip(line, colours.items(), strict=False):
            _draw_points(axes, plane, values, f"{name.capitalize()} embedding by {key}", order)
        line[1].set_visible(len(colours) > 1)
    page.heading("Embeddings")
    scope = "the first fold's held-out subjects; each fold has its own space" if "fold" in arrays else "these subjects"
    page.figure(figure, "embeddings", f"The first two principal components, for {scope}.")


def probe_table(page: Page) -> None:
    """What probes read from each embedding."""
    if not page.metrics.get("probes"):
        return
    probes = pd.DataFrame(page.metrics["probes"])
    probes["cell"] = [
        f"{r.score:z.2f} ({r.permuted_95:z.2f}){' *' * (r.p_adjusted < 0.05)}" for r in probes.itertuples()
    ]
    probes["column"] = probes["probe"] + np.where(probes["within_class"], ", within class", "")
    keys = ["embedding", "target", "measure", "chance"]
    page.heading("What the embeddings give away")
    page.text(
        "Each probe is cross-validated among one model's held-out patients, and folds are averaged. In brackets is "
        "the 95th percentile of the same probe on shuffled targets; a star marks p < 0.05, allowing for the number "
        "of variables and probes. The disease embedding should stay near chance. “Within class” compares only "
        "subjects with the same label, or in the same fifth of a predicted number."
    )
    table = probes.pivot_table("cell", keys, "column", aggfunc="first", sort=False).reset_index()
    page.table(table.rename(columns={"target": "variable"}))


def _draw_confusion(axes: Axes, counts: np.ndarray, names: list[str]) -> None:
    axes.imshow(counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, str(count), ha="center", va="center", color="w" if count > counts.max() / 2 else "k")
    axes.set_xticks(range(len(names)), [name[:16] for name in names], rotation=30, ha="right")
    axes.set_yticks(range(len(names)), [name[:16] for name in names])
    axes.set(title="Confusion", xlabel="predicted", ylabel="true")


def _draw_points(axes: Axes, plane: np.ndarray, values: np.ndarray, title: str, first: list[str]) -> None:
    kinds = [*(name for name in first if name in values), *np.setdiff1d(values, first)]
    for number, value in enumerate(kinds):
        x, y = plane[values == value].T
        # The space keeps a name that starts with an underscore in the legend.
        axes.scatter(x, y, s=16, marker="o^sD"[number // 8 % 4], label=f" {value[:20]}", alpha=0.8)
    axes.set(title=title, xticks=[], yticks=[])
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7, ncols=1 + len(kinds) // 13)
