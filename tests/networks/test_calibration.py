import pytest
import torch

from custom.fitting.calibration import fit_familiarity
from custom.networks import Calibration
from custom.networks.calibration import Familiarity


def scans(count):
    """Two views of a bright square in the upper half, of varying brightness."""
    images = 0.05 * torch.rand(count, 2, 16, 16, 3)
    images[:, :, 2:8, 4:12] += 0.6 + 0.2 * torch.rand(count, 2, 1, 1, 1)
    return images


@pytest.fixture(scope="module")
def familiarity():
    torch.manual_seed(0)
    fitted = Familiarity(2)
    fit_familiarity(fitted, [scans(40)])
    return fitted


def test_new_scans_of_the_same_kind_are_familiar_also_with_a_view_absent(familiarity):
    new = scans(30)
    new[::2, 1] = 0
    assert (familiarity.distance(new) < 1).all()


@pytest.mark.parametrize("spoil", [torch.rand_like, torch.zeros_like, lambda x: 1 - x, lambda x: x.flip(2)])
def test_noise_blank_inverted_and_flipped_scans_are_not(familiarity, spoil):
    assert (familiarity.distance(spoil(scans(5))) > 1).all()


def test_calibration_acts_only_outside_training_and_survives_scripting():
    calibration, logits = Calibration(2), torch.tensor([[1.0, 3.0]])
    assert torch.equal(calibration.eval()(logits), logits)
    calibration.scale.fill_(0.5)
    calibration.bias[1] = -1
    assert torch.equal(calibration.train()(logits), logits)
    assert torch.jit.script(calibration.eval())(logits).tolist() == [[0.5, 0.5]]


def test_humility_bounds_the_probabilities_and_weights_saved_without_it_load():
    calibration, logits = Calibration(2).eval(), torch.tensor([[0.0, 30.0]])
    calibration.humility.fill_(2 / 53)
    assert calibration(logits).softmax(1)[0, 0] == pytest.approx(1 / 53, rel=1e-4)
    older = {key: value for key, value in calibration.state_dict().items() if key not in ("floors", "humility")}
    calibration.load_state_dict(older | {"record": torch.ones(6)})
    assert torch.equal(calibration(logits), logits)


def test_only_a_scan_that_is_laid_out_otherwise_is_foreign(familiarity):
    new = scans(1)
    distance, foreign = familiarity.judge(torch.cat([new, 3 * new, 1 - new, new.flip(2), torch.rand_like(new)]))
    assert (distance[1:] > 1).all() and foreign.tolist() == [False, False, True, True, True]


def test_it_knows_whether_it_was_fitted_to_stills(familiarity):
    stills = Familiarity(2)
    assert not stills.of_stills() and not familiarity.of_stills()
    fit_familiarity(stills, [scans(8)[..., [0, 0, 0]]])
    assert stills.of_stills()
