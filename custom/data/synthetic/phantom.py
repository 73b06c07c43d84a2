"""A generated cohort of beating hearts with known masks and planted disease, view and site effects."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from custom.data.home import generated
from custom.data.image import Image
from custom.data.subject import VIEWS
from custom.data.synthetic.heart_model import DISEASES, Heart
from custom.data.volumes import write_like
from custom.errors import InputError

_VERSION = 1  # of the default phantom; raise it when the pictures change
_FIELD_MM = np.array([192, 174])  # unequal, so that swapped axes show
_SLICES, _SLICE_MM = 8, 12.0
# For each view: its plane's angle about the long axis, its turn within the picture, and the brightness of muscle.
_VIEW_LOOKS = {"sax": (0, 0, 50), "2ch": (90, 65, 42), "3ch": (55, 0, 62), "4ch": (0, -40, 50)}
# For each site: relative voxel size, gain, noise, and the coil's shading across the picture.
_SITES = {"site_a": (1.0, 1.0, 3.0, 0.0), "site_b": (0.94, 0.75, 6.0, 0.45)}


def write_phantom(
    folder: str | Path,
    subjects: int = 40,
    seed: int = 0,
    *,
    classes: int | Sequence[str] = 2,
    prevalence: float | None = None,
    views: Sequence[str] = VIEWS,
    missing: float = 0.0,
    site_bias: float = 0.0,
    frames: int = 12,
    spacing: float = 3.0,
    masks: str | None = "all",
) -> Path:
    """Write a synthetic cohort into `folder`, and return the folder.

    It holds `subjects.csv`, the cines and masks that this names, `truth.csv` with each subject's disease and analytic
    volumes, and `SUBJECT/VIEW_lesion.nii.gz`, which marks where a patient's disease lies.

    Args:
        classes: how many (2 to 5), or their names. The first is healthy. The others have the disease they are named
            after (hypertrophy, dilation, infarct, rv_dilation), or else the one at their place in that list.
        prevalence: the share of subjects who have a disease; by default the classes are equally large.
        missing: the share of views left out. Every subject keeps at least one.
        site_bias: from 0 (both sites have the same mix of classes) to 1 (all patients at site_b, all controls at a).
        spacing: millimetres in plane.
        masks: "all" outlines every frame, "ed_es" those two, None nothing.
    """
    names = ["control", *DISEASES][:classes] if isinstance(classes, int) else list(classes)
    if not 1 <= (classes if isinstance(classes, int) else len(names)) <= 5:
        raise InputError(f"The phantom has 1 to 5 classes, not {classes}.")
    if not views or set(views) - set(VIEWS) or masks not in ("all", "ed_es", None) or frames < 2 or subjects < 1:
        raise InputError(f"The phantom needs subjects, views among {VIEWS}, two frames, and masks all, ed_es or None.")
    folder, random = Path(folder), np.random.default_rng(seed)
    kinds = np.arange(subjects) % len(names)
    if prevalence is not None:
        kinds = (1 + np.arange(subjects) % max(len(names) - 1, 1)) * (
            np.arange(subjects) < round(prevalence * subjects)
        )
    sites = np.zeros(subjects, int)
    for kind in np.unique(kinds):
        members = np.flatnonzero(kinds == kind)
        sites[members[: round(len(members) * (0.5 + site_bias * (0.5 if kind else -0.5)))]] = 1
    priority = random.random((subjects, len(views)))
    priority[np.arange(subjects), random.integers(len(views), size=subjects)] = 2
    absent = (priority.ravel().argsort().argsort().reshape(priority.shape) < missing * priority.size) & (priority < 2)

    es = max(1, round(0.4 * frames))
    squeeze = np.sin(np.pi / 2 * np.interp(np.arange(frames), [0, es, frames], [0, 1, 2])).astype(np.float32) ** 2
    outlined = np.isin(np.arange(frames), [0, es]) | (masks == "all")
    rows, truths = [], []
    for number, index in enumerate(random.permutation(subjects), start=1):
        name, label, site = f"phantom{number:03d}", names[kinds[index]], list(_SITES)[sites[index]]
        disease = None if kinds[index] == 0 else label if label in DISEASES else DISEASES[kinds[index] - 1]
        person = _draw_person(random)
        heart = Heart.draw(disease, (person["height"] / 171) ** 0.8, random)
        row = {"subject": name, "label": label}
        for view in np.array(views)[~absent[index]]:
            points, pixels, affine = _slice_through(view, spacing * _SITES[site][0], random)
            labels = heart.labels(points, squeeze)
            lesion = heart.lesion(points, labels)
            cine = _picture(points, pixels, labels, squeeze, view, site, person["age"], random)
            image = Image(cine, affine, frame_seconds=0.9 / frames)
            row[view] = f"{name}/{view}.nii.gz"
            write_like(folder / row[view], cine, image)
            if masks:
                row[f"mask_{view}"] = f"{name}/{view}_gt.nii.gz"
                write_like(folder / row[f"mask_{view}"], labels * outlined, image)
            if disease:
                write_like(folder / name / f"{view}_lesion.nii.gz", lesion, image)
        rows.append(row | person | {"site": site, "ed_frame": 1, "es_frame": es + 1, "synthetic": "yes"})
        truths.append({"subject": name, "disease": disease} | heart.measurements())
    pd.DataFrame(truths).round(2).to_csv(folder / "truth.csv", index=False)
    files = [*views, *(f"mask_{view}" for view in views if masks)]
    order = ["subject", "label", *files, *person, "site", "ed_frame", "es_frame", "synthetic"]
    pd.DataFrame(rows, columns=order).to_csv(folder / "subjects.csv", index=False)
    return folder


def default_phantom() -> Path:
    """The phantom that stands in when no data is given, generated on first use."""
    return generated(f"phantom-{_VERSION}", write_phantom)


def _draw_person(random: np.random.Generator) -> dict[str, Any]:
    sex = str(random.choice(["F", "M"]))
    height = round(np.clip(random.normal(177 if sex == "M" else 165, 6), 150, 192))
    weight = round(random.uniform(20, 30) * (height / 100) ** 2)
    return {"age": int(random.integers(20, 81)), "sex": sex, "height": height, "weight": weight}


def _slice_through(view: str, spacing: float, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Each voxel's (3, X, Y, Z) place in the heart and (2, X, Y, 1) place in the picture, and the affine."""
    angle, turn = np.radians(np.array(_VIEW_LOOKS[view][:2]) + random.uniform(-8, 8, 2))
    shape = np.array([*np.round(_FIELD_MM / spacing).astype(int), _SLICES if view == "sax" else 1])
    if view == "sax":
        across, down, centre = np.array([1, 0, 0]), np.array([0, -1, 0]), np.array([-12, 0, -_SLICES * _SLICE_MM / 2])
    else:
        across, down = np.array([np.cos(angle), np.sin(angle), 0]), np.array([0, 0, -1])
        centre = np.array([0, 0, -22]) - 8 * across
    across, down = np.cos(turn) * across + np.sin(turn) * down, np.cos(turn) * down - np.sin(turn) * across
    affine = np.eye(4)
    affine[:3, :3] = np.stack([across * spacing, down * spacing, np.cross(across, down) * _SLICE_MM], axis=1)
    affine[:3, 3] = centre + random.uniform(-8, 8, 2) @ [across, down] - affine[:3, :3] @ (shape - 1) / 2
    indices = np.indices(tuple(shape))
    points = np.tensordot(affine[:3, :3], indices, axes=1) + affine[:3, 3, None, None, None]
    return points, 2 * indices[:2, :, :, :1] / shape[:2, None, None, None] - 1, affine


def _picture(
    points: np.ndarray,
    pixels: np.ndarray,
    labels: np.ndarray,
    squeeze: np.ndarray,
    view: str,
    site: str,
    age: int,
    random: np.random.Generator,
) -> np.ndarray:
    """A bright-blood cine, uint8 (X, Y, Z, T), with the heart's neighbours and the site's scanner in it."""
    _, gain, noise, shading = _SITES[site]
    texture = gaussian_filter(random.standard_normal(points.shape[1:], np.float32), (3, 3, 0))
    rim = np.hypot(*pixels)
    body = np.where(rim > 1.02 - age / 400, 150, 85 + 110 * texture) * (rim < 1.1)  # fat thickens with age
    cine = np.repeat(body[..., None], len(squeeze), axis=-1).astype(np.float32)
    x, y, z = points[..., None]
    if view != "sax":
        # Above the base: the left atrium, and the right atrium or the aorta. Atria fill as ventricles empty.
        size = 1 + 0.25 * squeeze
        cine[((x**2 + y**2) / 22**2 + ((z - 20) / 19) ** 2 < size) & (z > 2)] = 185
        if view == "4ch":
            cine[(((x + 46) / 18) ** 2 + ((z - 18) / 17) ** 2 < size) & (z > 2)] = 165
        if view == "3ch":
            cine[((np.abs(np.hypot(x, y) - 30 - 0.25 * z) < 9) & (x < 0) & (z > 0) & (z < 62))[..., 0]] = 215
    cine = np.where(labels > 0, np.array([0, 175, _VIEW_LOOKS[view][2], 200], np.float32)[labels], cine)
    cine = gaussian_filter(cine, (0.5, 0.5, 0, 0), radius=1) * (gain * (1 + shading * pixels[0, ..., None]))
    return np.abs(cine + noise * random.standard_normal(cine.shape, np.float32)).clip(0, 255).astype(np.uint8)
