import pytest
import torch

from custom.fitting.discriminant import _fit_gaussians, fit_discriminant
from custom.networks import Discriminant
from custom.weights.small_groups import without_small_groups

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
    values = signs[labels == 2, 0]
    torch.testing.assert_close(model.ranges[2, 0], values.mean() + values.std() * torch.tensor([-2, 2]))


def test_a_stand_in_counts_only_where_the_better_measurement_is_absent():
    model = fitted(*cohort(60))
    model.yields_to[1, 0] = 1
    used = model(torch.tensor([[10, 10, 10, 10, NAN], [NAN, 10, 10, 10, 10]]))["used"]
    assert used.int().tolist() == [[1, 0, 1, 1, 0], [0, 1, 1, 1, 1]]


def test_a_heart_without_its_whole_measures_is_answered_as_surely_as_the_rest_is_known_to_do():
    def with_echoes(count, seed):
        """The last ten measurements all repeat one weak sign, which a nearly diagonal covariance counts ten times."""
        signs, labels = cohort(count, 5, seed)
        weak = torch.randn(count, 1, generator=torch.Generator().manual_seed(seed + 9)) + labels[:, None]
        return torch.cat([signs, weak.expand(-1, 10)], dim=1), labels

    model, (signs, labels) = Discriminant(15, 3), with_echoes(60, 0)
    model.whole[:5] = True
    fit_discriminant(model, signs, labels, torch.arange(60))
    signs, labels = with_echoes(900, 1)
    assert (model(signs)["sureness"] == 1).all()
    signs[:, :5] = NAN
    sure, called = model(signs)["logits"].softmax(1).max(1)
    assert abs(sure.mean() - (called == labels).float().mean()) < 0.08
    model.partial.fill_(1)
    assert model(signs)["logits"].softmax(1).amax(1).mean() > sure.mean() + 0.1


def with_a_rare_class(shift=0.0):
    """Twenty subjects of the first two classes, and two of the last, whose measurements are moved by `shift`."""
    signs, labels = cohort(60)
    kept = (labels < 2) | (torch.arange(60) < 6)
    return (signs + shift * (labels == 2)[:, None])[kept], labels[kept]


def test_nothing_stored_rests_on_a_class_of_under_five_people_and_the_others_are_still_told_apart():
    model, other = fitted(*with_a_rare_class()), fitted(*with_a_rare_class(shift=5))
    torch.testing.assert_close(model.state_dict(), other.state_dict())
    signs, labels = cohort(90, seed=1)
    chances = model(signs)["logits"].softmax(1)
    assert (chances.argmax(1) == labels)[labels < 2].float().mean() > 0.85
    torch.testing.assert_close(chances[:, 2], torch.full((90,), 1 / 3))


def test_people_are_counted_and_not_their_visits_and_so_for_each_measurement():
    (signs, labels), model = cohort(30), Discriminant(5, 3)
    signs[:18, 4] = NAN
    fit_discriminant(model, signs, labels, torch.where(labels == 2, torch.arange(30) % 2, torch.arange(30) + 2))
    assert model.means.any(1).tolist() == [True, True, False] and model.fitted.tolist() == [True] * 4 + [False]


def as_format_2(signs, labels):
    model = Discriminant(signs.shape[1], 3)
    _fit_gaussians(model, signs, labels, torch.ones(3, dtype=torch.bool))
    later = ("shares", "whole", "partial")
    return {f"anatomy.{key}": value for key, value in model.state_dict().items() if key not in later}


def test_sharing_takes_a_small_class_out_of_older_weights_and_leaves_sound_ones():
    sound = as_format_2(*cohort(60))
    torch.testing.assert_close(without_small_groups(sound), sound, rtol=0, atol=0)
    one, other = (without_small_groups(as_format_2(*with_a_rare_class(shift))) for shift in (0, 5))
    assert one["anatomy.means"].any(1).tolist() == [True, True, False] and not one["anatomy.ranges"][2].any()
    for name in ("centre", "spread", "means", "ranges"):
        torch.testing.assert_close(one[f"anatomy.{name}"], other[f"anatomy.{name}"])
    assert without_small_groups(one) is one
    model, (signs, labels) = Discriminant(5, 3), cohort(90, seed=1)
    model.load_state_dict({key.removeprefix("anatomy."): value for key, value in one.items()})
    assert (model(signs)["logits"].argmax(1) == labels)[labels < 2].float().mean() > 0.85


def test_sharing_takes_out_measurements_that_few_of_a_class_had():
    signs, labels = cohort(30)
    signs = torch.cat([signs, cohort(30, seed=2)[0]], dim=1)
    signs[9:, 6:] = NAN
    assert without_small_groups(as_format_2(signs, labels))["anatomy.fitted"].tolist() == [True] * 6 + [False] * 4
