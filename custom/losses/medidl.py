"""MedIDL's objective: classification, the alignment of covariates, and reconstruction."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def covariate_similarity(values: Tensor, categorical: bool) -> Tensor:
    """(B, B) from category codes or numbers in [0, 1] (B,); NaN for a pair in which either is NaN."""
    distances = (values[:, None] - values).abs()
    return 1 - (distances.clamp(max=1).ceil() if categorical else distances)


class CovariateAlignmentLoss(nn.Module):
    """The mean over covariates of the mean squared gap between cosine and true similarities, diagonal included.

    Takes K projections (B, P) and K similarities (B, B). A NaN similarity drops that pair from its covariate's mean.
    If `relative`, each gap is divided by the variance of its true similarities. Otherwise a skewed number such as age,
    in which nearly all pairs are alike, counts for little, and its projection goes on showing the site.
    """

    def __init__(self, relative: bool = False) -> None:
        super().__init__()
        self.relative = relative

    def forward(self, projections: Sequence[Tensor], similarities: Sequence[Tensor]) -> Tensor:
        errors, counts = [], []
        for projection, similarity in zip(projections, similarities, strict=True):
            with torch.autocast(projection.device.type, enabled=False):
                unit = functional.normalize(projection.to(torch.promote_types(projection.dtype, torch.float32)), dim=1)
                known = ~similarity.isnan()
                errors.append(((unit @ unit.T - similarity.nan_to_num().to(unit)) * known).square().sum())
                counts.append(known.sum())
                if self.relative:
                    errors[-1] = errors[-1] / (
                        (similarity - similarity.nanmean()).square().nanmean().nan_to_num() + 0.01
                    )
        if not errors:
            return torch.zeros(())
        pairs = torch.stack(counts)
        return (torch.stack(errors) / pairs.clamp(min=1)).sum() / (pairs > 0).sum().clamp(min=1)


class MedIDLLoss(nn.Module):
    """The `supervised` term, which is the target's `loss`, plus the weighted terms of the heads that the network has.

    Args:
        covariates: from `infer_covariates`.
        reduction: `mean` or `sum` of a subject's squared reconstruction errors.
        spread_weight: of the correlations among the channels of a graph encoder's disease embedding. With
            cross-entropy alone they all become one score.
        relative: see `CovariateAlignmentLoss`.
    """

    def __init__(
        self,
        covariates: Sequence[Mapping[str, Any]] = (),
        covariate_weight: float = 1.0,
        reconstruction_weight: float = 0.6,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        spread_weight: float = 0.0,
        relative: bool = False,
        supervised: Callable[..., Tensor] = functional.cross_entropy,
    ) -> None:
        super().__init__()
        self.categorical = ["levels" in covariate for covariate in covariates]
        self.weights = {"supervised": 1.0, "covariate": covariate_weight, "reconstruction": reconstruction_weight}
        self.weights["spread"] = spread_weight
        self.reduction, self.label_smoothing, self.supervised = reduction, label_smoothing, supervised
        self.alignment = CovariateAlignmentLoss(relative)
        self.terms: dict[str, Tensor] = {}

    def forward(self, outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> Tensor:
        """`outputs` are those of `MedIDLOutputs`; `targets` holds the encoded `target` (B,)."""
        logits = outputs["logits"].float()
        terms = {"supervised": self.supervised(logits, targets["target"], label_smoothing=self.label_smoothing)}
        if "projections" in outputs:
            similarities = list(map(covariate_similarity, outputs["covariates"].T, self.categorical))
            terms["covariate"] = self.alignment(outputs["projections"].unbind(1), similarities)
        if "residual" in outputs:
            errors = outputs["residual"].float().square()
            terms["reconstruction"] = errors.mean() if self.reduction == "mean" else errors.sum(1).mean()
        if "spread" in outputs:
            with torch.autocast(logits.device.type, enabled=False):
                standard = outputs["spread"].float()
                terms["spread"] = (standard.T @ standard / len(standard)).triu(1).square().mean() * 2
        self.terms = {name: term.detach() for name, term in terms.items()}
        return torch.stack([self.weights[name] * term for name, term in terms.items()]).sum()
