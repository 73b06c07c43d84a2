"""MoViD: one encoder for all views, a disease and a view embedding, and late fusion."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.networks.cine.discriminant import Discriminant
from custom.networks.devices import in_pieces
from custom.networks.numbers import NumberCalibration, calibration_for

CUE_GAIN = 5.0  # brings the motion of a wall to about the range of the image
_NEVER_EXCLUDED = 0.05  # the probability from which a class stays a candidate for a heart that is measured in part

# The subjects (N,) and views (N,) at which a mask (B, V) is true. Indexing by the mask itself waits for a GPU.
Places = tuple[Tensor, ...]


def reverse_gradient(tensor: Tensor) -> Tensor:
    """The same values, with the gradient's sign changed."""
    return 2 * tensor.detach() - tensor


def spread_over_views(values: Tensor, present: Tensor, places: Places = ()) -> Tensor:
    """Put the present clips' values (N, ...) in their places (B, V, ...), with zeros where a view is absent."""
    return values.new_zeros((*present.shape, *values.shape[1:])).index_put(places or (present,), values)


def mean_over_views(values: Tensor, present: Tensor) -> Tensor:
    """The mean (B, K) over the present views of `values` (B, V, K), which are zero where a view is absent."""
    return values.sum(dim=1) / present.sum(dim=1, keepdim=True).clamp(min=1)


def pose_matrices(count: int, degrees: float) -> Tensor:
    """Turns spread over ±`degrees`, with small shifts: (count, 3, 3) in `affine_grid`'s coordinates of a square."""
    matrices = torch.eye(3).repeat(count, 1, 1)
    for index in range(count if count > 1 else 0):
        turn, heading = math.radians(degrees * ((2 * index + 1) / count - 1)), 2.4 * index  # the golden angle
        matrices[index, 0] = torch.tensor([math.cos(turn), -math.sin(turn), 0.1 * math.cos(heading)])
        matrices[index, 1] = torch.tensor([math.sin(turn), math.cos(turn), 0.1 * math.sin(heading)])
    return matrices


def motion_gate(change: Tensor) -> Tensor:
    """Each pixel's change (N, 1, H, W) to a soft mask of what moves and its surroundings, in [0, 1]."""
    near = functional.avg_pool2d(functional.adaptive_avg_pool2d(change, 32), 3, 1, 1)
    near = functional.avg_pool2d(functional.max_pool2d(near, 5, 1, 2), 5, 1, 2)
    gate = ((2 * near + 1e-6) / (near.amax(dim=(2, 3), keepdim=True) + 1e-6)).clamp(max=1).square()
    return functional.interpolate(gate, change.shape[2:], mode="bilinear")


def warp(clips: Tensor, matrix: Tensor) -> Tensor:
    """Turn and shift clips (N, H, W, T) by one of `pose_matrices`."""
    frames = clips.movedim(3, 1).float()
    with torch.autocast(clips.device.type, enabled=False):
        grid = functional.affine_grid(matrix[None, :2], [1, 1, *frames.shape[2:]], False)
        return functional.grid_sample(frames, grid.expand(frames.shape[0], -1, -1, -1), align_corners=False).movedim(
            1, 3
        )


class _Projector(nn.Module):
    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        hidden = max(width, size)
        self.layers = nn.Sequential(
            nn.Linear(width, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, size)
        )

    def forward(self, features: Tensor) -> Tensor:
        # Batch norm refuses a single clip.
        doubled = self.training and len(features) == 1
        projected = self.layers(features.repeat(2, 1))[:1] if doubled else self.layers(features)
        return functional.normalize(projected.float(), dim=1)


class Agreement(nn.Module):
    """Shrinks the directions of embeddings (N, P) on which one patient's views disagree. `align_views` fits it."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("matrix", torch.eye(size))

    def forward(self, disease: Tensor) -> Tensor:
        if self.training:
            return disease
        with torch.autocast(disease.device.type, enabled=False):
            return functional.normalize(self.centre + (disease - self.centre) @ self.matrix, dim=1)


class MoViDNet(nn.Module):
    """Clips (B, V, H, W, T) in [0, 1], all zero where a view is absent, to class logits (B, classes).

    With `anatomy` it also takes the heart's measurements as `signs` (B, M), NaN where one is absent.

    Args:
        encoder: takes clips (N, C, H, W, T) and gives `.tokens` (N, n, `encoder.width`). C is 2 with `motion_cue`.
        motion_cue: give the encoder each pixel's mean change between frames as a second channel.
        gated: fade out what lies far from any motion, such as the chest wall, before the encoder sees it.
        embedding: the size of the disease and of the view embedding.
        adversary: what a head behind a gradient reversal tries to read: "view" from the disease embedding,
            "disease" from the view embedding, or "both". The loss's "kernel" adversary needs no head.
        classify_from: the "disease" embedding, or the encoder's pooled "features".
        anatomy: a branch whose logits are added to the encoder's, which then count `image_weight` times.
        poses: outside training, features are averaged over this many turns, within ±`degrees`, of each clip.
    """

    turns: Tensor
    crossed: Tensor | None = None  # from `fit_anatomy`; never saved

    def __init__(
        self,
        encoder: Any,
        views: int,
        classes: int,
        motion_cue: bool = True,
        gated: bool = False,
        embedding: int = 128,
        adversary: str = "kernel",
        classify_from: str = "disease",
        anatomy: Discriminant | None = None,
        image_weight: float = 1.0,
        poses: int = 1,
        degrees: float = 0.0,
    ) -> None:
        super().__init__()
        self.views, self.gated, self.poses = views, gated, poses
        self.register_buffer("turns", pose_matrices(poses, degrees), persistent=False)
        self.motion_cue, self.classify_from, self.image_weight = motion_cue, classify_from, image_weight
        self.encoder = encoder
        self.disease_projector = _Projector(encoder.width, embedding)
        self.agreement: Any = Agreement(embedding)
        self.view_projector = _Projector(encoder.width, embedding)
        self.classifier = nn.Linear(encoder.width if classify_from == "features" else embedding, classes)
        self.adversaries = nn.ModuleDict(
            {
                name: nn.Sequential(nn.Linear(embedding, embedding), nn.ReLU(), nn.Linear(embedding, count))
                for name, count in (("view", views), ("disease", classes))
                if adversary in (name, "both")
            }
        )
        self.anatomy = anatomy
        self.calibration = calibration_for(classes, views, fit_input_kind=True)

    def cross_fitted(self) -> Tensor | None:
        """For calibration: each training subject's logits from an anatomy branch fitted without that patient.

        The image branch is left out of them, since it would have to be trained again for every fold.
        """
        return self.crossed

    def present(self, image: Tensor) -> Tensor:
        """Which views (B, V) an input has."""
        return image.abs().amax(dim=(2, 3, 4)) > 0

    def pool(self, clips: Tensor) -> Tensor:
        """Clips (N, H, W, T) to the mean of their tokens (N, E)."""
        change = (clips[..., 1:] - clips[..., :-1]).detach().abs_().mean(dim=3)[:, None]
        gate = motion_gate(change) if self.gated else torch.ones_like(change)
        channels = [clips[:, None] * gate[..., None]]
        if self.motion_cue:
            channels.append((CUE_GAIN * change * gate)[..., None].expand_as(channels[0]))
        return self.encoder(torch.cat(channels, dim=1)).tokens.mean(dim=1)

    def pose_matrices(self, clips: Tensor) -> Tensor:
        matrices, aspect = self.turns.clone(), int(clips.shape[1]) / int(clips.shape[2])
        matrices[:, 0, 1].mul_(aspect)
        matrices[:, 1, 0].div_(aspect)
        return matrices

    def encode(self, clips: Tensor) -> dict[str, Tensor]:
        """Clips (N, H, W, T) to their `features`, `disease` and `view` embeddings, and `view_logits`."""
        if self.training or self.poses == 1:
            features = self.pool(clips)
        else:
            features = torch.stack([self.pool(warp(clips, matrix)) for matrix in self.pose_matrices(clips)]).mean(dim=0)
        disease, view = self.agreement(self.disease_projector(features)), self.view_projector(features)
        # A unit vector is too short for a new linear layer to give confident logits.
        source = features if self.classify_from == "features" else disease * disease.shape[1] ** 0.5
        return {"features": features, "disease": disease, "view": view, "view_logits": self.classifier(source).float()}

    def outputs(self, image: Tensor, signs: Tensor | None = None) -> dict[str, Tensor]:
        """For each view `present`, `disease`, `view` and `view_logits`; and the calibrated `logits`.

        With `signs` also these, the `image_share` (B, classes) of the logits before calibration,
        the classes' `anatomy_ranges` and `anatomy_shares`, and the `Discriminant`'s outputs under `anatomy_`.
        """
        fused = self._fuse(image, signs)
        scores = fused["logits"]
        fused |= self.calibration.outputs(image, scores)
        if isinstance(self.calibration, NumberCalibration):
            return fused | self._in_unit(self.calibration, fused, scores)
        if "floors" in fused and "anatomy_sureness" in fused:  # the floors were fitted to hearts that are better known
            floors = fused["floors"]
            fused["floors"] = floors.where(fused["anatomy_sureness"][:, None] == 1, floors.clamp(max=_NEVER_EXCLUDED))
        return fused

    @staticmethod
    def _in_unit(calibration: NumberCalibration, fused: dict[str, Tensor], scores: Tensor) -> dict[str, Tensor]:
        """For a number: what each view and the anatomy branch predict alone, and an interval that allows for gaps."""
        found = {"view_logits": calibration.warp.decode(fused["view_logits"])}
        if "anatomy_logits" in fused:
            found["anatomy_logits"] = calibration(fused["anatomy_logits"])
            found |= calibration.interval(scores, fused["anatomy_widening"])
        return found

    def _read_views(self, image: Tensor) -> dict[str, Tensor]:
        present = self.present(image)
        encoded = in_pieces(self.encode, image[present])
        out = {key: spread_over_views(encoded[key], present) for key in ("disease", "view", "view_logits")}
        return out | {"present": present, "logits": mean_over_views(out["view_logits"], present)}

    def _fuse(self, image: Tensor, signs: Tensor | None) -> dict[str, Tensor]:
        out = self._read_views(image)
        if self.anatomy is None or signs is None:
            return out
        found = self.anatomy(signs) | {"ranges": self.anatomy.ranges.expand(image.shape[0], -1, -1, -1)}
        found["shares"] = self.anatomy.shares.expand(image.shape[0], -1, -1)
        share = out["logits"] * torch.where(found["used"].any(1), self.image_weight * found["sureness"], 1.0)[:, None]
        out |= {f"anatomy_{key}": value for key, value in found.items()}
        return out | {"signs": signs, "image_share": share, "logits": share + found["logits"]}

    def forward(self, image: Tensor, signs: Tensor | None = None) -> Tensor:
        return self.calibration(self._fuse(image, signs)["logits"])


class MoViDTraining(nn.Module):
    """Wraps a `MoViDNet` for training, so that `forward` returns the embeddings and logits that `MoViDLoss` needs.

    `clips_at`, from `PrepareViews`, lists the batch's present clips. It only saves waiting for a GPU to find them.
    """

    def __init__(self, network: MoViDNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, clips_at: Places = ()) -> dict[str, Tensor]:
        present = self.network.present(image)
        encoded = self.network.encode(image[clips_at or present])
        for name, head in self.network.adversaries.items():
            encoded[f"{name}_guess"] = head(reverse_gradient(encoded["disease" if name == "view" else "view"]))
        return {"present": present} | {
            key: spread_over_views(value, present, clips_at) for key, value in encoded.items()
        }
