import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from custom.errors import InputError
from custom.heart.outlining.masks import islands
from custom.metrics.overlap import dice
from custom.transforms import LoadHeartd, LoadOutlinesd, RandHeartPatchd, RandScannerd, RestoreMaskd
from custom.transforms.hearts import scale_frames
from tests.hearts import disc_heart, picture, save


@pytest.fixture(scope="module")
def outlined(tmp_path_factory):
    folder, labels = tmp_path_factory.mktemp("heart"), disc_heart()
    spacing = (1.3, 1.9, 10)
    item = {"image": save(folder / "a.nii", picture(labels), spacing), "label": save(folder / "b.nii", labels, spacing)}
    return LoadOutlinesd(1.6)(item)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("slice_spacing", [None, 5.0])
def test_a_mask_returns_to_the_grid_of_a_scan_stored_in_any_order(tmp_path, order, slice_spacing):
    labels = np.stack([disc_heart(), disc_heart(centre=(44, 30))], axis=3).transpose(*order, 3)
    spacing = np.array([1.1, 2.0, 10])[list(order)]
    load = LoadHeartd(1.6, slice_spacing, scale=False)
    planes = [load({"image": save(tmp_path / "a.nii", np.float32(labels == k), spacing)}) for k in range(4)]
    assert sorted(planes[0]["image"].shape[1:3]) == [48, 70]
    assert planes[0]["image"].shape[3] == (12 if slice_spacing else 6)
    result = RestoreMaskd()({**planes[0], "pred": torch.stack([plane["image"] for plane in planes], dim=1)})
    masks = result["pred"].movedim(0, 3).numpy()
    assert min(dice(masks == k, labels == k) for k in (1, 2, 3)) > 0.96


def test_uncertainty_is_the_expected_share_of_wrong_voxels(tmp_path):
    labels = torch.from_numpy(disc_heart()).long()
    sample = LoadHeartd(1.5)({"image": save(tmp_path / "a.nii", picture(np.stack([labels] * 3, axis=3)))})
    sure = functional.one_hot(labels).movedim(3, 0).float()
    unsure = 0.8 * sure + 0.2 * sure[[0, 2, 3, 1]]
    nothing = functional.one_hot(labels * 0, 4).movedim(3, 0).float()
    result = RestoreMaskd()({**sample, "pred": torch.stack([sure, unsure, nothing])})
    assert result["uncertainty"].tolist() == pytest.approx([0, 0.2, 1], abs=1e-4)


def test_islands_go_and_leave_no_holes(tmp_path):
    labels = disc_heart(shape=(120, 56))
    specked = labels.copy()
    specked[70:, :] = 1  # larger than the heart
    specked[40, 25, 1] = 1
    assert (islands(specked) == (specked != labels)).all()
    clean, noisy = (functional.one_hot(torch.from_numpy(m).long()).movedim(3, 0) for m in (labels, specked))
    sample = LoadHeartd(1.5)({"image": save(tmp_path / "a.nii", picture(labels))})
    sample["pred"] = (0.3 * clean + 0.7 * noisy)[None]
    assert (RestoreMaskd()(sample)["pred"][0].numpy() == labels).all()
    assert (RestoreMaskd(remove_islands=False)(sample)["pred"][0].numpy() == specked).all()


@pytest.mark.parametrize(("steady_frames", "frames", "kept"), [(True, 12, False), (False, 12, True), (True, 10, True)])
def test_only_a_whole_cine_is_steadied_and_only_when_asked(tmp_path, steady_frames, frames, kept):
    labels = np.stack([disc_heart()] * 12, axis=3)
    sample = LoadHeartd(1.5)({"image": save(tmp_path / "a.nii", picture(labels))})
    labels[:, :, 0, np.arange(12) != 4] = 0
    sample["pred"] = functional.one_hot(torch.from_numpy(labels).long()).permute(3, 4, 0, 1, 2)[:frames].float()
    assert RestoreMaskd(steady_frames=steady_frames)(sample)["pred"][4, ..., 0].any() == kept


@given(gain=st.floats(1e-3, 1e4), offset=st.floats(-10, 10), padding=st.integers(0, 30))
def test_scaling_ignores_bit_depth_and_padding(gain, offset, padding):
    frames = np.random.default_rng(0).gamma(2, size=(40, 30, 3, 2)).astype(np.float32)
    frames[0, 0] = 0
    padded = np.pad(frames, ((0, padding), (0, padding), (0, 0), (0, 0)))
    scaled = scale_frames(np.float32(gain) * (padded + np.float32(offset)))[:, :40, :30]
    torch.testing.assert_close(scaled, scale_frames(frames), atol=1e-3, rtol=0)


def test_a_blank_frame_scales_to_zero():
    assert not scale_frames(np.full((8, 8, 2, 1), 7, np.float32)).any()


@pytest.mark.parametrize("spacing", [(0.0015, 0.0015, 0.01), (1500, 1500, 10000)])
def test_a_voxel_size_in_the_wrong_unit_is_refused(tmp_path, spacing):
    with pytest.raises(InputError, match="voxel size or its unit"):
        LoadHeartd(1.6)({"image": save(tmp_path / "a.nii", picture(disc_heart()), spacing)})


@pytest.mark.parametrize("values", list(itertools.permutations([1, 2, 3]))[1:])
def test_another_label_convention_is_noticed_and_mapped_when_stated(tmp_path, values):
    labels = disc_heart()
    theirs = np.array([0, *values], np.uint8)[labels]
    item = {"image": save(tmp_path / "a.nii", picture(labels)), "label": save(tmp_path / "b.nii", theirs)}
    stated = {"lv": values[2], "myocardium": values[1], "rv": values[0]}
    with pytest.raises(InputError) as error:
        LoadOutlinesd(1.5)(item)
    assert f'--labels "{stated}"' in str(error.value)
    assert (LoadOutlinesd(1.5, stated)(item)["_outlined"][0]["mask"].movedim(0, 2).numpy() == labels).all()


@pytest.mark.parametrize("labels", ["acdc", {}, {"lv": 1, "rv": 1}, {"atrium": 4}, {"lv": 0}])
def test_a_faulty_labels_setting_is_refused(labels):
    with pytest.raises(InputError, match="labels is"):
        LoadOutlinesd(1.5, labels)


@given(seed=st.integers(0, 2**31), depth=st.sampled_from([1, 4, 8]))
def test_a_patchs_target_follows_its_image(outlined, seed, depth):
    patch = RandHeartPatchd((48, 40, depth), 1.6).set_random_state(seed)(outlined)
    assert patch["image"].shape == (1, 48, 40, depth)
    torch.testing.assert_close(patch["target"].sum(0), torch.ones(48, 40, depth))
    drawn = torch.tensordot(torch.arange(4.0) / 3, patch["target"], dims=1)
    torch.testing.assert_close(patch["image"][0], drawn, atol=0.03, rtol=0)


def test_patches_keep_millimetres_and_take_every_angle(outlined):
    draw = RandHeartPatchd((96, 96, 6), 1.6, scale=1, stretch=1, warp_mm=0, anywhere=0).set_random_state(0)
    quadrants = set()
    for _ in range(20):
        target = draw(outlined)["target"]
        assert target[3].sum() * 1.6**2 == pytest.approx((disc_heart() == 3).sum() * 1.3 * 1.9, rel=0.02)
        rv, lv = ((target[k] > 0.5).nonzero().float().mean(0)[:2] for k in (1, 3))
        quadrants.add(tuple((rv > lv).tolist()))
    assert len(quadrants) == 4


def test_neighbours_come_in_either_order_from_near_or_far_or_not_at_all(outlined):
    (stack,) = outlined["_outlined"]
    numbered = {"_outlined": [stack | {"image": torch.arange(1.0, 7)[:, None, None].expand_as(stack["image"])}]}
    draw, seen = RandHeartPatchd((8, 8, 1), 1.6, anywhere=0, context=1).set_random_state(0), set()
    for _ in range(200):
        before, own, after = draw(numbered)["image"][:, 4, 4, 0].round().tolist()
        seen.add(tuple(number and number - own for number in (before, after)))
    assert {pair for pair in seen if all(pair)} == {(-1, 1), (1, -1), (-2, 2), (2, -2)}
    assert {(0, 0), (0, 1), (-1, 0)} <= seen


def test_an_absent_neighbour_stays_black():
    image = torch.rand(3, 12, 10, 1) * torch.tensor([0, 1, 1])[:, None, None, None]
    for seed in range(10):
        assert RandScannerd().set_random_state(seed)({"image": image})["image"].any((1, 2, 3)).tolist() == [0, 1, 1]


@given(seed=st.integers(0, 2**31))
def test_scanner_changes_are_seeded_and_leave_their_input_alone(seed):
    image = torch.linspace(0, 1.5, 24 * 20 * 2).reshape(1, 24, 20, 2)
    before = image.clone()
    first, second = (RandScannerd().set_random_state(seed)({"image": image})["image"] for _ in range(2))
    assert first.equal(second) and first.isfinite().all() and first.shape == image.shape
    assert image.equal(before) and not first.equal(image)
