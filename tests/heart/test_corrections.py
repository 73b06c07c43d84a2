"""What a reader has drawn is obeyed."""

import numpy as np
import pytest

from custom.heart.corrections import followed_curves, voxel_counts
from custom.heart.given import Given
from custom.heart.study import examine
from custom.heart.view import View
from tests.hearts import beating_heart

ED, ES, VOXEL_ML = 0, 8, 2 * 2 * 10 / 1000
DRAFT = beating_heart()


def view_of(masks, draft=DRAFT, kept=True):
    corrected = tuple(np.flatnonzero((masks != draft).any((0, 1, 2))).tolist())
    drafted = voxel_counts(draft) if kept else ()
    return View(masks, np.diag([2, 2, 10, 1]), frame_seconds=0.04, corrected=corrected, drafted=drafted)


def row_of(masks, given=None, **settings):
    return examine([view_of(masks, **settings)], given or Given()).row


def without_base(*frames, masks=DRAFT):
    masks = masks.copy()
    masks[:, :, 0, list(frames)] = 0
    return masks


def millilitres(masks, frame, label=3):
    return pytest.approx(np.count_nonzero(masks[..., frame] == label) * VOXEL_ML)


@pytest.mark.parametrize("kept", [True, False])
@pytest.mark.parametrize("frames", [[ED], [ES], [ED, ES]])
def test_corrected_frames_stay_the_phases_with_the_readers_volumes(frames, kept):
    masks = without_base(*frames)
    row = row_of(masks, kept=kept)
    assert (row["ed_frame"], row["es_frame"]) == (ED + 1, ES + 1) and "jagged" not in row["flags"]
    assert row["lv_edv_ml"] == millilitres(masks, ED) and row["lv_esv_ml"] == millilitres(masks, ES)
    assert row["rv_edv_ml"] == millilitres(masks, ED, 1) and row["rv_esv_ml"] == millilitres(masks, ES, 1)


def test_the_other_frames_follow_as_if_they_had_been_corrected_too():
    whole = view_of(without_base(*range(20)))
    curves = followed_curves(view_of(without_base(ED, ES)), [ED, ES])
    for name in ("lv", "rv", "myocardium"):
        assert curves[name] == pytest.approx(whole.curves[name], rel=0.03)
    rate = examine([whole], Given()).row["lv_per_ml_s"]
    assert row_of(without_base(ED, ES))["lv_per_ml_s"] == pytest.approx(rate, rel=0.05)


def test_a_corrected_frame_in_mid_beat_is_no_phase_and_spoils_only_the_rates():
    masks = DRAFT.copy()
    masks[:, :, 0, 3] = 0
    row, before = row_of(masks), row_of(DRAFT)
    assert [row[name] for name in ("ed_frame", "es_frame", "lv_ef")] == [ED + 1, ES + 1, before["lv_ef"]]
    assert np.isnan(row["lv_per_ml_s"]) and "rough_curve" in row["flags"]


def test_mending_a_slip_of_the_model_gives_the_values_without_it():
    draft = DRAFT.copy()
    draft[:, :, :4, 4] = 0  # the model took this frame for end-systole
    assert np.isnan(row_of(draft, draft=draft)["lv_ef"])
    row, true = row_of(DRAFT, draft=draft), row_of(DRAFT)
    assert all(row[name] == true[name] for name in ("es_frame", "lv_ef", "lv_per_ml_s", "flags"))


def test_a_slip_at_the_other_phase_still_blanks():
    draft = DRAFT.copy()
    draft[:, :, :3, ES] = 0
    row = row_of(without_base(ED, masks=draft), draft=draft)
    assert "jagged_curve" in row["flags"].split() and np.isnan(row["lv_esv_ml"])


def test_chosen_phases_come_before_corrected_ones():
    row = row_of(without_base(ED, ES), Given({"ED": 19}))
    assert (row["ed_frame"], row["es_frame"]) == (20, ES + 1) and row["lv_edv_ml"] == millilitres(DRAFT, 19)


def test_a_check_comments_on_the_readers_outline_but_blanks_the_models():
    masks = DRAFT.copy()
    plane = masks[45:, :, 2, ED]
    plane[plane == 2] = 0
    drawn, models = row_of(masks), row_of(without_base(ES, masks=masks), draft=masks)
    assert "broken_ring" in drawn["flags"] and drawn["lv_edv_ml"] == millilitres(masks, ED)
    assert "broken_ring" in models["flags"] and np.isnan(models["lv_edv_ml"])


def test_a_stroke_volume_that_the_reader_has_made_small_is_flagged_and_kept():
    masks = DRAFT.copy()
    masks[:, :, :2, ED] *= masks[:, :, :2, ED] > 1
    row = row_of(masks)
    assert "unequal_strokes" in row["flags"] and row["rv_edv_ml"] == millilitres(masks, ED, 1) and row["rv_ef"] > 0


def test_two_outlined_frames_in_an_otherwise_empty_mask_are_enough():
    row = row_of(DRAFT * np.isin(np.arange(20), [ED, ES]) * (np.arange(7) > 0)[:, None].astype(np.uint8))
    assert row["lv_esv_ml"] == millilitres(without_base(ES), ES) and np.isnan(row["lv_per_ml_s"])


def test_a_rejected_study_has_no_values():
    row = row_of(DRAFT, Given(confirmed=frozenset({"rejected"}), rejected=True))
    assert "rejected" in row["flags"] and all(np.isnan(row[name]) for name in ("lv_ef", "rv_edv_ml", "lv_mass_g"))
