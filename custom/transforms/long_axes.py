"""Training patches for the long-axis network: drawn hearts, and users' outlined frames turned upright like them."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from torch import Tensor
from torch.nn import functional

from custom.data.outlines import LONG_AXIS
from custom.data.synthetic.long_axes import draw_long_axis
from custom.errors import InputError
from custom.heart.long_axes.landmarks import heart_pose
from custom.heart.outlining.upright import BOX, PIXEL_MM, scale_box
from custom.heart.structures import STRUCTURES
from custom.transforms.patches import smooth_field

_DRAWN_VIEWS = {"2ch": 0.3, "3ch": 0.25, "4ch": 0.39, "sax": 0.06}
_LABELS = range(len(STRUCTURES) + 1)


class RandLongAxisPatchd(Randomizable, Transform):
    """For a subject's long axes, add `image` (1, X, Y, 1) and its soft one-hot `target` (6, X, Y, 1).

    `outlined` (6,) says which labels the mask could have: one that a user never drew may lie in its background.
    Subjects that `by_network` has not marked are left to the next transform.

    Args:
        drawn_share: this share of the patches are drawn hearts, so that the network keeps what users' masks lack.
    """

    def __init__(self, drawn_share: float = 0.5) -> None:
        if not (isinstance(drawn_share, int | float) and 0 <= drawn_share <= 1):
            raise InputError(f"drawn_share is {drawn_share!r}. Set it from 0 to 1.")
        self.drawn_share = drawn_share

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if not data.get(LONG_AXIS):
            return dict(data)
        if self.R.rand() < self.drawn_share:
            patch, outlined = self._drawn(), torch.ones(len(_LABELS), dtype=torch.bool)
        else:
            frame = data["_outlined"][self.R.randint(len(data["_outlined"]))]
            patch, outlined = self._upright(frame), torch.tensor([(frame["mask"] == label).any() for label in _LABELS])
        target = torch.cat([(1 - patch[1:].sum(0, keepdim=True)).clamp(min=0), patch[1:]])
        return {**data, "image": scale_box(patch[:1])[..., None], "target": target[..., None], "outlined": outlined}

    def _drawn(self) -> Tensor:
        """The picture and each structure's share of a pixel: (6, X, Y)."""
        random, fine = np.random.default_rng(self.R.randint(2**31)), round(PIXEL_MM)
        view = random.choice(list(_DRAWN_VIEWS), p=list(_DRAWN_VIEWS.values()))
        picture, labels = draw_long_axis(view, (BOX[0] * fine, BOX[1] * fine), random)
        planes = np.stack([picture, *(labels == label for label in _LABELS[1:])])
        return functional.avg_pool2d(torch.from_numpy(planes), fine)

    def _upright(self, frame: Mapping[str, Any]) -> Tensor:
        """The same from a user's frame, which is mirrored, warped, and a little turned and moved; at times a lot."""
        index = self.R.choice(np.flatnonzero(frame["mask"].flatten(1).any(1)))
        mask, spacing = frame["mask"][index], frame["spacing"]
        centre, axis = heart_pose(mask.numpy(), spacing) or (complex(*frame["centre"]), 1j)
        astray = self.R.rand() < 0.12
        turn = self.R.uniform(-np.pi, np.pi) if astray else self.R.normal(0, 0.17)
        step = PIXEL_MM * self.R.uniform(0.85, 1.15) * np.exp(1j * turn) * axis / 1j
        across, along = (
            np.indices(BOX) - (np.array(BOX)[:, None, None] - 1) / 2 + smooth_field(self.R, 2, 5, BOX).numpy()
        )
        centre += complex(*self.R.normal(0, 22 if astray else 7, 2))
        places = centre + step * (self.R.choice([-1, 1]) * across + 1j * along)
        pixels = np.stack([places.imag / spacing[1], places.real / spacing[0]], axis=-1)
        grid = torch.from_numpy((2 * pixels + 1) / mask.shape[::-1] - 1).float()
        planes = torch.stack([frame["image"][index].float(), *(mask == label for label in _LABELS[1:])])
        return functional.grid_sample(planes[None], grid[None], align_corners=False)[0]
