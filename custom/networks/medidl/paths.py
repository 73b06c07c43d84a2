"""What joins a graph encoder's output to the linear paths that run beside it."""

import torch
from torch import Tensor, nn

from custom.networks.statistics import global_moments

FEWEST = 5  # patients behind anything that is stored, since a trained bundle is shared


class BatchStandardisation(nn.Module):
    """(z − mean) / (std + 1e-4) over the batch; outside training with running values, so subjects are independent."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.zeros(width))

    def forward(self, z: Tensor) -> Tensor:
        mean, variance = self.mean, self.variance
        if self.training:
            mean, variance, _ = global_moments(z)
            rate = torch.where(self.variance.any(), 0.1, 1.0)
            self.mean.lerp_(mean.detach(), rate)
            self.variance.lerp_(variance.detach(), rate)
        return (z - mean) / ((variance + 1e-12).sqrt() + 1e-4)


class PrincipalComponents(nn.Module):
    """(B, `width`) to (B, `count`): how a subject lies along the directions in which the training subjects differ most.

    Those are what a second scan of a person repeats best. A small cohort gets fewer, and zeros for the rest, since as
    many directions as subjects would hold their data.
    """

    weight: Tensor

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(width, count))

    def fit_features(self, features: Tensor, patients: int) -> None:
        """`features` (N, width) are centred."""
        self.weight.zero_()
        if count := min(patients // FEWEST, *self.weight.shape):
            with torch.random.fork_rng([features.device] if features.is_cuda else []):
                torch.manual_seed(0)
                _, sizes, directions = torch.svd_lowrank(features, min(count + 10, *features.shape), niter=3)
            sizes = sizes[:count].clamp(min=1e-2 * float(sizes[0]) + 1e-6)
            self.weight[:, :count] = directions[:, :count] * len(features) ** 0.5 / sizes

    def forward(self, features: Tensor) -> Tensor:
        return features @ self.weight


class Vote(nn.Module):
    """Logits (B, classes) from a weighted mean of the linear path's class scores and the learned classifier's logits.

    The learned logits first get the spread that the scores have among the training subjects. Their weight is `share`;
    with None, training chooses it. How sure the vote may be is fitted on inner folds. In training the classifier
    stands alone.
    """

    share: Tensor
    spread: Tensor
    scale: Tensor
    bias: Tensor

    def __init__(self, classes: int, share: float | None) -> None:
        super().__init__()
        self.standardise, self.chooses = BatchStandardisation(classes), share is None
        self.register_buffer("share", torch.tensor(float(share or 0)), persistent=self.chooses)
        self.register_buffer("spread", torch.ones(classes))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("bias", torch.zeros(classes))

    def matched(self, logits: Tensor) -> Tensor:
        common = logits.float().mean(1, keepdim=True) if logits.shape[1] > 1 else 0  # it says nothing of the class
        return self.spread * self.standardise(logits.float() - common)

    def forward(self, scores: Tensor, logits: Tensor) -> Tensor:
        learned = self.matched(logits)
        return logits if self.training else self.scale * torch.lerp(scores, learned, self.share) + self.bias
