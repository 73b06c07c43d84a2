"""Measuring for the classifier, from scans whose pictures are their own masks."""

import hashlib
import math
import shutil

import nibabel as nib
import numpy as np
import pytest

from custom.data import write_phantom
from custom.data.outlines import read_scan
from custom.engines import HeartSignsd, OutlineHeartd, use_anatomy
from custom.errors import InputError
from custom.heart.signs import describe_sign, format_2_signs, sign_names, slice_signs
from custom.results.outlined import Outlined, pack
from custom.transforms import LoadViewsd, ResampleCined
from tests.commands import BUNDLES
from tests.heart.test_long_axes import cut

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


def measure(scans, views=SHORT, known=(None, "sax"), **subject):
    sample = LoadViewsd(views, ResampleCined("image", (32, 32), 5), 2)({"scans": scans, **subject})
    images = [(scan, read_scan(scan)) for scan in scans if scan.get("view") in known]
    outlined = [
        Outlined(s["stem"], s.get("view"), s.get("phase"), one, one.array.astype(np.uint8)) for s, one in images
    ]
    sample = HeartSignsd(views, names := sign_names(views))(sample | {"outlines": pack(outlined), "unmeasured": ""})
    values = dict(zip(names, sample["signs"].tolist(), strict=True))
    found = {name: math.exp(v) if describe_sign(name).logarithmic else v for name, v in values.items()}
    return {name: value for name, value in found.items() if not math.isnan(value)}, sample["unmeasured"]


def test_the_signs_of_format_2_keep_their_number_and_order():
    names = format_2_signs(["mid", "4ch"])
    assert len(names) == 55 and names[22:24] == ["thickening_sd_mm", "mid_rv_ed_cm2"]
    assert hashlib.sha256(" ".join(names).encode()).hexdigest()[:8] == "a71b7800"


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
def test_a_whole_stack_gives_true_volumes_and_levels_whatever_lies_beyond_it(tmp_path, order):
    body = {"covariates": {"height": 180.0, "weight": 80.0}}
    found, notes = measure([saved(tmp_path, "a", heart()[:, :, ::order])], **body)
    full = math.pi * 2.5**2 * np.square(WIDTHS).sum()
    expected = {"lv_edv_ml": full, "lv_edv_ml_m2": full / 2, "lv_ef": 100 - 100 * (16 / 25) ** 2}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.02)
    assert len(found) == len(sign_names(SHORT)) and notes == ""
    longer, _ = measure([saved(tmp_path, "b", heart([*WIDTHS, 0, 0, 0, 0])[:, :, ::order] + 0.1)])
    assert longer == pytest.approx({name: value for name, value in found.items() if not name.endswith("_m2")})


def test_phases_that_are_stated_or_stored_by_themselves_give_the_cines_signs(tmp_path):
    cine = saved(tmp_path, "a", heart())
    stills = [saved(tmp_path, phase, heart()[..., t], phase=phase) for phase, t in (("ES", 6), ("ED", 2))]
    whole, _ = measure([cine])
    for scans, known in (([cine], {"phases": {"ED": 2, "ES": 6}}), ([cine, *stills], {}), (stills, {})):
        assert measure(scans, **known)[0] == pytest.approx(whole)


def test_a_partial_stack_gives_its_slices_and_no_volume(tmp_path):
    found, notes = measure([saved(tmp_path, "a", heart([1, 0.9, 0.6]))], phases={"ED": 2, "ES": 6})
    assert {name.split("_")[0] for name in found} == set(SHORT) and "basal slices" in notes
    assert found["mid_lv_ed_cm2"] == pytest.approx(math.pi * 2.25**2, rel=0.02)


def test_a_long_axis_is_measured_only_if_the_segmenter_knows_it(tmp_path):
    scans = [saved(tmp_path, "a", heart()), saved(tmp_path, "b", heart([1]), view="4ch")]
    found, notes = measure(scans, ["mid", "4ch"])
    assert "lv_ef" in found and "4ch_cavity_ed_cm2" not in found and "not learned the view 4ch" in notes
    found, notes = measure(scans[1:], ["4ch"], ["4ch"])  # and only if it shows a long axis
    assert not found and "one long LV" in notes


def test_long_axes_alone_give_their_measures_as_signs(tmp_path):
    views, scans = ["2ch", "4ch"], []
    for view in map(cut, views):
        nib.save(nib.Nifti1Image(view.masks.astype(np.float32), view.affine), file := tmp_path / f"{view.kind}.nii")
        scans.append({"source": str(file), "stem": view.kind, "view": view.kind})
    found, notes = measure(scans, views, views, covariates={"height": 180.0, "weight": 80.0})
    expected = {"lv_edv_biplane_ml_m2": 63.7, "4ch_cavity_ed_cm2": 36.8, "2ch_length_mm": 90, "2ch_thickness_ed_mm": 8}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.08)
    assert found.keys() == set(sign_names(views)) - set(sign_names([])) and notes == ""


def test_one_slices_cine_may_have_time_as_its_third_axis(tmp_path):
    write_phantom(tmp_path, 1, views=["sax"], frames=6)
    stack, found = nib.load(tmp_path / "phantom001" / "sax.nii.gz"), []
    for name, cine in (("flat", stack.get_fdata()[:, :, 3]), ("deep", stack.get_fdata()[:, :, 3:4])):
        nib.save(nib.Nifti1Image(cine, np.diag([3.0, 3, 3 if name == "flat" else 10, 1])), tmp_path / f"{name}.nii")
        sample = LoadViewsd(["cine"], ResampleCined("image", (32, 32), 5), 2)({"image": tmp_path / f"{name}.nii"})
        sample = OutlineHeartd(None)(sample)
        found.append(HeartSignsd(["cine"], ["cine_lv_ed_cm2", "cine_lv_es_cm2"])(sample)["signs"].tolist())
    assert found[0] == found[1] and found[0][0] > found[0][1] > 0, sample["unmeasured"]


def test_each_blank_has_its_reason(tmp_path):
    found, notes = measure([saved(tmp_path, "a", heart()[30:])], covariates={"height": 70.0, "weight": 170.0})
    assert "lv_edv_ml" in found and not {"lv_edv_ml_m2", "rv_edv_ml", "mid_rv_ed_cm2"} & found.keys()
    assert all(reason in notes for reason in ("RV touches the edge", "The mid slice", "in cm and kg"))


def test_anatomy_is_on_wherever_the_segmenter_knows_a_view(tmp_path):
    shutil.copytree(BUNDLES / "cardiac_segmentation", tmp_path, dirs_exist_ok=True)
    (tmp_path / "configs" / "inference.json").write_text('{"trained_views": ["sax", "4ch"]}')
    used = [use_anatomy(None, [view], tmp_path) for view in ("mid", "4ch", "2ch")]
    assert used == [True, True, False] and not use_anatomy(False, ["mid"], tmp_path)
    with pytest.raises(InputError, match="--segmenter"):
        use_anatomy(True, ["2ch"], tmp_path)
    with pytest.raises(InputError, match="no segmentation bundle"):
        use_anatomy(None, ["mid"], tmp_path / "configs")
