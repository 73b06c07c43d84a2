import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from custom.losses import CovariateAlignmentLoss, MedIDLLoss
from custom.losses.medidl import covariate_similarity


def test_alignment_by_hand():
    projection = torch.tensor([[2.0, 0], [0, 3]])
    half = torch.tensor([[1, 0.5], [0.5, 1]])
    assert CovariateAlignmentLoss()([projection], [half]) == pytest.approx(2 * 0.25 / 4)
    assert CovariateAlignmentLoss()([projection] * 2, [half, torch.eye(2)]) == pytest.approx(0.125 / 2)


def test_similarities_of_numbers_categories_and_gaps():
    values = torch.tensor([0, 0.25, math.nan])
    assert covariate_similarity(values, False)[0, :2].tolist() == [1, 0.75]
    assert covariate_similarity(values * 12, True)[0, :2].tolist() == [1, 0]
    assert covariate_similarity(values, True)[2].isnan().all()


@given(st.integers(2, 9), st.integers(0, 99), st.booleans())
def test_a_subject_with_a_gap_counts_as_absent(size, seed, categorical):
    generator = torch.Generator().manual_seed(seed)
    projection = torch.randn(size, 4, generator=generator, requires_grad=True)
    values = torch.randint(3, (size,), generator=generator) / (1 if categorical else 2)
    values[0] = math.nan
    unknown = torch.full((size, size), math.nan)
    loss = CovariateAlignmentLoss()([projection] * 2, [covariate_similarity(values, categorical), unknown])
    without = CovariateAlignmentLoss()([projection[1:]], [covariate_similarity(values[1:], categorical)])
    torch.testing.assert_close(loss, without)
    loss.backward()
    assert projection.grad.isfinite().all()
    assert not projection.grad[0].any()


@pytest.mark.parametrize(("reduction", "error"), [("mean", 4), ("sum", 20)])
def test_the_published_weights(reduction, error):
    outputs = {"logits": torch.zeros(2, 2), "projections": torch.eye(2)[:, None], "covariates": torch.zeros(2, 1)}
    loss = MedIDLLoss([{"name": "age"}], reduction=reduction)
    total = loss(outputs | {"residual": torch.full((2, 5), 2.0)}, {"target": torch.tensor([0, 1])})
    assert total == pytest.approx(math.log(2) + 0.5 + 0.6 * error)
