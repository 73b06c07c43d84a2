"""Rates, segments and strain against the phantom's analytic values."""

from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from custom.data.image import Image
from custom.data.outlines import as_view
from custom.data.synthetic.heart_model import Heart
from custom.heart.given import Given
from custom.heart.study import examine
from custom.heart.wall import SEGMENTS
from tests.hearts import disc_heart, examine_heart

SPACING, PHASES = (1.2, 1.5, 6.0), {"ED": 0, "ES": 1}
# From the base down, so the grid is left-handed.
AFFINE = np.array([[1.2, 0, 0, -95], [0, 1.5, 0, -60], [0, 0, -6, 9], [0, 0, 0, 1]])


def squeeze(share):
    return np.sin(np.pi / 2 * np.interp(share, [0, 0.4, 1], [0, 1, 2])) ** 2


def turned(axes):
    """An oblique affine, since the hand of a straight one is not believed."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec([0.5, 0.4, 0.3]).as_matrix() @ axes
    return affine


def examine_file(masks, affine):
    return examine([as_view(masks, Image(masks, affine))], Given(PHASES))


@cache
def phantom(disease, shares=(0, 0.4)):
    heart = Heart.draw(disease, 1, np.random.default_rng(0))
    points = np.tensordot(AFFINE[:3, :3], np.indices((122, 80, 18)), 1) + AFFINE[:3, 3, None, None, None]
    return heart, heart.labels(points, squeeze(np.array(shares, np.float32)))


@pytest.mark.parametrize("disease", [None, "hypertrophy", "dilation", "infarct"])
def test_segments_strain_and_stroke_volumes_are_the_analytic_ones(disease):
    heart, masks = phantom(disease)
    found, truth = examine_file(masks, turned(AFFINE[:3, :3])), heart.measurements()
    for index, contraction in enumerate((0, 1)):
        # An infarct draws the cavity's centre towards itself in systole, which turns the segments at its edges.
        limit = 1.2 if disease == "infarct" and contraction else 0.6
        assert found.segments[:, index] == pytest.approx(heart.segments(contraction)[0], rel=0.04, abs=limit)
    for name, tolerance in {"gcs_pct": 1, "grs_pct": 4.5, "max_wall_mm": 0.6, "lv_sv_ml": 1.5, "rv_sv_ml": 1.5}.items():
        assert found.row[name] == pytest.approx(truth[name], abs=tolerance), name


def test_heart_rate_output_and_peak_rates_are_the_analytic_ones():
    heart, masks = phantom(None, tuple(np.arange(25) / 25))
    row = examine_heart(masks, SPACING, frame_seconds=0.8 / 25).row
    exact = heart.volumes(squeeze(np.linspace(0, 1, 801)))
    assert row["heart_rate_bpm"] == pytest.approx(75)
    for side in ("lv", "rv"):
        slopes = np.diff(exact[side]) * 1000
        found = [row[f"{side}_{name}"] for name in ("co_l_min", "per_ml_s", "pfr_ml_s")]
        assert found == pytest.approx([np.ptp(exact[side]) * 0.075, -slopes.min(), slopes.max()], rel=0.07)


@pytest.mark.parametrize("seconds", [None, 32.0, 1e-5])
def test_without_believable_timing_there_are_no_rates(seconds):
    found = examine_heart(phantom(None, tuple(np.arange(25) / 25))[1], SPACING, frame_seconds=seconds)
    assert np.isnan([found.row[name] for name in ("heart_rate_bpm", "lv_co_l_min", "lv_per_ml_s")]).all()
    assert list(found.reasons) == ["no_timing"] and found.row["flags"] == ""


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 0, 1)])
@pytest.mark.parametrize("flipped", [(), (0,), (2,), (1, 2)])
def test_the_infarct_is_inferolateral_however_the_file_stores_its_voxels(order, flipped):
    affine = turned(AFFINE[:3, order])
    affine[:, list(flipped)] *= -1
    masks = np.flip(phantom("infarct")[1].transpose(*order, 3), flipped)
    ed, es = examine_file(masks, affine).segments.T
    assert {SEGMENTS[index] for index in (es - ed)[:6].argsort()[:2]} == {"basal inferior", "basal inferolateral"}


@pytest.mark.parametrize("mirrored", [False, True])
def test_without_an_orientation_the_rvs_outflow_tract_marks_the_anterior_wall(mirrored):
    masks = disc_heart(radii=(11,) * 6 + (9, 5))
    rv = np.stack([np.roll(masks[..., z] == 1, 2 * z - 7, 1) for z in range(8)], axis=2)  # towards low Y at the base
    masks = np.where(masks >= 2, masks, rv).astype(np.uint8)
    masks[34:47, 7:13, :6] = 2  # a thick wall on that side
    found = examine_heart(masks[:, ::-1] if mirrored else masks, (2, 2, 10))
    assert SEGMENTS[found.segments[:6, 0].argmax()] == "basal anterior"
