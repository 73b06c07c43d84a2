import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from custom.fitting.discriminant import fit_discriminant
from custom.networks import Discriminant
from custom.networks.cine.discriminant import append_signs, read_signs

NAN = torch.nan


def cohort(count, shift=3.0, seed=0):
    """Three classes, told by the first two of five correlated measurements."""
    noise, labels = torch.randn(count, 5, generator=torch.Generator().manual_seed(seed)), torch.arange(count) % 3
    return 10 + noise + 0.5 * noise[:, :1] + shift * torch.eye(3, 5).roll(-1, 0)[labels] * torch.tensor(
        [1, 1, 0, 0, 0]
    ), labels


def fitted(signs, labels):
    model = Discriminant(signs.shape[1], 3)
    fit_discriminant(model, signs, labels, torch.arange(len(labels)))
    return model


@given(st.lists(st.floats(-100, 100, width=32) | st.just(NAN), min_size=1, max_size=40))
def test_measurements_travel_in_the_image_unchanged(values):
    signs, clips = torch.tensor(values), torch.rand(2, 16, 16, 2)
    image = append_signs(clips, signs)
    assert torch.equal(image[:2], clips) and image.isfinite().all()
    torch.testing.assert_close(read_signs(image[2], len(values)), signs, equal_nan=True, rtol=0, atol=0)


@pytest.mark.parametrize(("shift", "low", "high"), [(4, 0.8, 1), (0, 0.28, 0.38)])
def test_it_is_as_sure_as_the_measurements_allow(shift, low, high):
    signs, labels = cohort(300, shift, seed=1)
    right = fitted(*cohort(60, shift))(signs)["logits"].softmax(1)[torch.arange(300), labels]
    assert low < right.mean() < high


def test_an_absent_measurement_is_integrated_out():
    model, (signs, _) = fitted(*cohort(60)), cohort(4, seed=1)
    kept = [0, 2, 3]
    scores = ((signs - model.centre) / model.spread)[:, None, kept]
    marginal = torch.distributions.MultivariateNormal(model.means[:, kept], model.covariance[kept][:, kept])
    signs[:, [1, 4]] = NAN
    torch.testing.assert_close(model(signs)["logits"].softmax(1), marginal.log_prob(scores).softmax(1))
    assert not model(torch.full((1, 5), NAN))["logits"].any()


def test_the_measurements_evidence_adds_up_to_a_classs_lead():
    signs, _ = cohort(4, seed=1)
    signs[:, 2] = NAN
    found = fitted(*cohort(60))(signs)
    evidence = (found["weights"][:, 0] - found["weights"][:, 2]) * (found["offsets"][:, 0] + found["offsets"][:, 2]) / 2
    torch.testing.assert_close(evidence.sum(1), found["logits"][:, 0] - found["logits"][:, 2])
    assert not evidence[:, 2].any()


def test_a_measurement_that_a_class_lacks_or_that_never_varies_is_not_used():
    signs, labels = cohort(60)
    signs[labels == 1, 3], signs[:, 4] = NAN, 0
    signs[::2, 2] = NAN
    model = fitted(signs, labels)
    assert model.fitted.tolist() == [True, True, True, False, False]
    assert all(buffer.isfinite().all() for buffer in model.buffers())
    own = signs[labels == 2, 0]
    torch.testing.assert_close(model.ranges[2, 0], own.mean() + own.std() * torch.tensor([-2, 2]))


def test_a_stand_in_counts_only_where_the_better_measurement_is_absent():
    model = fitted(*cohort(60))
    model.yields_to[1, 0] = 1
    used = model(torch.tensor([[10, 10, 10, 10, NAN], [NAN, 10, 10, 10, 10]]))["used"]
    assert used.int().tolist() == [[1, 0, 1, 1, 0], [0, 1, 1, 1, 1]]
