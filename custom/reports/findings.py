"""The report's section on what sets each class apart in the brain."""

import nibabel as nib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from custom.files import read_csv
from custom.reports.page import Page
from custom.results.findings import FDR, map_name
from custom.targets import target_of

_RANKED, _DRAWN_EDGES = 15, 50
_COLOURS = "RdBu_r"


def brain_findings(page: Page) -> None:
    """For each class its regions, edges and networks, or its map."""
    paths = {name: page.folder / f"{name}.csv" for name in ("regions", "edges", "networks", "clusters")}
    tables = {name: read_csv(path) for name, path in paths.items() if path.exists()}
    if not tables:
        return
    target = target_of(page.metrics)
    names = [name for name in target.sides if name != target.control]
    for name in names:
        of_class = {kind: table[table["class"] == name] for kind, table in tables.items()}
        regions, group = (map_name(stem, name, len(names)) for stem in ("regions", "group"))
        if not len(of_class.get("regions", ())) and not (page.folder / f"{group}.nii.gz").exists():
            continue
        page.heading(f"Findings: {name}")
        if any("q" in table and table["q"].notna().any() for table in of_class.values()) or "clusters" in of_class:
            page.text(
                f"Against {target.compared_with}, among the scored subjects, at equal "
                f"covariates. q is the false discovery rate, and a finding passes if its q is under {FDR}. In a "
                "study, a fold agrees if its own subjects show the same sign."
            )
        if "clusters" in of_class:
            _group_map(page, of_class["clusters"], group)
            continue
        _regions(page, of_class["regions"], regions)
        if len(of_class.get("edges", ())):
            _edges(page, of_class["edges"], of_class["regions"], map_name("edges", name, len(names)))
        if len(of_class.get("networks", ())):
            _networks(page, of_class["networks"], map_name("networks", name, len(names)))


def _canvas() -> Figure:
    figure = Figure(figsize=(9, 3.2))
    figure.set_layout_engine("none")
    return figure


def _listing(page: Page, table: pd.DataFrame, columns: list[str]) -> None:
    shown = table[:_RANKED]
    cells = shown[columns].assign(q=[f"{q:.2g}" for q in shown["q"]])
    if "folds" in shown:
        cells["folds that agree"] = [f"{row.folds_agreeing:.0f} of {row.folds:.0f}" for row in shown.itertuples()]
    page.table(cells.rename(columns=lambda column: column.replace("_", " ")))


def _regions(page: Page, table: pd.DataFrame, stem: str) -> None:
    from nilearn.plotting import plot_glass_brain, plot_markers

    tested = bool("q" in table and table["q"].notna().any())
    top, score = table[:_RANKED], "evidence" if tested else "saliency"
    figure = Figure(figsize=(7, 0.24 * len(top) + 0.7))
    axes, colours = figure.subplots(), np.where(top["q"] < FDR, "C1", "0.7") if tested else "C0"
    axes.barh(range(len(top)), top[score], tick_label=[str(name)[:48] for name in top["region"]], color=colours)
    axes.invert_yaxis()
    axes.set(xlabel="evidence, in log-odds" if tested else "mean saliency", ylabel="region")
    caption = "The regions that give the model most evidence. regions.csv ranks them all."
    page.figure(figure, stem, caption + " Grey ones may be chance." * tested)
    if not tested:
        return
    passed, figure = table[table["q"] < FDR], _canvas()
    page.text(f"{len(passed)} of {len(table)} regions pass.")
    if "difference_sd" in table:
        _measures(page, table)
        return
    if not len(passed):
        return
    _listing(page, passed, ["region", "evidence", "t"])
    if (path := page.folder / f"{stem}_thresholded.nii.gz").exists():
        plot_glass_brain(path, figure=figure, cmap="YlOrRd", threshold=0, colorbar=True)
    elif "x" in table:
        values, places = passed["evidence"].to_numpy(), passed[["x", "y", "z"]].to_numpy()
        plot_markers(values, places, figure=figure, node_size=60, node_cmap="YlOrRd", node_vmin=0)
    else:
        return
    page.figure(figure, stem.replace("regions", "brain", 1), "Their evidence, inside an outline of the MNI brain.")


def _measures(page: Page, table: pd.DataFrame) -> None:
    page.text(
        "The difference is that of the measure itself, in standard deviations, at equal covariates; volumes and areas "
        "are relative to the head's size. q is for the evidence, and difference q for the difference."
    )
    shown = table.assign(difference_q=[f"{q:.2g}" for q in table["difference_q"]])
    _listing(page, shown, ["region", "direction", "difference_sd", "difference_q", "evidence"])


def _edges(page: Page, table: pd.DataFrame, regions: pd.DataFrame, stem: str) -> None:
    from nilearn.plotting import plot_connectome

    passed = table[table["q"] < FDR]
    stronger = (passed["direction"] == "stronger").sum()
    page.text(
        f"{len(passed)} edges pass: {stronger} are stronger, and {len(passed) - stronger} weaker. "
        "edges.csv orders them by the evidence that the model draws from them."
    )
    if len(passed):
        _listing(page, passed, ["region_1", "region_2", "direction", "difference", "evidence", "t"])
    if len(passed) and "x" in regions:
        drawn, matrix, figure = passed[:_DRAWN_EDGES], np.zeros((len(regions),) * 2), _canvas()
        matrix[drawn["number_1"] - 1, drawn["number_2"] - 1] = drawn["t"]
        matrix, places = matrix + matrix.T, regions.sort_values("number")[["x", "y", "z"]].to_numpy()
        used = matrix.any(0)
        style = {"node_color": "0.3", "node_size": 12, "edge_cmap": _COLOURS, "edge_kwargs": {"linewidth": 1.5}}
        plot_connectome(matrix[used][:, used], places[used], figure=figure, colorbar=True, **style)
        page.figure(figure, stem, f"The first {len(drawn)} of them, coloured by t: red is stronger, blue weaker.")


def _networks(page: Page, table: pd.DataFrame, stem: str) -> None:
    names, ends = np.unique(table[["network_1", "network_2"]].astype(str), return_inverse=True)
    (rows, columns), matrix = ends.reshape(-1, 2).T, np.full((len(names),) * 2, np.nan)
    matrix[rows, columns] = matrix[columns, rows] = table["t"]
    figure, limit, labels = Figure(figsize=(6.5, 5.2)), max(table["t"].abs().max(), 3), [name[:24] for name in names]
    axes, passed = figure.subplots(), (table["q"] < FDR).to_numpy()
    figure.colorbar(axes.imshow(matrix, cmap=_COLOURS, vmin=-limit, vmax=limit), label="t")
    axes.plot(np.r_[rows[passed], columns[passed]], np.r_[columns[passed], rows[passed]], "k*")
    axes.set_xticks(range(len(names)), labels, rotation=60, ha="right")
    axes.set_yticks(range(len(names)), labels)
    page.figure(figure, stem, "The mean edge within and between networks; stars pass. networks.csv has the numbers.")


def _group_map(page: Page, clusters: pd.DataFrame, stem: str) -> None:
    from nilearn.plotting import plot_glass_brain

    page.text(f"{len(clusters)} clusters pass. {stem}.nii.gz holds t for every voxel, and clusters.csv the peaks.")
    if len(clusters):
        figure, image = _canvas(), nib.load(page.folder / f"{stem}_thresholded.nii.gz")
        plot_glass_brain(image, figure=figure, plot_abs=False, cmap=_COLOURS, threshold=0, colorbar=True)
        page.figure(figure, stem, "t, inside an outline of the MNI brain: red is higher, blue lower.")
        _listing(page, clusters, ["x", "y", "z", "volume_ml", "t"])
