import torch

from custom.fitting.regression import fit_regression
from custom.networks.cine.regression import SignRegression
from custom.results.why import unlike_training_hearts


def hearts(count):
    """The first measurement is nearly the target, the second follows it loosely, and the others are noise."""
    values, signs = torch.randn(count), torch.randn(count, 30)
    signs[:, :2] = values[:, None] + signs[:, :2] * torch.tensor([0.2, 1.0])
    return 50 + 10 * signs, values


def fitted():
    torch.manual_seed(0)
    model = SignRegression(30)
    fit_regression(model, *hearts(80), torch.arange(80))
    return model


def test_the_telling_measurement_decides_and_without_it_the_interval_widens():
    model, (signs, values) = fitted(), hearts(500)
    whole = model(signs)
    partial = model(signs.index_fill(1, torch.tensor([0]), torch.nan))
    errors = [(found["logits"][:, 0] - values).std() for found in (whole, partial)]
    assert errors[0] < 0.27 and whole["evidence"].abs().mean(0).argmax() == 0
    assert torch.allclose(whole["widening"], torch.ones(()), atol=0.01)
    assert 0.7 < partial["widening"].mean() * errors[0] / errors[1] < 1.4


def test_measurements_that_say_nothing_leave_it_to_the_images():
    torch.manual_seed(0)
    model, signs = SignRegression(30), torch.randn(80, 30)
    assert fit_regression(model, signs, torch.randn(80), torch.arange(80)) is None
    found = model(signs)
    assert not found["used"].any() and not found["logits"].any() and (found["widening"] == 1).all()


def test_a_heart_far_outside_the_training_range_is_declined():
    model, signs = fitted(), hearts(1)[0]

    def reason(signs):
        outputs = {f"anatomy_{key}": value[0] for key, value in model(signs).items()}
        return unlike_training_hearts({"pred": outputs | {"anatomy_ranges": model.ranges}, "unmeasured": ""}, {})

    assert reason(signs) is None
    assert "unlike the training data" in reason(3 * signs)
    assert "nothing that the model needs" in reason(signs * torch.nan)
