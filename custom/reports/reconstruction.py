"""The masked autoencoder's report."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from custom.files import read_csv, read_npz
from custom.reports.page import Page, with_interval
from custom.results.reconstruction import ERRORS, clips_file

FRAMES_SHOWN = 8


def reconstruction_errors(page: Page) -> None:
    """The error on hidden pixels beside that of interpolation, overall and for each subject."""
    metrics, table = page.metrics, read_csv(page.folder / ERRORS)
    against = metrics["against_interpolation"]
    page.heading("Error on the hidden pixels")
    methods = {"loss": "Masked autoencoder", "interpolation_loss": "Interpolation from the visible pixels"}
    rows = [(method, with_interval(metrics[key], metrics["intervals"][key], 5)) for key, method in methods.items()]
    page.table(pd.DataFrame(rows, columns=["Method", "Mean squared error (95% interval)"]))
    page.text(
        f"The autoencoder's error is {with_interval(against['ratio'], against['interval'], 2)} times that of "
        f"interpolation, and lower for {against['better']} of {against['scored']} subjects."
    )
    if metrics["loss"] >= metrics["interpolation_loss"]:
        page.warning("The autoencoder does no better than interpolation here. Train for more epochs, or on more cines.")
    page.note(
        "Intensities run from 0 to 1, and both methods get the same masks. Interpolation is linear in time, around the "
        "cycle; a patch hidden in every frame is filled from the pixels around it. Intervals resample patients."
    )
    figure = Figure(figsize=(3.6, 3.4))
    axes = figure.subplots()
    top = 1.05 * table[list(methods)].to_numpy().max() or 1.0
    axes.plot([0, top], [0, top], color="0.6", linewidth=0.8)
    axes.scatter(table["interpolation_loss"], table["loss"], s=12)
    axes.set(xlim=(0, top), ylim=(0, top), aspect=1, xlabel="error of interpolation", ylabel="error of the autoencoder")
    axes.locator_params(nbins=4)
    page.figure(figure, "reconstruction_errors", "A dot a subject. Below the line, the autoencoder is better.")


def reconstruction_frames(page: Page) -> None:
    """Original, masked, interpolated and reconstructed frames of the best, the median and the worst subject."""
    table = read_csv(page.folder / ERRORS).sort_values("loss")
    page.heading("Reconstructions")
    for place, rank in sorted({0: "lowest", len(table) - 1: "highest", len(table) // 2: "median"}.items()):
        row = table.iloc[place]
        clips = read_npz(
            clips_file(page.folder / f"fold{row['fold']}" if "fold" in row else page.folder, row["subject"])
        )
        clip = len(clips["original"]) // 2
        frames = np.unique(np.linspace(0, clips["original"].shape[3], FRAMES_SHOWN, endpoint=False).astype(int))
        strips = {
            "original": clips["original"],
            "masked": np.where(clips["hidden"], np.nan, clips["original"]),
            "interpolated": clips["interpolation"],
            "reconstructed": clips["reconstruction"],
        }
        figure = Figure(figsize=(1.05 * len(frames) + 0.3, 4.4))
        for axes, (name, images) in zip(figure.subplots(len(strips)), strips.items(), strict=True):
            axes.imshow(np.hstack([images[clip, :, :, frame].T for frame in frames]), cmap="gray", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[], ylabel=name, facecolor="#9db8cc")
            axes.spines[:].set_visible(False)
        page.figure(
            figure,
            f"reconstruction_{rank}",
            f"{row['subject']}, with the {rank} error ({row['loss']:.5f}): slice {clips['slice'][clip] + 1} of "
            f"{clips['scan'][clip]}, through the cycle from left to right.",
        )
