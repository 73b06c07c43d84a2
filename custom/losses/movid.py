"""MoViD's objective: classification, and four terms that keep disease and view apart.

Embeddings are unit vectors (B, V, P); `present` (B, V) is true where a patient has that view. Every term is a mean,
computed in float32, and is a zero with a gradient path when it has nothing to average.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.errors import InputError

_NEVER = -1e9  # a finite minus infinity, so that an empty row has a finite gradient


def _mean(values: Tensor, counted: Tensor, dim: int | None = None) -> Tensor:
    return torch.where(counted, values, 0).sum(dim) / counted.sum(dim).clamp(min=1)


def _cosines(vectors: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """The dot products (..., N, N) of vectors (..., N, P), and which are between two different present items."""
    with torch.autocast(vectors.device.type, enabled=False):
        vectors = torch.where(present[..., None], vectors.float(), 0)
        other = ~torch.eye(present.shape[-1], dtype=torch.bool, device=present.device)
        return vectors @ vectors.mT, present[..., None] & present[..., None, :] & other


def _positive(name: str, value: float) -> float:
    if not value > 0:
        raise InputError(f"{name} is {value}: set it above 0.")
    return value


class DiseaseContrastiveLoss(nn.Module):
    """Within each view, pulls together the patients with one label. `focal_alpha` > 0 stresses hard anchors."""

    def __init__(self, temperature: float = 0.1, focal_alpha: float = 0.0) -> None:
        super().__init__()
        self.temperature, self.focal_alpha = _positive("temperature", temperature), focal_alpha

    def forward(self, disease: Tensor, labels: Tensor, present: Tensor) -> Tensor:
        cosines, pairs = _cosines(disease.transpose(0, 1), present.T.bool())
        positives = pairs & (labels[:, None] == labels)
        log_shares = (cosines / self.temperature).masked_fill(~pairs, _NEVER).log_softmax(dim=2)
        weights = (1 - _mean(cosines.detach(), positives, dim=2)).clamp(min=0) ** self.focal_alpha
        anchors = positives.any(dim=2)
        return _mean(_mean(-weights * _mean(log_shares, positives, dim=2), anchors, dim=1), anchors.any(dim=1))


class ViewContrastiveLoss(nn.Module):
    """Over all patients, pulls together the clips of one view."""

    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        self.temperature = _positive("temperature", temperature)

    def forward(self, view: Tensor, present: Tensor) -> Tensor:
        cosines, pairs = _cosines(view.flatten(0, 1), present.flatten().bool())
        views = torch.arange(view.shape[1], device=view.device).repeat(view.shape[0])
        positives = pairs & (views[:, None] == views)
        everything, alike = (
            (cosines / self.temperature).masked_fill(~chosen, _NEVER).logsumexp(dim=1) for chosen in (pairs, positives)
        )
        return _mean(everything - alike, positives.any(dim=1))


class CrossViewConsistencyLoss(nn.Module):
    """Across one patient's views, aligns the disease embeddings and holds the view cosines under -`margin`."""

    def __init__(self, margin: float = 0.2) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, disease: Tensor, view: Tensor, present: Tensor) -> Tensor:
        (agreement, pairs), (likeness, _) = _cosines(disease, present.bool()), _cosines(view, present.bool())
        return _mean(1 - agreement + (likeness + self.margin).relu(), pairs)


class KernelAdversaryLoss(nn.Module):
    """How much of the view a kernel probe would read from the disease embedding, beyond what the class tells of it.

    This is the Hilbert–Schmidt independence criterion (Gretton et al., 2005) without its diagonal, so it can fall below
    zero. Unlike a head behind a gradient reversal, it is not fooled when the views' differences are merely small.
    """

    def forward(self, disease: Tensor, expected: Tensor, present: Tensor) -> Tensor:
        """`expected` (B, V) is the chance of each view for a clip of that patient's class."""
        views = present.shape[1]
        clips, counted = disease.float().flatten(0, 1), present.flatten().bool()
        centred = clips - _mean(clips, counted[:, None], dim=0)
        scaled = centred / (_mean(centred.square(), counted[:, None], dim=0) * clips.shape[1] + 1e-6).sqrt()
        products, pairs = _cosines(scaled, counted)
        lengths = products.diagonal()
        kernel = (products - (lengths[:, None] + lengths) / 2).exp()
        surprises = (torch.eye(views, device=present.device) - expected[:, None]).flatten(0, 1)
        return torch.where(pairs, kernel * _cosines(surprises, counted)[0], 0).sum() / counted.sum().clamp(min=1)


def _over_views(loss: Callable, logits: Tensor, targets: Tensor, present: Tensor, smoothing: float = 0.0) -> Tensor:
    """The mean `loss` of logits (B, V, K) against targets that broadcast to (B, V)."""
    losses = loss(logits.float().movedim(2, 1), targets.expand_as(present), reduction="none", label_smoothing=smoothing)
    return _mean(losses, present)


class MoViDLoss(nn.Module):
    """The weighted sum of the terms, from `MoViDTraining`'s outputs. `terms` keeps the last value of each.

    The adversary is the network's heads, or without any a `KernelAdversaryLoss`.

    Args:
        weights: by term: disease, view, consistency, adversary. A term that is left out has no weight.
        each_view: every view has to name the class alone. Otherwise their mean logits do, as published.
        view_prior: add to the logits what the presence of a view says of the class among the training subjects. The
            embedding then gains nothing by learning that, and predictions go without it (Menon et al., ICLR 2021).
        supervised: the target's `loss`.
    """

    NAMES: tuple[str, ...] = ("disease", "view", "consistency", "adversary")

    def __init__(
        self,
        weights: Mapping[str, float],
        temperature: float = 0.1,
        focal_alpha: float = 0.0,
        margin: float = 0.2,
        label_smoothing: float = 0.0,
        each_view: bool = False,
        view_prior: bool = False,
        supervised: Callable[..., Tensor] = functional.cross_entropy,
    ) -> None:
        super().__init__()
        if unknown := set(weights) - set(self.NAMES):
            raise InputError(f"The loss has no term {min(unknown)!r}: its terms are {', '.join(self.NAMES)}.")
        self.weights = {**dict.fromkeys(self.NAMES, 0.0), **weights, "classification": 1.0}
        self.label_smoothing, self.each_view, self.view_prior = label_smoothing, each_view, view_prior
        self.disease = DiseaseContrastiveLoss(temperature, focal_alpha)
        self.view = ViewContrastiveLoss(temperature)
        self.consistency = CrossViewConsistencyLoss(margin)
        self.kernel, self.supervised = KernelAdversaryLoss(), supervised
        # (classes, V): the share of each class's training subjects that has each view. `count_views` sets it.
        self.view_shares: Tensor | None = None
        self.terms: dict[str, Tensor] = {}

    def forward(self, outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> Tensor:
        labels, present, disease = targets["target"], outputs["present"], outputs["disease"]
        logits, voters = outputs["view_logits"].float(), present
        shares = torch.ones_like(logits[0].T) if self.view_shares is None else self.view_shares
        # For the terms that need classes, a number counts as one class, or is rounded to bands.
        number = labels.is_floating_point()
        if self.view_prior and not number:
            logits = logits + shares.T.log()
        if not self.each_view:
            logits, voters = _mean(logits, present[..., None], dim=1)[:, None], present.any(dim=1, keepdim=True)
        guesses = {
            "view_guess": (functional.cross_entropy, torch.arange(present.shape[1], device=present.device)),
            "disease_guess": (self.supervised, labels[:, None]),
        }
        heads = [_over_views(f, outputs[key], truth, present) for key, (f, truth) in guesses.items() if key in outputs]
        expected = functional.normalize(shares, p=1)[0 * labels.long() if number else labels]
        terms = {
            "classification": _over_views(self.supervised, logits, labels[:, None], voters, self.label_smoothing),
            "disease": self.disease(disease, labels.round() if number else labels, present),
            "view": self.view(outputs["view"], present),
            "consistency": self.consistency(disease, outputs["view"], present),
            "adversary": torch.stack(heads).sum() if heads else self.kernel(disease, expected, present),
        }
        self.terms = {name: term.detach() for name, term in terms.items()}
        # Terms without weight stay in the sum, since DDP wants a gradient for every parameter.
        return torch.stack([self.weights[name] * term for name, term in terms.items()]).sum()
