"""From the loader to the network."""

from collections.abc import Sequence
from typing import Any

from monai.data import MetaTensor
from monai.engines import PrepareBatch
from torch import Tensor


class PrepareTargets(PrepareBatch):
    """Gives an engine the batch's `image`, and as its targets a dictionary of those `keys` that the batch has.

    Those of `inputs` that the batch has are the network's further arguments.
    """

    def __init__(self, keys: Sequence[str] = (), inputs: Sequence[str] = ()) -> None:
        self.keys, self.inputs = keys, inputs

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        def move(value: Tensor) -> Tensor:
            # A MetaTensor would make every layer copy its metadata.
            plain = value.as_tensor() if isinstance(value, MetaTensor) else value
            return plain.to(device, non_blocking=non_blocking, **kwargs)

        pair = move(batchdata["image"]), {key: move(batchdata[key]) for key in self.keys if key in batchdata} or None
        others = tuple(move(batchdata[key]) for key in self.inputs if key in batchdata)
        return (*pair, others, {}) if others else pair


class PrepareViews(PrepareTargets):
    """Also tells `MoViDTraining` which views each subject has. Finding that out on a GPU would stall it."""

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        places = batchdata["present"].nonzero().to(device, non_blocking=non_blocking).unbind(dim=1)
        return *super().__call__(batchdata, device, non_blocking, **kwargs), (), {"clips_at": places}
