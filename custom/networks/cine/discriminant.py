"""MoViD's anatomy branch: a linear discriminant of a heart's measurements, any of which may be absent."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def append_signs(clips: Tensor, signs: Tensor) -> Tensor:
    """Clips (V, H, W, T) with one more channel, which holds measurements (M,) and which of them are not NaN."""
    pairs = torch.stack([signs.nan_to_num(), signs.isfinite()], dim=1).flatten().to(clips.dtype)
    return torch.cat([clips, functional.pad(pairs, (0, clips[0].numel() - len(pairs))).view_as(clips[:1])])


def read_signs(channel: Tensor, count: int) -> Tensor:
    """What `append_signs` put in channels (..., H, W, T), as (..., `count`). A channel of zeros holds none."""
    pairs = channel.flatten(-3)[..., : 2 * count].float()
    return torch.where(pairs[..., 1::2] > 0.5, pairs[..., ::2], torch.nan)


class Discriminant(nn.Module):
    """Measurements (B, M), NaN where absent, to logits. It says nothing until `fit_discriminant` has run.

    The classes are Gaussians with one covariance, so an absent measurement is integrated out, and never filled in.
    """

    centre: Tensor
    spread: Tensor
    means: Tensor
    covariance: Tensor
    fitted: Tensor
    yields_to: Tensor
    ranges: Tensor

    def __init__(self, signs: int, classes: int) -> None:
        super().__init__()
        self.signs = signs
        self.register_buffer("centre", torch.zeros(signs))
        self.register_buffer("spread", torch.ones(signs))
        self.register_buffer("means", torch.zeros(classes, signs))
        self.register_buffer("covariance", torch.eye(signs))
        self.register_buffer("fitted", torch.zeros(signs, dtype=torch.bool))
        # 1 where the row's measurement is not used beside the column's.
        self.register_buffer("yields_to", torch.zeros(signs, signs))
        self.register_buffer("ranges", torch.zeros(classes, signs, 2))  # each class's mean ± 2 SD

    def forward(self, signs: Tensor) -> dict[str, Tensor]:
        """`logits` (B, K), which measurements were `used` (B, M), and their `weights` and `offsets` (B, K, M).

        Measurement m adds `(weights[a] - weights[b]) * (offsets[a] + offsets[b]) / 2` to class a's lead over b.
        """
        with torch.autocast(signs.device.type, enabled=False):
            known = (signs.isfinite() & self.fitted).float()
            used = known * (known @ self.yields_to.T == 0)
            # Limited, so that one failure of the segmenter cannot decide.
            scores = ((signs.nan_to_num() - self.centre) / self.spread).clamp(-4, 4)[:, None]
            covariance = self.covariance * used[:, None] * used[..., None] + torch.diag_embed(1 - used)
            weights = torch.linalg.solve(covariance, self.means.T * used[..., None]).transpose(1, 2)
            logits = (weights * (scores - self.means / 2)).sum(dim=2)
        return {"logits": logits, "used": used > 0, "weights": weights, "offsets": scores - self.means}
