import math
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import ellipe

from custom.data import read_image, write_phantom
from custom.data.outlines import as_view
from custom.heart.given import Given
from custom.heart.long_axes.tracing import trace_view
from custom.heart.measures import MEASURES
from custom.heart.structures import LA, LV, MYOCARDIUM, RA, RV
from custom.heart.study import examine, settle_base
from custom.heart.view import View
from custom.review.showing import listed

LONG = [name for name, measure in MEASURES.items() if measure.of_long_axes]
SQUEEZE = np.sin(np.pi * np.arange(16) / 16) ** 2
SCANNER = np.eye(4)
SCANNER[:3, :3] = Rotation.from_euler("xyz", [40, 25, 70], degrees=True).as_matrix()
# At end-diastole and end-systole, in mm. The apex lies at z = 0, and each chamber is half an ellipsoid on its valve.
LENGTH, RADIUS, WALL, TRICUSPID = np.array([[90, 76], [26, 19], [8, 12], [90, 70]])
LA_LENGTH, RA_LENGTH, RV_WIDTH = np.array([[22, 62], [32, 56], [36, 14]])


def labels(x, y, z, scale):
    x, y, z = (axis[..., None] / scale for axis in (x, y, z))
    length, radius, wall, tricuspid, la, ra, width = (
        np.interp(SQUEEZE, [0, 1], pair) for pair in (LENGTH, RADIUS, WALL, TRICUSPID, LA_LENGTH, RA_LENGTH, RV_WIDTH)
    )

    def dome(centre, across, valve, height):
        share = (z - valve) / height
        return (share >= 0) & (((x - centre) ** 2 + y**2) / across**2 + share**2 < 1)

    regions = {
        LV: dome(0, radius, length, -length),
        MYOCARDIUM: dome(0, radius + wall, length, -length - wall),
        LA: dome(0, radius, length, la),
        RV: dome(-34, 36, tricuspid, 15 - tricuspid) & (x < 0) & (np.abs(y) < width),
        RA: dome(-52, 18, tricuspid, ra),
    }
    return np.select(list(regions.values()), list(regions)).astype(np.uint8)


@cache
def cut(kind, scale=1.0, first=95.0):
    """A view of the heart. A stack's slices lie 10 mm apart, from the height `first` down."""
    affine = np.eye(4)
    if kind == "sax":
        shape, affine[:3] = (66, 46, int(first // 10) + 2), [[2, 0, 0, -80.3], [0, 2, 0, -45.3], [0, 0, -10, first]]
    else:
        angle = np.radians({"4ch": 0, "3ch": 60, "2ch": 90}[kind])
        across, normal = [np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0]
        axes = np.array([across, [0, 0, 1], normal]).T @ Rotation.from_euler("z", 25, degrees=True).as_matrix()
        shape, affine[:3, :3] = (130, 140, 1), axes * [1.4, 1.4, 6]
        affine[:3, 3] = np.array([0, 0, 65]) - np.multiply(across, 15) - affine[:3, :2] @ [65, 70]
    points = np.tensordot(affine[:3, :3], np.indices(shape), 1) + affine[:3, 3, None, None, None]
    masks = labels(*points, scale)
    masks[np.isin(masks, {"sax": [LA, RA], "2ch": [RV, RA], "3ch": [RA], "4ch": []}[kind])] = 0
    return View(masks, SCANNER @ affine, kind, kind)


def study(*kinds, confirmed=(), **changed):
    views = [changed.get(f"_{kind}") or cut(kind) for kind in kinds]
    return examine(views, Given(confirmed=frozenset(confirmed)))


def given(row):
    return {name for name in LONG if not math.isnan(row[name])}


def half_ellipse(long, short):
    return 2 * long * ellipe(1 - (short / long) ** 2)


def test_each_measure_has_its_analytic_value():
    row = study("2ch", "3ch", "4ch").row
    lv, la = 2 / 3 * np.pi * RADIUS**2 * LENGTH / 1000, 2 / 3 * np.pi * RADIUS**2 * LA_LENGTH / 1000
    wall = half_ellipse(LENGTH + WALL / 2, RADIUS + WALL / 2)
    mitral, tricuspid = np.hypot(LENGTH, RADIUS), np.hypot(TRICUSPID, 70)
    assert row["flags"] == "" and given(row) == set(LONG)
    assert row["gls_pct"] == pytest.approx(100 * (wall[1] / wall[0] - 1), abs=1)
    assert (row["mapse_mm"], row["tapse_mm"]) == pytest.approx((-np.diff(mitral)[0], -np.diff(tricuspid)[0]), abs=1.2)
    assert (row["lv_edv_biplane_ml"], row["lv_esv_biplane_ml"]) == pytest.approx(lv, rel=0.03)
    assert row["lv_ef_biplane"] == pytest.approx(100 * (1 - lv[1] / lv[0]), abs=1)
    assert (row["la_min_ml"], row["la_max_ml"]) == pytest.approx(la, rel=0.05)
    assert row["la_ef"] == pytest.approx(100 * (1 - la[0] / la[1]), abs=3)
    assert row["ra_max_cm2"] == pytest.approx(np.pi / 2 * 18 * RA_LENGTH[1] / 100, rel=0.03)
    assert math.isnan(row["lv_ef"]) and "no short-axis stack" in row["notes"]
    assert (row["ed_frame"], row["es_frame"], row["scan"]) == (1, 9, "4ch")


def test_the_phantoms_true_masks_give_its_analytic_volumes_and_agree_with_its_stack(tmp_path):
    write_phantom(tmp_path, subjects=2, classes=["control", "dilation"], frames=5, spacing=2)
    for truth in pd.read_csv(tmp_path / "truth.csv").to_dict("records"):
        kinds = ("sax", "2ch", "3ch", "4ch")
        images = {kind: read_image(tmp_path / truth["subject"] / f"{kind}_gt.nii.gz") for kind in kinds}
        views = [as_view(image.array.astype(np.uint8), image, kind) for kind, image in images.items()]
        row = examine(views, Given({"ED": 0, "ES": 2})).row
        assert row["flags"] == ""
        assert row["lv_edv_biplane_ml"] == pytest.approx(truth["lv_edv_ml"], rel=0.05)
        assert row["lv_ef_biplane"] == pytest.approx(truth["lv_ef"], abs=2.5)


def test_real_contours_give_their_own_landmarks(real_data):
    folder = real_data / "cardiac" / "bivme_long_axis"
    marks, views = pd.read_csv(folder / "landmarks.csv"), []
    for kind in ("2ch", "4ch"):
        image = read_image(folder / f"{kind}_gt.nii.gz")
        views.append(as_view(image.array.astype(np.uint8), image, kind))
        trace = trace_view(views[-1], {})
        for name, found in (("mitral_valve", trace.mitral), ("tricuspid_valve", trace.tricuspid)):
            rows = marks[(marks["view"] == kind) & (marks["landmark"] == name)]
            true = (rows["x"] + 1j * rows["y"]).to_numpy() * image.spacing[0]
            errors = np.abs(found[rows["frame"] - 1] - true[:, None]).min(1)
            assert not len(rows) or errors.mean() < 2.5
    row = examine(views, Given()).row
    assert row["flags"] == "" and given(row) == set(LONG)


@pytest.mark.parametrize(
    ("frames", "step", "beat", "rate", "gaps"),
    [
        (16, 0.05, None, 75, ""),
        (16, 0.05, 1.0, 60, ""),
        (13, 0.05, 0.8, 75, ""),
        (13, 0.05, None, math.nan, "no_heart_rate"),
        (16, None, None, math.nan, "no_timing"),
    ],
)
def test_long_axes_alone_give_the_heart_rate_where_their_timing_tells_it(frames, step, beat, rate, gaps):
    timed = replace(cut("4ch"), masks=cut("4ch").masks[..., :frames], frame_seconds=step, beat_seconds=beat)
    row = examine([timed], Given({"ED": 0, "ES": 8})).row
    assert row["heart_rate_bpm"] == pytest.approx(rate, nan_ok=True) and math.isnan(row["lv_co_l_min"])
    assert row["gaps"].split() == ["no_stack", *gaps.split(), "no_2ch", "no_body"]
    assert listed({"subject": "a", **row})["blanks"] == 0  # the review's work list does not take it for doubtful


def test_masks_without_atria_give_the_ventricles_measures():
    whole = cut("4ch")
    row = study("4ch", _4ch=replace(whole, masks=whole.masks * (whole.masks <= LV))).row
    expected = study("4ch").row
    assert given(row) == {"gls_pct", "mapse_mm", "tapse_mm"} and row["flags"] == ""
    assert [row[name] for name in given(row)] == pytest.approx([expected[name] for name in given(row)], abs=1.5)


def test_two_outlined_frames_are_enough():
    stills = [
        replace(cut(kind), masks=cut(kind).masks[..., [frame]], phase=phase)
        for kind in ("2ch", "4ch")
        for phase, frame in (("ED", 0), ("ES", 8))
    ]
    row, expected = examine(stills, Given()).row, study("2ch", "4ch").row
    assert [row[name] for name in LONG] == pytest.approx([expected[name] for name in LONG], abs=1.5)


def spoiled(kind, damage):
    return replace(cut(kind), masks=damage(cut(kind).masks.copy()))


def relabelled(masks, old, new, where=np.s_[:]):
    masks[where][masks[where] == old] = new
    return masks


def shrunk(masks, label, frame, into):
    region = masks[:, :, 0, frame] == label
    masks[:, :, 0, frame][region & ~ndimage.binary_erosion(region, iterations=3)] = into
    return masks


@pytest.mark.parametrize(
    ("flag", "damage"),
    [
        ("4ch_no_ventricle", np.zeros_like),
        ("4ch_no_ventricle", lambda masks: relabelled(masks, LV, 0, np.s_[..., 3])),
        ("4ch_no_ventricle", lambda masks: relabelled(masks, MYOCARDIUM, 0, np.s_[:, :50])),
        ("4ch_no_ventricle", lambda masks: relabelled(masks, LV, MYOCARDIUM, np.s_[:, 50:53])),
        ("4ch_no_ventricle", lambda masks: np.array([0, 3, 2, 1, 4, 5], np.uint8)[masks]),
        ("4ch_no_ventricle", lambda masks: cut("sax").masks[:, :, 4:5]),
        ("4ch_misnamed", lambda masks: cut("2ch").masks),
        ("4ch_cut_off", lambda masks: masks[:, 17:]),
        ("4ch_unsteady", lambda masks: masks[..., [*range(8), 2, *range(9, 16)]]),
        ("4ch_no_ventricle", lambda masks: shrunk(masks, LV, 8, MYOCARDIUM)),
        ("4ch_unsteady", lambda masks: masks[..., np.random.default_rng(0).permutation(16)]),
        ("4ch_partial_cycle", lambda masks: masks[..., :6]),
        ("views_disagree", lambda masks: np.roll(masks, 14, axis=0)),
        ("views_disagree", lambda masks: cut("4ch", scale=0.8).masks),
    ],
)
def test_a_spoiled_4ch_gives_no_number_and_leaves_the_stacks(flag, damage):
    found = study("sax", "2ch", "4ch", _4ch=spoiled("4ch", damage))
    assert flag in found.row["flags"].split() and not given(found.row)
    assert set(LONG) <= {name for names in found.reasons.values() for name in names}
    assert found.row["lv_ef"] > 50


@pytest.mark.parametrize(
    ("flag", "blank", "damage"),
    [
        ("4ch_la", {"la_max_ml", "la_min_ml", "la_ef"}, lambda masks: shrunk(masks, LA, 8, 0)),
        ("4ch_ra", {"ra_max_cm2", "tapse_mm"}, lambda masks: relabelled(masks, RA, 0, np.s_[..., 2])),
        ("4ch_rv", {"tapse_mm"}, lambda masks: relabelled(masks, RV, 0, np.s_[..., 2])),
    ],
)
def test_a_spoiled_chamber_blanks_only_its_own_measures(flag, blank, damage):
    row = study("2ch", "4ch", _4ch=spoiled("4ch", damage)).row
    assert row["flags"] == flag and given(row) == set(LONG) - blank


def moved(view, millimetres):
    affine = view.affine.copy()
    affine[:3, 3] += SCANNER[:3, :3] @ millimetres
    return replace(view, affine=affine)


@pytest.mark.parametrize("other", ["sax", "2ch"])
def test_another_breath_hold_agrees_but_another_place_does_not(other):
    assert study(other, "4ch", _4ch=moved(cut("4ch"), [5, 3, -4])).row["flags"] == ""
    row = study(other, "4ch", _4ch=moved(cut("4ch"), [25, 0, 0])).row
    assert row["flags"] == "views_disagree" and not given(row)


def test_files_without_a_position_are_compared_by_size():
    def lost(view):
        return replace(view, affine=np.diag([*view.spacing, 1]))

    assert study("sax", "2ch", "4ch", _4ch=lost(cut("4ch")), _2ch=lost(cut("2ch"))).row["flags"] == ""
    assert study("sax", "4ch", _4ch=lost(cut("4ch", scale=0.75))).row["flags"] == "views_disagree"


def test_a_failed_3ch_is_left_out_and_a_reader_can_confirm_a_flag():
    row = study("2ch", "3ch", "4ch", _3ch=cut("3ch", scale=0.75)).row
    assert row["flags"] == "3ch_disagrees" and row["gls_pct"] == study("2ch", "4ch").row["gls_pct"]
    row = study("2ch", "4ch", confirmed=["views_disagree"], _4ch=moved(cut("4ch"), [25, 0, 0])).row
    assert row["flags"] == "views_disagree" and given(row) == set(LONG)


@pytest.mark.parametrize("order", [1, -1])
def test_the_mitral_valve_shows_that_one_basal_slice_is_missing(order):
    def stack(first):
        view = cut("sax", first=first)
        flip = np.diag([1.0, 1, order, 1])
        flip[2, 3] = (order < 0) * (view.masks.shape[2] - 1)
        return replace(view, masks=view.masks[:, :, ::order], affine=view.affine @ flip)

    assert study("sax", "2ch", "4ch", _sax=stack(88.0)).row["flags"] == ""
    assert study("sax", _sax=stack(78.0)).row["lv_edv_ml"] > 0
    row = study("sax", "2ch", "4ch", _sax=stack(78.0)).row
    assert row["flags"] == "missing_base" and math.isnan(row["lv_edv_ml"]) and given(row) == set(LONG)


def test_the_valves_take_the_atria_out_of_the_stack():
    true = cut("sax")
    masks = true.masks.copy()
    masks[:, :, 1] = masks[:, :, 1, :1]  # the ventricles never leave the slice at 85 mm
    masks[2:6, 2:6, 1] = RV  # an outflow tract, away from the 4ch's plane
    settled, *others = settle_base([replace(true, masks=masks), cut("2ch"), cut("4ch")], Given())
    assert others[0] is cut("2ch") and (settled.masks[..., 0] == masks[..., 0]).all()
    assert (settled.masks[2:6, 2:6, 1] == RV).all() and not settled.masks[6:, :, 1, 8].any()
    assert (settled.masks[:, :, 2:] == true.masks[:, :, 2:]).all()
