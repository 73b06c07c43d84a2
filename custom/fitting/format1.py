"""How a MoViD of format 1 was trained, so that its stopped runs go on. `runs/format1.py` puts this in their configs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax
from sklearn.covariance import shrunk_covariance
from sklearn.linear_model import Ridge
from torch import Tensor
from torch.nn import functional

from custom.data.datasets import SubjectDataset
from custom.data.masks import read_masks
from custom.data.subject import Subject
from custom.data.views import Cine
from custom.data.volumes import read_image
from custom.losses.movid import MoViDLoss, _mean
from custom.networks.cine.format1 import MoViD
from custom.networks.cine.movid import MoViDTraining, Places, spread_over_views
from custom.transforms import LoadViewsd, RandCined

_MOST_OUTLINES = 6
_SHRINKAGE = 0.3
_FOLDS = 8
_CONFIDENCES = np.linspace(0, 1, 21)[1:]


class LoadOutlinedViewsd(LoadViewsd):
    """With `outlines`, also each view's `_outlined` frames (K, H, W) and their `_masks` (K, 3, H, W), from 0 to 255."""

    def __init__(self, views: Sequence[str], transform: Any, frames: int, outlines: bool) -> None:
        super().__init__(views, transform, frames)
        self.outlines = outlines

    def _clips(self, index: int, cine: Cine, slices: list[int]) -> list[dict[str, Tensor]]:
        clips = super()._clips(index, cine, slices)
        if not self.outlines:
            return clips
        if pairs := _outlines(cine):
            outlined = np.stack([frame for frame, _ in pairs], axis=-1)
            mask = np.stack([mask == label for _, mask in pairs for label in (1, 2, 3)], axis=-1)
            made, _ = self._transformed(cine, image=cine.image.array, outlined=outlined, mask=mask)
        for number, clip in zip(slices, clips, strict=True):
            # A slice with nothing drawn on any frame may be one that nobody outlined.
            drawn = bool(pairs) and bool(made["mask"][number].any())
            frames, masks = (made[key][number] if drawn else clip["image"][..., :0] for key in ("outlined", "mask"))
            clip["_outlined"] = frames.movedim(2, 0).clone()
            clip["_masks"] = (255 * masks.movedim(2, 0).unflatten(0, (-1 if drawn else 0, 3))).round().byte()
        return clips


def _outlines(cine: Cine) -> list[tuple[np.ndarray, np.ndarray]]:
    """Some outlined frames and their masks, both (X, Y, Z), from the fullest LV to the emptiest."""
    pairs = [(cine.image.array[..., frame], mask) for frame, mask in read_masks(cine.scan, cine.image).items()]
    for still in [] if pairs else cine.stills:
        image = read_image(still["source"])
        if image.array.shape[:3] == cine.image.array.shape[:3]:
            pairs += [(image.array[..., frame], mask) for frame, mask in read_masks(still, image).items()]
    pairs.sort(key=lambda pair: -np.count_nonzero(pair[1] == 3))
    return [pairs[round(place)] for place in np.linspace(0, len(pairs) - 1, min(len(pairs), _MOST_OUTLINES))]


class RandOutlined(RandCined):
    """Append one outlined frame of each view to `image`, augmented as by `RandCined`; the targets come with it.

    Adds `mask` (V, 3, H, W), each structure's share of a pixel, and `sizes` (V, 6), the structures' extents in the
    fullest and the emptiest outlined frame; `has_mask` and `has_sizes` (V,) say where they count. Does nothing to a
    sample that was loaded without outlines.
    """

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if "_masks" not in data:
            return dict(data)
        views, height, width, _ = data["image"].shape
        planes, sizes = torch.zeros(views, 4, height, width), torch.zeros(views, 6)
        counts = torch.tensor([len(frames) for frames in data["_outlined"]])
        for view, (frames, masks) in enumerate(zip(data["_outlined"], data["_masks"], strict=True)):
            if len(frames):
                drawn = self.R.randint(len(frames))
                planes[view, 0], planes[view, 1:] = frames[drawn], masks[drawn] / 255
                shares = masks.numpy()[[0, -1]].mean(axis=(2, 3)).flatten() / 255
                sizes[view] = torch.from_numpy(5 * np.sqrt(shares) - 1)  # about 0, give or take 0.3
        planes = self._move(planes)
        frames = self._relight(planes[:, :1], present=counts > 0)
        return {
            **data,
            "image": torch.cat([data["image"].movedim(3, 1), frames], dim=1).movedim(1, 3),
            "mask": planes[:, 1:],
            "has_mask": counts > 0,
            "sizes": sizes,
            "has_sizes": counts > 1,
        }


class OutlineTraining(MoViDTraining):
    """With anatomy, each clip ends on one more frame, which is to be outlined."""

    network: Any

    def forward(self, image: Tensor, clips_at: Places = ()) -> dict[str, Tensor]:
        if self.network.anatomy is None:
            return super().forward(image, clips_at)
        out, outlined = super().forward(image[..., :-1], clips_at), self.network.present(image[..., -1:])
        logits = spread_over_views(self.network.anatomy.outliner(image[..., -1][outlined]), outlined)
        return out | {"sizes": self.network.size_head(out["features"]), "outline_logits": logits}


class OutlineLoss(MoViDLoss):
    NAMES = (*MoViDLoss.NAMES, "masks", "areas")

    def compute(self, outputs: Mapping[str, Tensor], targets: Mapping[str, Tensor]) -> dict[str, Tensor]:
        terms = super().compute(outputs, targets)
        if "outline_logits" in outputs:
            terms["masks"] = _outline_loss(outputs["outline_logits"].float(), targets["mask"], targets["has_mask"])
            errors = functional.smooth_l1_loss(outputs["sizes"].float(), targets["sizes"], reduction="none", beta=0.1)
            terms["areas"] = _mean(errors.mean(dim=2), targets["has_sizes"])
        return terms


def _outline_loss(logits: Tensor, mask: Tensor, outlined: Tensor) -> Tensor:
    """Cross-entropy plus the batch's Dice: logits (B, V, 4, H, W), shares (B, V, 3, H, W), outlined (B, V)."""
    log_shares = logits.log_softmax(dim=2)
    truth = torch.cat([1 - mask.sum(dim=2, keepdim=True), mask], dim=2)
    shares = log_shares[:, :, 1:].exp()
    overlap, total = (
        (outlined[..., None] * part.sum(dim=(3, 4))).sum(dim=(0, 1))
        for part in (shares * mask, shares.square() + mask.square())
    )
    dice = (2 * overlap + 1) / (total + 1)
    return _mean(-(truth * log_shares).sum(dim=2).mean(dim=(2, 3)), outlined) + 1 - dice.mean()


@torch.no_grad()
def align_views(network: MoViD, dataset: SubjectDataset) -> None:
    """Fit, for each view, the ridge regression from a training subject's embedding to their mean over views.

    An adversary is beaten once the views' differences are small, but a probe that rescales its input still reads them.
    """
    network.eval()
    alignment, embeddings = network.alignment, []
    for index in range(len(dataset)):
        image = dataset.prepared(index)["image"][None].to(alignment.bias.device)
        if (views := network.present(image)).sum() > 1:
            embeddings.append(spread_over_views(network.encode(image[views])["disease"], views)[0].cpu().numpy())
    alignment.weight.zero_()
    alignment.bias.zero_()
    if not embeddings:
        return
    raw = np.array(embeddings, float)
    aligned, present = raw.copy(), np.abs(raw).sum(axis=2) > 0
    for _ in range(3):
        means = aligned.sum(axis=1) / present.sum(axis=1, keepdims=True)
        for view in np.flatnonzero(present.sum(axis=0) > 1):
            own = raw[present[:, view], view]
            ridge = Ridge(0.1).fit(own, means[present[:, view]] - own)
            aligned[present[:, view], view] = own + ridge.predict(own)
            alignment.weight[view].copy_(torch.from_numpy(ridge.coef_))
            alignment.bias[view].copy_(torch.from_numpy(ridge.intercept_))


def use_anatomy(setting: Any, subjects: Sequence[Subject]) -> bool:
    outlined = any(scan.get("masks") for subject in subjects for scan in subject["scans"])
    return outlined if setting is None else bool(setting)


@torch.no_grad()
def fit_anatomy(network: MoViD, dataset: SubjectDataset, class_names: Sequence[str]) -> None:
    """Measure every training subject with the outliner, masked or not, and store a linear discriminant of them."""
    anatomy = network.anatomy
    if anatomy is None:
        return
    network.eval()
    measured = torch.full((len(dataset), *anatomy.centre.shape), torch.nan, device=anatomy.centre.device)
    outlined = torch.zeros_like(anatomy.fitted)
    for index in range(len(dataset)):
        sample = dataset.prepared(index)
        image = sample["image"].to(measured.device)
        present = network.present(image[None])[0]
        measured[index, present] = anatomy.measure(anatomy.outline(image[present]))
        outlined |= outlined.new_tensor([len(frames) > 0 for frames in sample["_outlined"]])
    measured[:, ~outlined] = torch.nan
    centre = measured.nanmean(dim=0)
    anatomy.centre.copy_(centre.nan_to_num())
    anatomy.spread.copy_((measured - centre).square().nanmean(dim=0).sqrt().nan_to_num().clamp(min=1e-3))

    features = anatomy.standardise(measured).nanmean(dim=1).double().cpu().numpy()
    labels = np.array([class_names.index(subject["label"]) for subject in dataset.data])
    patients = np.array([subject["patient"] for subject in dataset.data])
    known = ~np.isnan(features[:, 0])
    if len(set(labels[known])) < len(class_names):  # a class that was never measured could never be predicted
        return
    weight, bias = _tempered_discriminant(features[known], labels[known], patients[known])
    anatomy.weight.copy_(torch.from_numpy(weight))
    anatomy.bias.copy_(torch.from_numpy(bias))
    anatomy.fitted.copy_(outlined)


def _discriminant(features: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights (K, M) and biases (K,) for equally likely classes, as the balanced sampler makes them for the encoder."""
    members = np.eye(classes)[labels]
    means = members.T @ features / members.sum(axis=0).clip(min=1)[:, None]
    residuals = features - means[labels]
    covariance = shrunk_covariance(residuals.T @ residuals / len(labels), _SHRINKAGE) + 1e-3 * np.eye(means.shape[1])
    weight = np.linalg.solve(covariance, means.T).T
    return weight, -(weight * means).sum(axis=1) / 2


def _tempered_discriminant(features: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, ...]:
    """Scaled to the confidence that held-out training patients bear out: near zero where areas say nothing."""
    counts = np.bincount(labels)
    folds = np.unique(patients, return_inverse=True)[1] % _FOLDS
    logits = np.zeros((len(labels), len(counts)))
    for fold in np.unique(folds):
        weight, bias = _discriminant(features[folds != fold], labels[folds != fold], len(counts))
        logits[folds == fold] = features[folds == fold] @ weight.T + bias
    fits = log_softmax(_CONFIDENCES[:, None, None] * logits, axis=2)[:, np.arange(len(labels)), labels]
    confidence = _CONFIDENCES[(fits / counts[labels]).sum(axis=1).argmax()]
    return tuple(confidence * part for part in _discriminant(features, labels, len(counts)))
