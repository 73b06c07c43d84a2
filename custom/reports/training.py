"""The section that every bundle's report shares."""

import pandas as pd
from matplotlib.figure import Figure

from custom.files import read_csv
from custom.reports.page import Page


def learning_curves(page: Page) -> None:
    """Losses and validation scores by epoch, a line a fold."""
    if not (page.folder / "history.csv").exists():
        return
    history = read_csv(page.folder / "history.csv")
    folds: list[pd.DataFrame] = [table for _, table in history.groupby("fold")] if "fold" in history else [history]
    terms, scores = ([name for name in history if name.startswith(start)] for start in ("loss_", "val"))
    panels = {
        title: names
        for title, names in [("Training loss", ["train_loss"]), ("Its terms", terms), ("Validation", scores)]
        if names
    }
    figure = Figure(figsize=(3.3 * len(panels) + 0.5, 2.8))
    for axes, (title, names) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for colour, name in enumerate(names):
            for number, fold in enumerate(folds):
                known = fold.dropna(subset=name)
                label = None if number else name.split("_", 1)[-1]
                marker = "." if len(known) < 15 else None
                axes.plot(known["epoch"], known[name], color=f"C{colour}", label=label, marker=marker, linewidth=1)
        axes.set(title=title, xlabel="epoch")
        if names != ["train_loss"]:
            axes.legend(fontsize=7)
    page.heading("Training")
    page.figure(figure, "learning_curves", "Learning curves" + (", a line for each fold." if len(folds) > 1 else "."))
