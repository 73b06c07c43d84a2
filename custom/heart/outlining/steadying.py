"""Making the frames of a cine agree on what is heart, while each keeps its own edges."""

import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from torch.nn import functional

from custom.heart.cycle import closes
from custom.heart.structures import LV

FEWEST_FRAMES = 10  # with fewer, neighbours in time are too unlike
TRAVEL_MM = 32.0  # an edge that kept its top speed for a whole beat would go about this far
LARGEST_STEP = 0.3  # of the LV's largest volume; frames further apart than this are no neighbours
LONGEST_GAP = 0.2  # of a beat; a slice that truly leaves the LV stays out for much of systole
ROUNDS = 6


def steady(probabilities: Tensor, pixel_mm: float) -> Tensor:
    """Probabilities (T, 4, X, Y, Z) after each frame has heard its two neighbours, the last and the first included.

    A neighbour votes for the value nearest to the frame's value that it has within an edge's reach of that pixel. So a
    wall that moves stays where it is, and only what appears or vanishes at a stroke is outvoted. An LV that a slice
    loses for a moment, as its outflow tract opens, is first filled in from the frames before and after.
    """
    if len(probabilities) < FEWEST_FRAMES:
        return probabilities
    reach = max(round(TRAVEL_MM / len(probabilities) / pixel_mm), 1)
    volumes = probabilities[:, 3].sum((1, 2, 3), dtype=torch.float32)
    # A blank frame, or the two ends of a cine that covers half a beat.
    linked = {side: (volumes - volumes.roll(side)).abs() < LARGEST_STEP * volumes.max() for side in (-1, 1)}
    return torch.stack([_one_slice(planes.float(), reach, linked) for planes in probabilities.unbind(4)], dim=4)


def steady_long_axis(probabilities: Tensor) -> Tensor:
    """Probabilities (T, 6, X, Y, 1), each frame blended with its neighbours over about a thirtieth of the beat.

    Nothing vanishes at a stroke from a long axis, but where no leaflet shows, the valves' lines tremble.
    """
    frames = len(probabilities)
    if frames < FEWEST_FRAMES:
        return probabilities
    mode = "wrap" if closes(probabilities[:, LV].float().sum((1, 2, 3)).numpy()) else "nearest"
    return torch.from_numpy(gaussian_filter1d(probabilities.float().numpy(), frames / 30, axis=0, mode=mode))


def _one_slice(probabilities: Tensor, reach: int, linked: dict[int, Tensor]) -> Tensor:
    _, rv, wall, lv = probabilities.unbind(1)
    regions = torch.stack([rv, wall + lv, lv], dim=1)  # solid ones: a thin wall moves by its own width
    regions[:, 1:] = _bridge(regions[:, 1:], reach, linked)
    for _ in range(ROUNDS):
        low, high = -_nearby_most(-regions, reach), _nearby_most(regions, reach)
        votes = [
            regions.clamp(low.roll(side, 0), high.roll(side, 0)).where(heard[:, None, None, None], regions)
            for side, heard in linked.items()
        ]
        regions = (regions + votes[0] + votes[1]) / 3
    rv, left, lv = regions.unbind(1)
    classes = torch.stack([1 - rv - left, rv, left - lv, lv], dim=1).clamp(min=0)
    return classes / classes.sum(1, keepdim=True)


def _bridge(regions: Tensor, reach: int, linked: dict[int, Tensor]) -> Tensor:
    """Add to (T, C, X, Y) what lies on both sides of a short gap, less what an edge could have left since."""
    sides = []
    for side, heard in linked.items():
        carried = [regions]  # from up to 0, 1, 2 ... frames away
        for _ in range(int(LONGEST_GAP * len(regions))):
            shrunk = -_nearby_most(-carried[-1], reach)
            carried.append(regions.maximum(shrunk.roll(side, 0) * heard[:, None, None, None]))
        sides.append(torch.stack(carried[1:]))
    return sides[0].minimum(sides[1].flip(0)).amax(0)


def _nearby_most(maps: Tensor, reach: int) -> Tensor:
    """The largest value of (..., X, Y) within `reach` steps along the axes."""
    for _ in range(reach):
        padded = functional.pad(maps, (1, 1, 1, 1), value=-1.0)
        across = torch.maximum(padded[..., 1:-1, :-2], padded[..., 1:-1, 2:])
        maps = torch.maximum(padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]).maximum(across).maximum(maps)
    return maps
