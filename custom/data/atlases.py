"""An atlas: its image of numbered regions, and their names, networks and places."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from custom.data.image import Image
from custom.data.remarks import remark
from custom.data.sidecars import entities, is_individual
from custom.data.tables.delimited import read_text, tidy
from custom.data.tables.rows import file_problem
from custom.data.tables.text import TABLE_SUFFIXES, read_table
from custom.data.volumes import read_image
from custom.errors import InputError

_NAME_COLUMNS = ("name", "region", "structure", "roi_name", "label_name", "label")
_NETWORK_COLUMNS = ("network", "network_name", "network_label", "networks", "system", "community", "macrostructure")
_AXES = (["x", "y", "z"], ["mni_x", "mni_y", "mni_z"], ["x_mni", "y_mni", "z_mni"], ["r", "a", "s"])
_SCHAEFER = re.compile(r"\d+Networks_[LR]H_([A-Za-z]+)")
_BACKGROUNDS = ("background", "unknown", "clear label", "unlabeled", "unlabelled", "none", "???")
_NUMBER_COLUMNS = ("index", "id", "roi", "value", "number", "roi_label", "label")


def read_atlas(path: str | Path) -> tuple[Image, np.ndarray]:
    """The image, and its regions' numbers in rising order, which is the order of a graph's nodes."""
    image = read_image(path)
    stored = np.unique(image.array)
    numbers = np.unique(stored.round())
    # A header's scale leaves each number slightly off. Interpolating leaves many values between two numbers.
    whole = np.abs(stored - stored.round()).max() < (0.3 if len(stored) == len(numbers) else 1e-3)
    if image.array.shape[3] > 1 or not whole or (numbers > 0).sum() < 2:
        raise InputError(f"atlas: {path} must be a 3D image with a whole number for each region, and 0 elsewhere.")
    return replace(image, array=image.array.round()), numbers[numbers > 0].astype(int)


def check_space(scan: str | Path, atlas: str | Path) -> None:
    """Refuse a scan whose BIDS name puts it in another space than the atlas, where regions would miss their tissue."""
    scan, atlas = Path(scan), Path(atlas)
    keys, atlas_keys = entities(scan)[0], entities(atlas)[0]
    space, wanted = keys.get("space"), atlas_keys.get("space") or atlas_keys.get("tpl")
    if "sub" in keys and atlas_keys.get("sub") == keys["sub"] and space == wanted:
        return
    mend = "Give scans in the atlas's space, as from fMRIPrep's --output-spaces, and choose them with --include."
    unplaced = not space and "sub" in keys and scan.parent.name == "func"  # in BIDS, that is the scanner's space
    if is_individual(space) or (unplaced and wanted):
        where = f"space-{space}" if space else "no standard space"
        raise InputError(f"{scan} is in {where} by its name. That is this person's own, which no atlas fits. {mend}")
    if unplaced:
        remark("its name gives no standard space, so the atlas fits only if the scan was normalised")
    elif space and wanted and space.lower() != wanted.lower():
        if not all(re.match(r"(mni|icbm)(152.*)?$", name.lower()) for name in (space, wanted)):
            raise InputError(f"{scan} is in the space {space} by its name, but the atlas is in {wanted}. {mend}")
        remark(f"it is in {space} and the atlas in {wanted}, which differ by a millimetre or two")


def read_region_labels(path: str | Path, regions: int, numbers: np.ndarray | None = None) -> dict[str, list]:
    """The regions' `names`, and their `networks` and `coordinates` in millimetres where the file gives them.

    The file has a name on each line, or a number and a name, or is a table with a `name` and perhaps an `index` column.
    """
    names, rows = _region_rows(path, regions, numbers)
    facts: dict[str, list] = {"names": [names[row] for row in rows]}
    networks = [_SCHAEFER.match(names[row]) for row in rows]
    if all(networks):
        facts["networks"] = [found[1] for found in networks if found]
    if Path(path).suffix.lower() not in TABLE_SUFFIXES or len(table := read_table(path, _NAME_COLUMNS)) != len(names):
        return facts
    if column := next((column for column in _NETWORK_COLUMNS if column in table), None):
        facts["networks"] = [cell or "none" for cell in table[column].iloc[rows]]
    if axes := next((axes for axes in _AXES if set(axes) <= set(table)), None):
        places = table[axes].iloc[rows].apply(lambda cells: pd.to_numeric(cells.str.replace(",", "."), errors="coerce"))
        if not np.isfinite(places.to_numpy(float)).all():
            raise InputError(f"atlas_labels: {path} needs a number in {', '.join(axes)} for each region. Fill them in.")
        facts["coordinates"] = places.to_numpy(float).tolist()
    return facts


def _region_rows(path: str | Path, regions: int, numbers: np.ndarray | None) -> tuple[list[str], list[int]]:
    """The file's names, and each region's place among them."""
    if problem := file_problem(Path(path)):
        raise InputError(f"atlas_labels: {problem}")
    ids, names = _listed(Path(path))
    if numbers is not None and set(numbers) <= set(ids):
        return names, [ids.index(number) for number in numbers]
    background = bool(names) and (names[0].lower() in _BACKGROUNDS or (ids[:1] == [0] and len(names) == regions + 1))
    rows = list(range(background, len(names)))
    # An atlas loses small regions when it is resampled, and a plain list then still counts them.
    if numbers is not None and not ids and regions < len(rows) <= 1.2 * regions + 1 and numbers[-1] <= len(rows):
        return names, [rows[number - 1] for number in numbers]
    if len(rows) != regions:
        raise InputError(f"atlas_labels: {path} names {len(rows)} regions, but the scans have {regions}. List each.")
    return names, rows


def _listed(path: Path) -> tuple[list[int], list[str]]:
    if path.suffix.lower() in TABLE_SUFFIXES:
        table = read_table(path, expected=_NAME_COLUMNS)
        whole = [column for column in table if table[column].str.isdecimal().all()]
        if name := next((c for c in _NAME_COLUMNS if c in table and c not in whole), None):
            number = next((c for c in _NUMBER_COLUMNS if c in whole), None)
            return [int(cell) for cell in table[number]] if number else [], list(table[name])
    lines = [line for line in map(tidy, read_text(path).splitlines()) if line and not line.startswith("#")]
    words = [line.replace(",", " ").replace(";", " ").split() for line in lines]
    if not all(len(line) > 1 and line[0].isdecimal() for line in words):
        return [], lines
    # Look-up tables follow a name with its colour.
    coloured = all(len(line) > 2 and line[-1].isdecimal() for line in words)
    return [int(line[0]) for line in words], [line[1] if coloured else " ".join(line[1:]) for line in words]
