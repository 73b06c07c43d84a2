"""MoViD: one encoder for all views, a disease and a view embedding, and late fusion."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from custom.errors import InputError
from custom.networks.calibration import Calibration
from custom.networks.cine.anatomy import Anatomy
from custom.networks.devices import in_pieces

CUE_GAIN = 5.0  # brings the motion of a wall to about the range of the image

# The subjects (N,) and views (N,) at which a mask (B, V) is true. Indexing by the mask itself waits for a GPU.
Places = tuple[Tensor, ...]


def reverse_gradient(tensor: Tensor) -> Tensor:
    """The same values, with the gradient's sign changed."""
    return 2 * tensor.detach() - tensor


def spread_over_views(values: Tensor, present: Tensor, places: Places = ()) -> Tensor:
    """Values (N, ...) of the present clips to (B, V, ...), zero where a view is absent."""
    return values.new_zeros((*present.shape, *values.shape[1:])).index_put(places or (present,), values)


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
    """Clips (N, H, W, T) in the pose of one of `pose_matrices`."""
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


class ViewAlignment(nn.Module):
    """An affine correction of each view's disease embedding (B, V, P), fitted by `align_views`; none until then."""

    weight: Tensor
    bias: Tensor

    def __init__(self, views: int, size: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(views, size, size))
        self.register_buffer("bias", torch.zeros(views, size))

    def forward(self, disease: Tensor) -> Tensor:
        with torch.autocast(disease.device.type, enabled=False):
            correction = torch.einsum("bvp,vqp->bvq", disease, self.weight) + self.bias
        return functional.normalize(disease + correction, dim=2)


class MoViD(nn.Module):
    """Clips (B, V, H, W, T) in [0, 1], all zero where a view is absent, to class logits (B, classes).

    Args:
        encoder: takes clips (N, C, H, W, T) and gives `.tokens` (N, n, `encoder.width`). C is 2 with `motion_cue`.
        motion_cue: give the encoder each pixel's mean change between frames as a second channel.
        gated: fade out what lies far from any motion, such as the chest wall, before the encoder sees it.
        embedding: the size of the disease and of the view embedding.
        adversary: what a head behind a gradient reversal tries to read: "view" from the disease embedding,
            "disease" from the view embedding, or "both".
        classify_from: the encoder's pooled "features", or the "disease" embedding.
        anatomy: a branch whose logits are added to the encoder's, which then count `image_weight` times.
        poses: outside training, features are averaged over this many turns, within ±`degrees`, of each clip.
        fit_input_kind: as for `Calibration`.
    """

    turns: Tensor

    def __init__(
        self,
        encoder: Any,
        views: int,
        classes: int,
        motion_cue: bool = True,
        gated: bool = False,
        embedding: int = 128,
        adversary: str = "view",
        classify_from: str = "features",
        anatomy: Anatomy | None = None,
        image_weight: float = 1.0,
        poses: int = 1,
        degrees: float = 0.0,
        fit_input_kind: bool = False,
    ) -> None:
        super().__init__()
        if adversary not in ("view", "disease", "both"):
            raise InputError(f"adversary is {adversary!r}: set it to view, disease or both.")
        if classify_from not in ("features", "disease"):
            raise InputError(f"classify_from is {classify_from!r}: set it to features or disease.")
        if not isinstance(poses, int) or poses < 1:
            raise InputError(f"poses is {poses!r}: set it to a whole number, 1 or more.")
        self.gated, self.poses = gated, poses
        self.register_buffer("turns", pose_matrices(poses, degrees), persistent=False)
        self.motion_cue, self.classify_from, self.image_weight = motion_cue, classify_from, image_weight
        self.encoder = encoder
        self.disease_projector = _Projector(encoder.width, embedding)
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
        self.size_head = None if anatomy is None else nn.Linear(encoder.width, 6)
        self.alignment = ViewAlignment(views, embedding)
        self.calibration = Calibration(classes, views, fit_input_kind)

    @staticmethod
    def present(image: Tensor) -> Tensor:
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
        disease, view = self.disease_projector(features), self.view_projector(features)
        # A unit vector is too short for a new linear layer to give confident logits.
        source = features if self.classify_from == "features" else disease * disease.shape[1] ** 0.5
        return {"features": features, "disease": disease, "view": view, "view_logits": self.classifier(source).float()}

    def outputs(self, image: Tensor) -> dict[str, Tensor]:
        """For each view `present`, `disease`, `view` and `view_logits`; and `logits`, their calibrated mean.

        With anatomy also `areas` (B, V, T, 3) in cm², `measurements` (B, V, M), and the two branches' own
        `image_logits` and `anatomy_logits` (B, V, classes).
        """
        fused = self._fuse(image)
        return fused | self.calibration.outputs(image, fused["logits"])

    def _fuse(self, image: Tensor) -> dict[str, Tensor]:
        present = self.present(image)
        clips = image[present]
        encoded = in_pieces(self.encode, clips)
        out = {key: spread_over_views(encoded[key], present) for key in ("disease", "view", "view_logits")}
        out["disease"] = self.alignment(out["disease"]) * present[..., None]
        if self.anatomy is not None:
            shares = self.anatomy.outline(clips)
            out["areas"] = spread_over_views(self.anatomy.areas(shares), present)
            out["measurements"] = spread_over_views(self.anatomy.measure(shares), present)
            out["image_logits"] = out["view_logits"]
            out["anatomy_logits"] = self.anatomy(out["measurements"]).float() * present[..., None]
            weight = torch.where(self.anatomy.fitted, self.image_weight, 1.0)[:, None]
            out["view_logits"] = weight * out["image_logits"] + out["anatomy_logits"]
        logits = out["view_logits"].sum(dim=1) / present.sum(dim=1, keepdim=True).clamp(min=1)
        return {"logits": logits, "present": present, **out}

    def forward(self, image: Tensor) -> Tensor:
        return self.calibration(self._fuse(image)["logits"])


class MoViDTraining(nn.Module):
    """What `MoViDLoss` needs of a `MoViD`. With anatomy, each clip ends on one more frame, which is to be outlined.

    `clips_at` and `outlines_at`, from `PrepareViews`, say where these are present. They change no result.
    """

    def __init__(self, network: MoViD) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, clips_at: Places = (), outlines_at: Places = ()) -> dict[str, Tensor]:
        network = self.network
        cines = image if network.anatomy is None else image[..., :-1]
        present = network.present(cines)
        encoded = network.encode(cines[clips_at or present])
        features = encoded.pop("features")
        for name, head in network.adversaries.items():
            encoded[f"{name}_guess"] = head(reverse_gradient(encoded["disease" if name == "view" else "view"]))
        out = {"present": present}
        if network.anatomy is not None and network.size_head is not None:
            encoded["sizes"] = network.size_head(features)
            outlined = network.present(image[..., -1:])
            logits = network.anatomy.outliner(image[..., -1][outlines_at or outlined])
            out["outline_logits"] = spread_over_views(logits, outlined, outlines_at)
        return out | {key: spread_over_views(value, present, clips_at) for key, value in encoded.items()}
