import json
import math
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from custom.errors import InputError
from custom.losses import CrossViewConsistencyLoss, DiseaseContrastiveLoss, MoViDLoss, ViewContrastiveLoss
from custom.losses.movid import KernelAdversaryLoss

CASES = json.loads(Path(__file__).with_name("movid_losses.json").read_text())


def terms(disease, view, labels, present, temperature=0.1, margin=0.2):
    return {
        "disease_alpha_0": DiseaseContrastiveLoss(temperature, 0)(disease, labels, present),
        "disease_alpha_2": DiseaseContrastiveLoss(temperature, 2)(disease, labels, present),
        "view": ViewContrastiveLoss(temperature)(view, present),
        "consistency": CrossViewConsistencyLoss(margin)(disease, view, present),
    }


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_known_answers_also_under_autocast(case, autocast):
    tensors = [torch.tensor(case[key]) for key in ("disease_embedding", "view_embedding", "labels", "present")]
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        found = terms(*tensors, case["temperature"], case["margin"])
    assert {name: value.item() for name, value in found.items()} == pytest.approx(case["expected"], abs=1e-5)


@given(st.integers(1, 6), st.integers(1, 4), st.floats(0, 1), st.integers(0, 999))
def test_absent_views_count_for_nothing_and_gradients_stay_finite(patients, views, share, seed):
    torch.manual_seed(seed)
    labels, present = torch.randint(3, (patients,)), torch.rand(patients, views) < share
    clean = normalize(torch.randn(2, patients, views, 5), dim=3)
    spoiled = torch.where(present[..., None], clean, torch.nan).requires_grad_()
    found = terms(*spoiled, labels, present)
    torch.testing.assert_close(found, terms(*clean, labels, present))
    order = torch.randperm(patients)
    torch.testing.assert_close(found, terms(*clean[:, order], labels[order], present[order]))
    sum(found.values()).backward()
    assert spoiled.grad.isfinite().all()
    assert not spoiled.grad[:, ~present].any()


def test_focal_weight_carries_no_gradient():
    # Two anchors with one weight, (1 - 0.6) ** 2, and a third patient as their negative.
    disease = torch.tensor([[[1.0, 0]], [[0.6, 0.8]], [[0, 1.0]]], requires_grad=True)
    arguments = disease, torch.tensor([0, 0, 1]), torch.ones(3, 1, dtype=torch.bool)
    plain, focal = (torch.autograd.grad(DiseaseContrastiveLoss(0.5, alpha)(*arguments), disease)[0] for alpha in (0, 2))
    torch.testing.assert_close(focal, 0.16 * plain)


def outputs_of_one_patient():
    unit = normalize(torch.ones(1, 3, 4), dim=2)
    logits = torch.tensor([[[2.0, 0], [0, 2], [0, 99]]])
    present = torch.tensor([[True, True, False]])
    return {
        "view_logits": logits,
        "present": present,
        "disease": unit,
        "view": unit,
        "view_guess": torch.zeros(1, 3, 3),
    }


@pytest.mark.parametrize(("each_view", "expected"), [(False, math.log(2)), (True, math.log(1 + math.e**2) - 1)])
def test_classification_and_weighted_sum(each_view, expected):
    loss = MoViDLoss({"consistency": 0.5, "adversary": 2}, margin=0.2, each_view=each_view)
    total = loss(outputs_of_one_patient(), {"target": torch.tensor([0])})
    assert loss.terms["classification"].item() == pytest.approx(expected)
    assert total.item() == pytest.approx(expected + 0.5 * 1.2 + 2 * math.log(3))


def test_the_view_prior_leaves_nothing_to_gain_from_reading_the_view():
    """Class 0 has view 0 four times as often as view 1, and class 1 the reverse. The scans show nothing else."""
    present = torch.eye(2, dtype=torch.bool)[[0, 0, 0, 0, 1, 1, 1, 1, 1, 0]]
    unit, labels = normalize(torch.ones(10, 2, 4), dim=2), torch.arange(10) // 5
    pulls = []
    for view_prior in (False, True):
        loss, by_view = MoViDLoss({}, each_view=True, view_prior=view_prior), torch.zeros(2, 2, requires_grad=True)
        loss.view_shares = torch.tensor([[0.8, 0.2], [0.2, 0.8]])
        outputs = {"view_logits": by_view.expand(10, 2, 2), "present": present, "disease": unit, "view": unit}
        pulls.append(torch.autograd.grad(loss(outputs, {"target": labels}), by_view)[0].abs().max().item())
    assert pulls == pytest.approx([0.15, 0], abs=1e-6)


def test_the_kernel_adversary_of_two_patients_whose_embedding_is_the_view():
    disease, present = torch.tensor([[[1.0], [-1]]] * 2), torch.ones(2, 2, dtype=torch.bool)
    # Each clip has one twin, and two clips of the other view at a distance of 2.
    assert KernelAdversaryLoss()(disease, torch.full((2, 2), 0.5), present).item() == pytest.approx(0.5 - math.exp(-2))


@given(st.integers(0, 999), st.floats(0.02, 1))
def test_the_kernel_adversary_sees_the_view_at_any_scale_but_not_the_class(seed, scale):
    noise = torch.randn(60, 3, 8, generator=torch.Generator().manual_seed(seed))
    present, even, loss = torch.ones(60, 3, dtype=torch.bool), torch.full((60, 3), 1 / 3), KernelAdversaryLoss()
    with_view = noise + 3 * torch.eye(3).repeat(1, 3)[:, :8]
    assert loss(1 + scale * with_view, even, present) > 10 > 1 > loss(1 + scale * noise, even, present).abs()
    # Each class has one view only, so the embedding may well tell them apart.
    own = torch.eye(3)[torch.arange(60) % 3]
    assert loss(with_view, own, own.bool()) == 0
    assert loss(torch.where(own.bool()[..., None], with_view, torch.nan), even, own.bool()) > 3


def test_bad_settings_are_named():
    with pytest.raises(InputError, match="no term 'veiw'"):
        MoViDLoss({"veiw": 1})
    with pytest.raises(InputError, match="temperature"):
        ViewContrastiveLoss(0)
