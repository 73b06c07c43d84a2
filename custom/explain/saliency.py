"""Which parts of an input speak for a class, and whether the prediction really rests on them."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

Classifier = Callable[[Tensor], Tensor]  # (B, 1, ...) to logits (B, classes)
SHARES = (0.0, 0.05, 0.1, 0.2, 0.4)
RANDOM_DRAWS = 5
_CELLS = {2: 8, 3: 6}  # along each axis of an image


def _log_odds(logits: Tensor, target: int) -> Tensor:
    return logits[:, target] - torch.cat([logits[:, :target], logits[:, target + 1 :]], dim=1).logsumexp(1)


def saliency(classify: Classifier, image: Tensor, target: int, reference: Tensor | None = None) -> Tensor:
    """The gradient of the `target` class's log-odds for one input (1, ...), in its shape.

    With a `reference`, the gradient times the input's difference from it: each value's signed share of the
    evidence, whatever its unit. Without, the gradient's size.
    """
    with torch.enable_grad():
        image = image.detach().clone().requires_grad_()
        gradient = torch.autograd.grad(_log_odds(classify(image[None]), target)[0], image)[0]
    return gradient.abs() if reference is None else gradient * (image.detach() - reference)


@torch.no_grad()
def occlusion(classify: Classifier, image: Tensor, target: int, reference: Tensor) -> Tensor:
    """(1, rows, columns): how far the `target` class's log-odds fall when a pixel's surroundings are the `reference`'s.

    The windows overlap. Each is a quarter of the picture across.
    """
    down, across = (torch.arange(length, device=image.device) * _CELLS[2] // length for length in image.shape[1:])
    before, falls = _log_odds(classify(image[None]), target), torch.zeros_like(image)
    for top in range(_CELLS[2] - 1):
        masks = torch.stack(
            [((down - top) // 2 == 0)[:, None] & ((across - left) // 2 == 0) for left in range(_CELLS[2] - 1)]
        )[:, None]
        fall = before - _log_odds(classify(torch.where(masks, reference, image)), target)
        falls += (fall.view(-1, 1, 1, 1) * masks).sum(0)
    return falls


@torch.no_grad()
def substitution(classify: Classifier, image: Tensor, target: int, reference: Tensor) -> Tensor:
    """(1, M): how far the `target` class's log-odds fall when one of a table's measures is the `reference`'s."""
    masks = torch.eye(image.shape[1], dtype=torch.bool, device=image.device)[:, None]
    odds = _log_odds(classify(torch.cat([image[None], torch.where(masks, reference, image)])), target)
    return (odds[0] - odds[1:])[None]


class GraphRegions:
    """A graph's (1, N, N + F) regions are its nodes, each with its edges and features."""

    def __init__(self, image: Tensor) -> None:
        self.count, self.features = image.shape[1], image.shape[2] - image.shape[1]

    def scores(self, values: Tensor) -> Tensor:
        """(N,): an edge's two entries are shared between its ends."""
        edges, nodes = values[0, :, : self.count], values[0, :, self.count :]
        return (edges.sum(0) + edges.sum(1)) / 2 + nodes.sum(1)

    def mask(self, chosen: Tensor) -> Tensor:
        return torch.cat([chosen[:, None] | chosen, chosen[:, None].expand(-1, self.features)], dim=1)[None]


class MeasureRegions:
    """Each of a table's measures (1, M) is a region."""

    def __init__(self, image: Tensor) -> None:
        self.count = image.shape[1]

    def scores(self, values: Tensor) -> Tensor:
        return values[0]

    def mask(self, chosen: Tensor) -> Tensor:
        return chosen[None]


class ImageRegions:
    """An image's (1, *spatial) regions are the cells of a coarse grid, leaving out those that are empty."""

    def __init__(self, image: Tensor) -> None:
        cells, index = _CELLS[image.ndim - 1], torch.zeros((), dtype=torch.long)
        for length in image.shape[1:]:
            index = index[..., None] * cells + torch.arange(length) * cells // length
        self.index = index[None].to(image.device)
        self.used, self.total = self.index[image != 0].unique(), cells ** (image.ndim - 1)
        self.count = len(self.used)

    def scores(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.total).index_add(0, self.index.flatten(), values.flatten())[self.used]

    def mask(self, chosen: Tensor) -> Tensor:
        return torch.isin(self.index, self.used[chosen])


@torch.no_grad()
def counterfactual(
    classify: Classifier,
    image: Tensor,
    target: int,
    reference: Tensor,
    regions: GraphRegions | MeasureRegions | ImageRegions,
    scores: Tensor,
    seed: int = 0,
) -> np.ndarray:
    """(2, len(SHARES)): the `target` class's probability as growing shares of the regions become the `reference`'s.

    The first row takes them by falling `scores`; the second at random, averaged over `RANDOM_DRAWS` draws.
    """
    rng = np.random.default_rng(seed)
    ranks = [scores.argsort(descending=True).argsort()]
    ranks += [torch.as_tensor(rng.permutation(regions.count), device=image.device) for _ in range(RANDOM_DRAWS)]
    curves = []
    for share in SHARES:
        masks = [regions.mask(rank < math.ceil(share * regions.count)) for rank in (ranks if share else ranks[:1])]
        probabilities = classify(torch.where(torch.stack(masks), reference, image)).double().softmax(1)[:, target]
        curves.append([float(probabilities[0]), float(probabilities[-RANDOM_DRAWS:].mean())])
    return np.array(curves).T


def is_faithful(salient: np.ndarray, random: np.ndarray) -> bool:
    """Whether hiding the salient regions lowers the probability, and by more than hiding random ones does."""
    return bool(salient[1:].mean() < min(salient[0], random[1:].mean()))


def heat_map(values: Tensor) -> np.ndarray:
    """An image's saliency (1, *spatial), smoothed: from 0 to 1 where it speaks for the class, else 0."""
    heat = np.maximum(ndimage.gaussian_filter(values[0].cpu().numpy(), max(values.shape) / 40), 0)
    return heat / (heat.max() or 1)
