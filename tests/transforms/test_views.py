import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.bundle import ConfigParser
from monai.data import MetaTensor
from monai.transforms import Compose

from custom.data import infer_views, write_phantom
from custom.errors import InputError
from custom.results.cines import heat_on_scan
from custom.transforms import LoadViewsd, RandCined, ResampleCined, ScaleCined, TemporalDifferenceCropd
from tests.commands import BUNDLES

KEYS = ["image", "outlined", "mask"]
SHORT = ["basal", "mid", "apical"]
RESAMPLE = ResampleCined(KEYS, (32, 32), 2.5, allow_missing_keys=True)
CHAIN = Compose(
    [
        TemporalDifferenceCropd(KEYS, "image", smoothing_mm=4, peak_fraction=0.25, size_mm=80, allow_missing_keys=True),
        ScaleCined(KEYS[:2], "image", allow_missing_keys=True),
        RESAMPLE,
    ]
)


def disc(spacing=(2.0, 2.0), slices=1, frames=6, centre=(70, 45)):
    """A disc that shrinks from a radius of 20 mm, in 120 x 100 mm."""
    x, y = np.ogrid[0 : 120 : spacing[0], 0 : 100 : spacing[1]]
    radii = 16 + 4 * np.cos(2 * np.pi * np.arange(frames) / frames)
    return np.repeat(np.hypot(x - centre[0], y - centre[1])[:, :, None, None] < radii, slices, 2).astype(np.float32)


def scan(folder, name, array, affine=(2.0, 2.0, 8.0, 1.0), **fields):
    nib.save(nib.Nifti1Image(array, np.diag(affine) if np.ndim(affine) == 1 else affine), folder / f"{name}.nii")
    return {"source": str(folder / f"{name}.nii"), "stem": name, **fields}


def load(views, *scans):
    return LoadViewsd(views, CHAIN, 4)({"scans": list(scans)})


@given(st.floats(0.8, 3), st.floats(0.8, 3), st.integers(2, 12), st.floats(1, 4000))
def test_size_survives_and_heat_returns_to_its_place(tmp_path_factory, across, down, frames, gain):
    array = disc((across, down), frames=frames)
    made = load(["4ch"], scan(tmp_path_factory.mktemp("c"), "a", gain * array, (across, down, 8, 1), view="4ch"))
    assert made["image"].shape == (1, 32, 32, 4)
    assert made["image"][0, ..., 0].sum() / 0.8 * 2.5**2 == pytest.approx(array[..., 0].sum() * across * down, rel=0.02)
    back = heat_on_scan(made["image"][0], made["placement"][0], array[:, :, 0].shape)[..., 0]
    centres = [(np.indices(back.shape) * plane).sum((1, 2)) / plane.sum() for plane in (back, array[:, :, 0, 0])]
    assert np.abs((centres[0] - centres[1]) * (across, down)).max() < 0.3


@pytest.mark.parametrize(("slices", "chosen"), [(3, [0, 1, 2]), (7, [1, 3, 5]), (10, [1, 4, 7])])
def test_a_stack_becomes_three_views(tmp_path, slices, chosen):
    assert load(SHORT, scan(tmp_path, "a", disc(slices=slices)))["placement"][:, 1].tolist() == chosen


@pytest.mark.parametrize(("sign", "chosen"), [(1, [1, 4, 7]), (-1, [8, 5, 2])])
def test_an_oblique_stack_is_read_from_its_base(tmp_path, sign, chosen):
    apex, side = np.array([-2, 2, -1]) / 3, np.array([1, 2, 2]) / 3
    affine = np.eye(4)
    affine[:3, :3] = np.stack([2 * side, 2 * np.cross(apex, side), 8 * sign * apex], axis=1)
    assert load(SHORT, scan(tmp_path, "a", disc(slices=10), affine))["placement"][:, 1].tolist() == chosen


@pytest.fixture(scope="module")
def hearts(tmp_path_factory):
    """A generated stack of each disease, base first."""
    folder = write_phantom(tmp_path_factory.mktemp("hearts"), 5, classes=5, views=["sax"], frames=10, masks=None)
    return [nib.load(file).get_fdata(dtype=np.float32) for file in sorted(folder.glob("*/sax.nii.gz"))]


@pytest.mark.parametrize("gain", [1, 3], ids=["even coil", "bright apex"])
@pytest.mark.parametrize(
    ("slices", "frames"), [(slice(None), slice(None)), (slice(1, 6, 2), slice(None)), (slice(None), slice(0, 5, 4))]
)
def test_a_stack_without_an_orientation_is_read_from_its_base_by_the_anatomy(tmp_path, hearts, slices, frames, gain):
    for heart in hearts:
        stack = (heart * np.linspace(1, gain, 8, dtype=np.float32)[:, None])[:, :, slices, frames]
        usual, turned = (scan(tmp_path, f"{k}", stack[:, :, ::k], (3, 3, 12, 1)) for k in (1, -1))
        for views in (SHORT, None):
            expected, found = load(views, usual), load(views, turned)
            assert (expected["placement"][:, 1].diff() > 0).all()
            torch.testing.assert_close(found["image"], expected["image"])
            torch.testing.assert_close(found["placement"][:, 1], stack.shape[2] - 1 - expected["placement"][:, 1])


@pytest.mark.filterwarnings("ignore:Nothing moves")
def test_what_is_no_heartbeat_is_doubted_with_the_reason(tmp_path, hearts):
    def doubt(array):
        return load(SHORT, scan(tmp_path, "a", array.astype(np.float32), (3, 3, 3, 1)))["doubt"]

    heart, rng = hearts[0], np.random.default_rng(0)
    noise = rng.normal(0, 8, heart.shape)
    ball = np.linalg.norm(np.mgrid[-30:30, -30:30, -30:30], axis=0) < 25
    for cine in (*hearts, heart + noise, heart[:, :, 3], heart[..., [0, 4]], heart[..., :8], np.tile(heart, 2)):
        assert doubt(cine) == ""
    for still in (heart[:, :, 3, 0], heart[..., [0] * 10], heart[..., :1] + noise):
        assert "nothing in it beats" in doubt(still)
    for other in (ball * rng.uniform(80, 120, ball.shape), noise):
        assert "the whole picture changes" in doubt(other)
    assert "never turns back" in doubt(heart[..., :5])


def test_storage_order_changes_nothing(tmp_path):
    usual = load(["2ch"], scan(tmp_path, "a", disc(), view="2ch"))["image"]
    sagittal = scan(tmp_path, "b", disc().transpose(2, 0, 1, 3), (8, 2, 2, 1), view="2ch")
    for other in (sagittal, scan(tmp_path, "c", disc()[:, :, 0], view="2ch")):
        torch.testing.assert_close(load(["2ch"], other)["image"], usual)


def test_views_are_inferred_and_absent_ones_are_zero(tmp_path):
    stack, long = scan(tmp_path, "a", disc(slices=5), view="sax"), scan(tmp_path, "b", disc(), view="4ch")
    unnamed = scan(tmp_path, "c", disc())
    assert infer_views([{"scans": [stack, unnamed]}, {"scans": [long]}]) == [*SHORT, "4ch"]
    assert infer_views([{"scans": [unnamed]}]) == ["cine"]
    assert infer_views([], "SAX, 2ch") == [*SHORT, "2ch"]
    made = load(["mid", "2ch", "4ch"], unnamed, long, stack)
    assert made["image"].flatten(1).any(1).tolist() == [True, False, True]
    assert made["placement"][:, 0].tolist() == [2, -1, 1]
    assert len(load(None, stack, long)["image"]) == 6


def test_an_unnamed_slice_is_taken_for_the_likeliest_view_aloud(tmp_path, caplog):
    made = LoadViewsd(["2ch", "4ch"], CHAIN, 4)({"image": scan(tmp_path, "a", disc())["source"]})
    assert made["image"].flatten(1).any(1).tolist() == [False, True]
    assert "read as the view 4ch" in caplog.text


@pytest.mark.filterwarnings("ignore:Nothing moves")
def test_scans_that_cannot_be_used_say_why(tmp_path):
    with pytest.raises(InputError, match="give the views apical, basal, mid, but the model reads 2ch"):
        load(["2ch"], scan(tmp_path, "a", disc(slices=5)))
    with pytest.raises(InputError, match="no time axis"):
        load(SHORT, scan(tmp_path, "b", disc(slices=9)[..., 0]))
    with pytest.raises(InputError, match="blank"):
        load(SHORT, scan(tmp_path, "c", 0 * disc(slices=3) + 7))
    with pytest.raises(InputError, match="choose from"):
        infer_views([], ["5ch"])


@given(st.integers(0, 999))
def test_augmentation_keeps_shape_size_and_absence(seed):
    clip = MetaTensor(torch.from_numpy(disc(centre=(60, 50))).movedim(2, 0), affine=np.diag([2.0, 2, 1, 1]))
    clip = ResampleCined("image", (32, 48), 2.5)({"image": clip})["image"].as_tensor()
    image = torch.cat([clip, 0 * clip])
    moved = RandCined(180, scale=0, gamma=0, bias=0, mirror=True).set_random_state(seed)({"image": image})["image"]
    extents = [(moved[0, ..., 0] > 0.5).any(axis).sum() for axis in (0, 1)]
    assert abs(extents[0] - extents[1]) <= 1
    torch.testing.assert_close(moved.sum((1, 2)), image.sum((1, 2)), rtol=0.02, atol=0)
    noisy = [RandCined(noise=0.1).set_random_state(seed)({"image": image})["image"] for _ in range(2)]
    assert torch.equal(*noisy)
    assert not noisy[0][1].any()


def test_a_long_axis_is_shrunk_and_its_heat_still_returns_to_its_place(tmp_path):
    scans = [scan(tmp_path, view, disc(), view=view) for view in ("4ch", "sax")]
    made = LoadViewsd(["4ch", "mid"], CHAIN, 4, long_axis_zoom=0.8)({"scans": scans})
    long, short = made["image"][..., 0].sum((1, 2))
    assert long / short == pytest.approx(0.8**2, rel=0.03)
    back = heat_on_scan(made["image"][0], made["placement"][0], (60, 50, 6))[..., 0] > 0.4
    assert np.count_nonzero(back != disc()[:, :, 0, 0]) < 0.05 * back.sum()


@pytest.mark.parametrize("bundle", ["movid_classification", "mae_pretraining"])
@pytest.mark.parametrize("view", ["2ch", "4ch"])
def test_the_bundles_clip_holds_the_whole_heart_in_a_real_long_axis(real_data, bundle, view):
    folder = real_data / "cardiac" / "bivme_long_axis"
    config = ConfigParser.load_config_file(BUNDLES / bundle / "configs" / "inference.json")
    parser = ConfigParser(config | {"view_names": [view], "with_anatomy": False})
    read = parser.get_parsed_content("clips" if "clips" in config else "preprocessing")
    made = read({"scans": [{"source": str(folder / f"{view}.nii.gz"), "stem": view, "view": view}]})
    heart = np.asarray(nib.load(folder / f"{view}_gt.nii.gz").dataobj)[:, :, 0] > 0
    seen = heat_on_scan(torch.ones_like(made["image"][0]), made["placement"][0], heart.shape)
    assert seen[heart].min() > 0.99
