"""Measuring for the classifier, with a stand-in for the segmenter that reads the labels off the picture."""

import math

import nibabel as nib
import numpy as np
import pytest
import torch

from custom.data import SubjectDataset
from custom.engines import IndexToBodyd, MeasureHeartd
from custom.errors import InputError
from custom.fitting import find_starter, use_anatomy
from custom.heart.signs import slice_signs
from custom.metrics import list_signs
from custom.networks.cine.discriminant import read_signs
from custom.transforms import LoadOutlinesd, LoadViewsd, ResampleCined, RestoreMaskd
from custom.weights.segmenter import Segmenter

SHORT = ["basal", "mid", "apical"]
X, Y = np.mgrid[:100, :100] * 1.6 - np.array([90, 80])[:, None, None]
WIDTHS = [0, 0.9, 1, 1, 0.95, 0.9, 0.8, 0.6, 0.4, 0]  # of each slice, from the base


def ring(cavity, wall, thin_side=0.0, rv=25):
    """Labels with these radii in mm, and an RV against the wall."""
    radius = np.hypot(X, Y)
    outer = radius < cavity + wall - thin_side * (X > 0)
    return np.select([radius < cavity, outer, np.hypot(X + cavity + wall, Y) < rv], [3, 2, 1], 0) * (cavity > 0)


def heart(widths=WIDTHS):
    """(X, Y, Z, 8): a beat with end-diastole in frame 2 and end-systole in frame 6."""
    phases = [(20.5 + 4.5 * full, 9.5 - 1.5 * full, 25 + 5 * full) for full in np.sin(np.arange(8) * np.pi / 4)]
    return np.array([[ring(w * cavity, wall, rv=w * rv) for w in widths] for cavity, wall, rv in phases]).transpose(
        2, 3, 1, 0
    )


def saved(folder, name, labels, **fields):
    nib.save(nib.Nifti1Image(labels.astype(np.float32), np.diag([1.6, 1.6, 10, 1])), folder / f"{name}.nii")
    return {"source": str(folder / f"{name}.nii"), "stem": name, **fields}


@pytest.fixture
def measure(monkeypatch, tmp_path):
    monkeypatch.setattr("custom.transforms.hearts.scale_frames", lambda frames: torch.tensor(frames).movedim(3, 0))

    def measure(scans, views=SHORT, outlined=(), **subject):
        def inferer(frames, network):
            measure.frames = frames.shape[1]
            return torch.nn.functional.one_hot(frames.round().long(), 4).movedim(5, 2).float()

        sample = LoadViewsd(views, ResampleCined("image", (32, 32), 5), 2)({"scans": scans, **subject})
        weights = tmp_path / f"{'_'.join(outlined)}.pt"
        Segmenter(Segmenter.read(find_starter()).network, outlined).write(weights)
        measuring = MeasureHeartd(views, weights, 1.6)
        measuring.inferer, measuring.postprocessing = inferer, RestoreMaskd()
        sample = IndexToBodyd(views)(measuring(sample))
        signs = list_signs(views)
        values = read_signs(sample["image"][-1], len(signs)).tolist()
        found = {sign.name: math.exp(v) if sign.logarithmic else v for sign, v in zip(signs, values, strict=True)}
        return {name: value for name, value in found.items() if not math.isnan(value)}, sample["unmeasured"]

    return measure


def test_a_known_slice():
    even, infarct = (slice_signs(np.stack([ring(25, 8), ring(15, 12, thin)], 2), (1.6, 1.6)) for thin in (0, 6))
    expected = {"lv_ed_cm2": math.pi * 2.5**2, "lv_es_cm2": math.pi * 1.5**2, "wall_ed_mm": 8, "wall_es_mm": 12}
    expected["lv_area_change"] = 4 * math.pi / (6.25 * math.pi + 1)
    assert {name: even[name] for name in expected} == pytest.approx(expected, rel=0.03)
    assert even["thickening_sd_mm"] < 0.3 < 2 < infarct["thickening_sd_mm"]


def test_what_runs_out_of_the_picture_or_is_no_heart_is_absent():
    pair = np.stack([ring(25, 8), ring(15, 12)], 2)
    cut = slice_signs(pair[30:], (1.6, 1.6))
    assert {name for name, value in cut.items() if math.isnan(value)} == {name for name in cut if "rv" in name}
    assert np.isnan(list(slice_signs(np.where(pair == 2, 0, pair), (1.6, 1.6)).values())).all()


@pytest.mark.parametrize("order", [1, -1])
def test_a_whole_stack_gives_true_volumes_and_levels_whatever_lies_beyond_it(measure, tmp_path, order):
    body = {"covariates": {"height": 180.0, "weight": 80.0}}
    found, notes = measure([saved(tmp_path, "a", heart()[:, :, ::order])], **body)
    full = math.pi * 2.5**2 * np.square(WIDTHS).sum()
    expected = {"lv_edv_ml": full, "lv_edv_ml_m2": full / 2, "lv_ef": 100 - 100 * (16 / 25) ** 2}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.02)
    assert len(found) == len(list_signs(SHORT)) and notes == ""
    longer, _ = measure([saved(tmp_path, "b", heart([*WIDTHS, 0, 0, 0, 0])[:, :, ::order] + 0.1)])
    assert longer == pytest.approx({name: value for name, value in found.items() if not name.endswith("_m2")})


def test_known_phases_spare_the_other_frames_and_change_nothing(measure, tmp_path):
    cine = saved(tmp_path, "a", heart())
    stills = [saved(tmp_path, phase, heart()[..., t], phase=phase) for phase, t in (("ES", 6), ("ED", 2))]
    whole, _ = measure([cine])
    assert measure.frames == 8
    for scans, known in (([cine], {"phases": {"ED": 2, "ES": 6}}), ([cine, *stills], {}), (stills, {})):
        assert measure(scans, **known)[0] == pytest.approx(whole) and measure.frames == 2


def test_a_partial_stack_gives_its_slices_and_no_volume(measure, tmp_path):
    found, notes = measure([saved(tmp_path, "a", heart([1, 0.9, 0.6]))], phases={"ED": 2, "ES": 6})
    assert {name.split("_")[0] for name in found} == set(SHORT) and "basal slices" in notes
    assert found["mid_lv_ed_cm2"] == pytest.approx(math.pi * 2.25**2, rel=0.02)


def test_a_long_axis_is_measured_only_once_masks_have_taught_it(measure, tmp_path):
    scans = [saved(tmp_path, "a", heart([1]), view="4ch")]
    assert measure(scans, ["4ch"]) == ({}, "The segmenter has learned no masks of the view 4ch.")
    assert {name.split("_")[0] for name in measure(scans, ["4ch"], ["4ch"])[0]} == {"4ch"}


def test_short_axis_masks_do_not_make_an_unnamed_long_axis_a_short_one(measure, tmp_path):
    short = heart([1])
    long = short[:, np.arange(100) // 2 + 25]
    for labels, view in ((short, "sax"), (long, "cine")):
        mask = {"source": saved(tmp_path, "m", labels[..., 2])["source"], "frame": 2}
        outlines = LoadOutlinesd(1.6, complete=True)({"scans": [saved(tmp_path, view, labels, masks=[mask])]})
        assert [stack["view"] for stack in outlines["_outlined"]] == [view]
    scans = [saved(tmp_path, "a", long)]
    for views, outlined in ((SHORT, []), (SHORT, ["cine"]), (["cine"], [])):
        assert measure(scans, views, outlined)[0] == {}
    assert "cine_lv_ed_cm2" in measure(scans, ["cine"], ["cine"])[0]


def test_each_blank_has_its_reason(measure, tmp_path):
    found, notes = measure([saved(tmp_path, "a", heart()[30:])], covariates={"height": 70.0, "weight": 170.0})
    assert "lv_edv_ml" in found and not {"lv_edv_ml_m2", "rv_edv_ml", "mid_rv_ed_cm2"} & found.keys()
    assert all(reason in notes for reason in ("RV touches the edge", "The mid slice", "in cm and kg"))


def test_anatomy_is_on_wherever_the_segmenter_knows_a_view_or_can_learn_it(tmp_path):
    def used(setting, view, structures):
        labels = heart([1])[..., 2]
        masks = [{"source": saved(tmp_path, "m", labels * np.isin(labels, structures))["source"]}] * bool(structures)
        subject = {"subject": "a", "scans": [saved(tmp_path, "a", labels, view="4ch", masks=masks)]}
        return use_anatomy(
            setting, [view], find_starter(), SubjectDataset([subject], LoadOutlinesd(1.6, complete=True))
        )

    assert used(None, "mid", []) and used(None, "4ch", [2, 3])
    assert not any(
        [used(False, "mid", [2, 3]), used(None, "4ch", []), used(None, "4ch", [3]), used(None, "2ch", [2, 3])]
    )
    with pytest.raises(InputError, match="no training subject has a mask"):
        used(True, "4ch", [3])


@pytest.mark.parametrize(
    ("kept", "structures", "slices"),
    [(range(10), (1, 2, 3), [10]), ((2, 5), (1, 2, 3), [1, 1]), (range(10), (2, 3), []), ((), (1, 2, 3), [])],
)
def test_what_nobody_drew_is_not_learned_as_background(tmp_path, kept, structures, slices):
    labels = heart()[..., 2]
    mask = labels * np.isin(labels, structures) * np.isin(np.arange(10), kept)
    scan = saved(tmp_path, "a", labels, masks=[{"source": saved(tmp_path, "m", mask)["source"]}])
    assert [
        len(stack["image"]) for stack in LoadOutlinesd(1.6, complete=True)({"scans": [scan]})["_outlined"]
    ] == slices
