"""Whether a scan was prepared as the training scans were, judged in what MedIDL reads of it.

A profile reduces a scan to a few measures. A scan is unfamiliar if they lie, taken together, further out than those of
nearly all the training patients.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.medidl.paths import FEWEST, PrincipalComponents

_FLOOR = 0.02  # a measure that happens to be constant must not make every small change strange
_FOLDS, _COMPONENTS = 8, 24
_TAIL = 0.02  # the limit is the mean distance of this share of the training patients, the furthest ones
_MISPLACED = 4  # standard deviations
_FALSE_ALARMS = 0.001  # if the measures were normal, which decides the limit in a small cohort


def _centred(values: Tensor, present: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    mean = (values * present).sum(dim, keepdim=True) / present.sum(dim, keepdim=True).clamp(min=1)
    return (values - mean) * present


class GraphProfile(nn.Module):
    """From graphs (B, 1, N, N + F) to measures (B, K). Regions without any edge are left out.

    Args:
        correlations: whether the edges are. Their regions are then known by the training mean's partial correlations,
            which tell neighbours apart far better.
    """

    pattern: Tensor
    nodes: Tensor
    apart: Tensor

    def __init__(self, shape: Sequence[int], correlations: bool) -> None:
        super().__init__()
        regions, features = shape[1], shape[2] - shape[1]
        self.regions, self.correlations = regions, correlations
        self.register_buffer("pattern", torch.zeros(regions, regions))
        self.register_buffer("nodes", torch.zeros(regions, features))
        self.register_buffer("apart", 1 - torch.eye(regions), persistent=False)
        self.reasons = [
            *["its edges lie otherwise, as with another atlas or another order of the regions"] * 2,
            "its mean edge differs, as when the global signal is regressed out of one and not the other",
            *["its edges have other values, as after another threshold, filter or measure of connectivity"] * 4,
            *["its regions' features differ, as when series are standardised or filtered"] * 2 * bool(features),
        ]
        self.usual_side = [1, 1, 0, 0, 0, 0, 0, 1, 0][: len(self.reasons)]

    def fit_reference(self, graphs: Tensor) -> None:
        edges, nodes = graphs[:, 0].mean(0).tensor_split([self.regions], dim=1)
        partial = -torch.linalg.pinv(0.8 * edges * self.apart + 1 - self.apart) if self.correlations else edges
        self.pattern.copy_(partial * self.apart)
        self.nodes.copy_(nodes)

    def forward(self, graphs: Tensor) -> Tensor:
        edges, nodes = graphs[:, 0, :, : self.regions], graphs[:, 0, :, self.regions :]
        regions = (edges != 0).any(2, keepdim=True).to(edges)
        pairs = regions * regions.mT * self.apart

        def mean(values: Tensor) -> Tensor:
            return (values * pairs).sum((1, 2)) / pairs.sum((1, 2)).clamp(min=1)

        rows, usual = (_centred(_centred(values, pairs, 1), pairs, 2) for values in (edges, self.pattern))
        likeness = functional.cosine_similarity(rows, usual, dim=2)
        typical = likeness.sum(1) / regions.sum((1, 2)).clamp(min=1)
        worst = torch.where(regions[..., 0] > 0, likeness, typical[:, None]).sort(1).values[:, self.regions // 14]
        deviations = _centred(edges, pairs, (1, 2))
        spread = mean(deviations.square()).sqrt() + 1e-12
        measures = [typical, worst, torch.asinh(20 * mean(edges) / spread), spread.log()]
        measures.append(torch.asinh(mean((deviations / spread[:, None, None]) ** 3)))
        measures += [(mean(kind.to(edges)) + 0.01).log() for kind in (edges < 0, edges == 0)]
        if self.nodes.shape[1]:
            features, usual = (_centred(values, regions, 1) for values in (nodes, self.nodes))
            measures.append(functional.cosine_similarity(features, usual, dim=1).mean(1))
            measures.append((features.norm(dim=1) + 1e-12).log().mean(1) - regions.sum((1, 2)).clamp(min=1).log() / 2)
        return torch.stack(measures, dim=1)


class PictureProfile(nn.Module):
    """From a fixed encoder's features (B, `width`) of pictures or volumes to measures (B, K).

    For each block of features, the measure is how far it lies from the training mean, once the ways in which the
    training patients differ most are taken out. A last measure is the whole distance.
    """

    mean: Tensor
    gain: Tensor

    def __init__(self, blocks: Sequence[int]) -> None:
        super().__init__()
        self.blocks, self.components = list(blocks), PrincipalComponents(sum(blocks), _COMPONENTS)
        self.register_buffer("mean", torch.zeros(sum(blocks)))
        self.register_buffer("gain", torch.zeros(sum(blocks)))
        self.reasons = ["it shows another part or another view, or was processed otherwise"] * (len(blocks) + 1)
        self.usual_side = [-1] * len(self.reasons)

    def fit_reference(self, features: Tensor) -> None:
        spread, mean = torch.std_mean(features, dim=0)
        self.mean.copy_(mean)
        for gain, block in zip(self.gain.split(self.blocks), spread.split(self.blocks), strict=True):
            gain.copy_(1 / (block + 0.1 * block.mean() + 1e-9) / len(block) ** 0.5)
        self.components.fit_features((features - mean) * self.gain, len(features))

    def forward(self, features: Tensor) -> Tensor:
        standard, directions = (features - self.mean) * self.gain, functional.normalize(self.components.weight, dim=0)
        parts = [*(standard - standard @ directions @ directions.T).split(self.blocks, dim=1), standard]
        return (torch.stack([part.norm(dim=1) for part in parts], dim=1) + 1e-3).log()


class Familiarity(nn.Module):
    """Gives a `profile`'s distance (B,) from the training patients', above 1 if unfamiliar, and its z-scores (B, K).

    Both are 0 if the patients were too few to tell. A profile has `reasons`, which say what it means if a measure lies
    far out, and each measure's `usual_side`: 1 or -1 if a value on that side only makes a scan more typical.
    """

    usual_side: Tensor
    centre: Tensor
    spread: Tensor
    whitening: Tensor

    def __init__(self, profile: GraphProfile | PictureProfile) -> None:
        super().__init__()
        self.profile, self.of_graphs, count = profile, isinstance(profile, GraphProfile), len(profile.reasons)
        self.register_buffer("usual_side", torch.tensor(profile.usual_side).float(), persistent=False)
        self.register_buffer("centre", torch.zeros(count))
        self.register_buffer("spread", torch.ones(count))
        self.register_buffer("whitening", torch.zeros(count, count))

    def fit(self, values: Tensor) -> None:
        """Fit on what the profile takes, for one scan of each patient."""
        from scipy import stats

        count, size = len(values), len(self.centre)
        for buffer in (self.whitening, *self.profile.state_dict().values()):
            buffer.zero_()
        if count < size + FEWEST:
            return
        # Each patient is measured against a reference made without them, as a new one will be.
        folds, parts = torch.arange(count, device=values.device) % _FOLDS, []
        for fold in folds.unique():
            self.profile.fit_reference(values[folds != fold])
            parts += [self.profile(batch) for batch in values[folds == fold].split(16)]
        self.profile.fit_reference(values)
        measures = torch.cat(parts).double()
        covariance = measures.T.cov() + _FLOOR**2 * torch.eye(size).to(measures)
        whitening = torch.linalg.inv(torch.linalg.cholesky(covariance)).T
        distances = ((measures - measures.mean(0)) @ whitening).norm(dim=1)
        furthest = distances.topk(max(round(_TAIL * count), FEWEST)).values.mean()
        furthest *= max(FEWEST / (_TAIL * count), 1) ** 0.15  # in a small cohort, five patients are a larger share
        hotelling = size * (count**2 - 1) / (count * (count - size)) * stats.f.isf(_FALSE_ALARMS, size, count - size)
        self.centre.copy_(measures.mean(0))
        self.spread.copy_(covariance.diag().sqrt())
        self.whitening.copy_(whitening / max(float(furthest), hotelling**0.5))

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        deviations = (self.profile(values) - self.centre) * self.whitening.any()
        # A training scan is part of the reference, and so more typical than any new one.
        deviations = deviations - self.usual_side * (self.usual_side * deviations - 1.5 * self.spread).clamp(min=0)
        distance, scores = (deviations @ self.whitening).norm(dim=1), deviations / self.spread
        # A graph of few regions shows their order in one measure only, which all the others would drown.
        return distance.maximum(-scores[:, 0] / _MISPLACED) if self.of_graphs else distance, scores
