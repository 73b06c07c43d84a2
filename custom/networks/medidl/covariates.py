"""Covariates as a design matrix, and the classical ways of removing them, which need them at prediction too."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from custom.errors import InputError
from custom.networks.medidl.paths import FEWEST


class CovariateDesign(nn.Module):
    """From values (B, K) to a centred design matrix: a column a number, and a column a level. A gap gives zeros."""

    low: Tensor
    span: Tensor
    mean: Tensor

    def __init__(self, covariates: Sequence[Mapping[str, Any]]) -> None:
        super().__init__()
        self.names = [covariate["name"] for covariate in covariates]
        self.levels = [len(covariate.get("levels", ())) for covariate in covariates]
        self.widths = [max(count, 1) for count in self.levels]
        self.rank = sum(max(count - 1, 1) for count in self.levels)
        self.register_buffer("low", torch.zeros(len(covariates)))
        self.register_buffer("span", torch.ones(len(covariates)))
        self.register_buffer("mean", torch.zeros(sum(self.widths)))

    def without_rare_levels(self, values: Tensor, patients: Tensor) -> Tensor:
        """With gaps for levels that few patients (N,) have: their effect would be those patients' data."""
        values = values.clone()
        for column, count in zip(values.T, self.levels, strict=True):
            for members in [column == level for level in range(count)]:
                if len(patients[members].unique()) < FEWEST:
                    column[members] = torch.nan
        return values

    def fit_values(self, values: Tensor) -> None:
        for k, column in enumerate(values.T):
            if not self.levels[k] and len(known := column[~column.isnan()]):
                self.low[k], self.span[k] = known.min(), float(known.max() - known.min()) or 1.0
        self.mean.copy_(self._columns(values).nanmean(0).nan_to_num())

    def scaled(self, values: Tensor) -> Tensor:
        """Numbers in the training set's [0, 1]; levels' indices and gaps unchanged."""
        return (values - self.low) / self.span

    def _columns(self, values: Tensor) -> Tensor:
        columns = [values[:, :0]]
        for column, count in zip(self.scaled(values).T[..., None], self.levels, strict=True):
            one_hot = (column == torch.arange(count, device=values.device)) + 0 * column  # keeps a gap NaN
            columns.append(one_hot if count else column)
        return torch.cat(columns, dim=1)

    def forward(self, values: Tensor) -> Tensor:
        return (self._columns(values) - self.mean).nan_to_num()


class CovariateOffset(nn.Module):
    """What a design matrix (B, `columns`) alone tells of the outcome, as logits (B, `outputs`) or a number.

    Training adds it to a learned classifier's logits, which then gain nothing by reading the covariates. Prediction
    leaves it out, so it is not saved.
    """

    mean: Tensor
    effects: Tensor

    def __init__(self, columns: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.ones(outputs), persistent=False)
        self.register_buffer("effects", torch.zeros(columns, outputs), persistent=False)

    def fit_features(self, design: Tensor, outcomes: Tensor) -> None:
        self.mean.copy_(outcomes.mean(0))
        self.effects.copy_(torch.linalg.pinv(design.double(), rtol=1e-5).to(outcomes) @ (outcomes - self.mean))

    def forward(self, design: Tensor) -> Tensor:
        shift = design @ self.effects
        return shift if len(self.mean) == 1 else (1 + shift / self.mean).clamp(min=0.02).log()


class Harmoniser(nn.Module):
    """Adjusts features (B, `width`) by each subject's own covariates. A site that training never saw is left alone.

    `regression` subtracts every covariate's linear effect. `combat` (Johnson, Li and Rabinovic, 2007) removes each
    site's shift and scale, shrunk by parametric empirical Bayes, and keeps the other covariates' effects.
    """

    mean: Tensor
    effects: Tensor
    shifts: Tensor
    log_scales: Tensor

    def __init__(self, method: str, width: int, design: CovariateDesign) -> None:
        super().__init__()
        if method not in ("regression", "combat"):
            raise InputError(f"harmonisation is {method!r}, but must be regression, combat or null.")
        self.sites, columns = slice(0, 0), sum(design.widths)
        if method == "combat":
            batches = [k for k, name in enumerate(design.names) if design.levels[k] and name != "sex"]
            if not batches:
                raise InputError("harmonisation is combat, which needs a site. Add that column to --covariates.")
            k = design.names.index("site") if "site" in design.names else batches[0]
            self.sites = slice(sum(design.widths[:k]), sum(design.widths[: k + 1]))
        count = self.sites.stop - self.sites.start
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("effects", torch.zeros(columns, width))
        self.register_buffer("shifts", torch.zeros(count, width))
        self.register_buffer("log_scales", torch.zeros(count, width))

    def _membership(self, design: Tensor) -> Tensor:
        return (design[:, self.sites] > 0).to(self.mean)  # centred one-hot columns are positive at their own level

    def fit_features(self, features: Tensor, design: Tensor) -> None:
        self.mean.copy_(features.mean(0))
        self.effects.copy_(torch.linalg.pinv(design.double(), rtol=1e-5).to(features) @ (features - self.mean))
        if not len(self.shifts):
            return
        spread = (features - self.mean - design @ self.effects).square().mean(0).sqrt().clamp(min=1e-8)
        self.effects[self.sites] = 0
        standard = (features - self.mean - design @ self.effects) / spread
        for site, members in enumerate(self._membership(design).T.bool()):
            if members.sum() > 1:
                shift, variance = _empirical_bayes(standard[members])
                self.shifts[site], self.log_scales[site] = shift * spread, variance.log() / 2

    def forward(self, features: Tensor, design: Tensor) -> Tensor:
        expected = design @ self.effects
        if not len(self.shifts):
            return features - expected
        site, kept = self._membership(design), self.mean + expected
        return (features - kept - site @ self.shifts) / (site @ self.log_scales).exp() + kept


def _empirical_bayes(standard: Tensor) -> tuple[Tensor, Tensor]:
    """One site's shift and variance for each feature of (n, width), under priors shared by all features."""
    n, (variances, means) = len(standard), torch.var_mean(standard, dim=0)
    (tau2, gamma), (s2, m) = torch.var_mean(means), torch.var_mean(variances)
    a, b = 2 + m**2 / (s2 + 1e-12), m + m**3 / (s2 + 1e-12)
    variance = variances.clamp(min=1e-6)
    for _ in range(20):
        shift = (n * tau2 * means + variance * gamma) / (n * tau2 + variance)
        variance = ((b + ((n - 1) * variances + n * (means - shift) ** 2) / 2) / (n / 2 + a - 1)).clamp(min=1e-6)
    return shift, variance
