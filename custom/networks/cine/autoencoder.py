"""The masked autoencoder that pretrains the cine encoder."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from custom.errors import InputError
from custom.networks.cine.convolutions import Conv, z_first
from custom.networks.cine.encoder import CineEncoder, of_size
from custom.networks.cine.interpolation import interpolate_hidden
from custom.networks.cine.patches import Positions, Selection, Triple, divide, indices, patchify, take, unpatchify
from custom.networks.cine.stems import Stem
from custom.networks.cine.transformer import Block, CrossAttention, initialise_linear, run_block
from custom.networks.devices import in_pieces
from custom.networks.statistics import global_rand

DECODERS = {"tiny": (32, 1, 2), "small": (64, 2, 4), "base": (512, 8, 16)}  # width, depth, heads
SCORING_MASKS = 32


class _Decoder(nn.Module):
    """CineMA's decoder: each hidden token attends to the visible ones, and never to another hidden one."""

    def __init__(
        self, encoder_width: int, grid: Triple, width: int, depth: int, heads: int, checkpointing: bool
    ) -> None:
        super().__init__()
        self.grid, self.checkpointing = grid, checkpointing
        self.linear = nn.Linear(encoder_width, width)
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.positions = Positions(width, grid)
        self.blocks = nn.ModuleList(Block(CrossAttention(width, heads), width) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.apply(initialise_linear)

    def context(self, tokens: Tensor, visible: Tensor) -> Tensor:
        return self.linear(tokens) + self.positions(self.grid, visible)

    def forward(self, context: Tensor, hidden: Tensor) -> Tensor:
        queries = self.mask_token + self.positions(self.grid, hidden)
        for block in self.blocks:
            queries = run_block(block, self.checkpointing, queries, context)
        return self.norm(queries)


class _Correction(nn.Module):
    """From decoded tokens up through the stem's maps to a change of each pixel. Untrained, it changes nothing."""

    def __init__(self, width: int, encoder: CineEncoder) -> None:
        super().__init__()
        channels, strides = [width, *encoder.stem.channels[::-1]], [encoder.patch, *encoder.stem.strides[::-1]]
        self.steps = [divide(coarse, fine) for coarse, fine in pairwise(strides)]
        self.expand = nn.ModuleList(
            nn.Linear(before, after * math.prod(step))
            for (before, after), step in zip(pairwise(channels), self.steps, strict=True)
        )
        # Mixing frames costs three times as much, so a map finer than a quarter of the size goes without.
        self.mix = nn.ModuleList(
            Conv(count, count, 3, flat=encoder.flat or stride[0] < 4)
            for count, stride in zip(channels[1:], strides[1:], strict=True)
        )
        self.last_step = strides[-1]
        self.head = nn.Linear(channels[-1], math.prod(self.last_step))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, volume: Tensor, maps: list[Tensor]) -> Tensor:
        """Tokens on their grid (B, h, w, t, E) to (B, H, W, T)."""
        for expand, mix, step, skip in zip(self.expand, self.mix, self.steps, maps[::-1], strict=True):
            volume = skip + unpatchify(expand(volume), volume.shape[1:4], step)
            volume = mix(z_first(volume.movedim(4, 1))).relu().permute(0, 3, 4, 2, 1)
        return unpatchify(self.head(volume), volume.shape[1:4], self.last_step)[..., 0]


class MaskedAutoencoder(nn.Module):
    """Reconstructs clips (B, V, H, W, T) in [0, 1] from some of their patches. Each clip is treated by itself.

    Training draws new masks. In evaluation mode a clip's mask is fixed by its place on the V axis, so scores repeat.

    Args:
        mask_ratio: the share of patches that are hidden.
        masking: which ones: "random" ones, or the "later" frames', so that the beat is foretold from its start.
        correct_interpolation: predict what to add to an interpolation of the visible pixels, not the pixels themselves.
        decoder: width, depth and heads, in place of those of `size`.
        encoder: further arguments of `CineEncoder`.
    """

    lateness: Tensor
    scoring_orders: Tensor

    def __init__(
        self,
        size: str = "small",
        image_size: Sequence[int] = (64, 64, 8),
        stem: str | Stem | None = None,
        *,
        mask_ratio: float = 0.5,
        masking: str = "random",
        correct_interpolation: bool = True,
        checkpointing: bool = False,
        decoder: Sequence[int] | None = None,
        **encoder: Any,
    ) -> None:
        super().__init__()
        self.encoder = CineEncoder(size, image_size, 1, stem, checkpointing=checkpointing, **encoder)
        self.image_size = list(image_size)
        tokens, values = math.prod(self.encoder.grid), math.prod(self.encoder.patch)
        self.kept = int(round(tokens * (1 - mask_ratio), 6)) if isinstance(mask_ratio, float) else 0
        if not 0 < self.kept < tokens:
            raise InputError(f"mask_ratio is {mask_ratio}: set a share, like 0.5, that shows some of {tokens} patches.")
        lateness = np.arange(tokens) % self.encoder.grid[2] * (masking == "later")
        self.register_buffer("lateness", torch.as_tensor(lateness), persistent=False)
        width, depth, heads = decoder or of_size(DECODERS, size)
        self.decoder = _Decoder(self.encoder.width, self.encoder.grid, width, depth, heads, checkpointing)
        self.correction = _Correction(width, self.encoder) if correct_interpolation else None
        self.pixels = None if correct_interpolation else nn.Linear(width, values)
        # NumPy promises that this generator's stream never changes, so old and new scores compare.
        orders = (np.random.RandomState(0).rand(SCORING_MASKS, tokens) + lateness).argsort()
        self.register_buffer("scoring_orders", torch.as_tensor(orders), persistent=False)

    def draw(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers of each clip's visible tokens (B * V, n) and of its hidden ones (B * V, N - n)."""
        if [int(length) for length in image.shape[2:]] != self.image_size:
            raise InputError(f"The clips have size {list(image.shape[2:])}, but image_size is {self.image_size}.")
        batch, clips = image.shape[:2]
        if self.training:
            drawn = global_rand(batch, clips, len(self.lateness), device=image.device)
            order = (drawn.flatten(0, 1) + self.lateness).argsort()
        else:
            order = self.scoring_orders[indices(clips, image) % SCORING_MASKS].repeat(batch, 1)
        return order[:, : self.kept], order[:, self.kept :]

    def patches(self, clips: Tensor) -> Tensor:
        """Clips (B, H, W, T) as (B, N, values of a patch)."""
        return patchify(clips[..., None], self.encoder.patch).flatten(1, 3)

    def interpolate(self, clips: Tensor, visible: Tensor) -> Tensor:
        shown = visible.new_zeros(visible.shape[0], self.scoring_orders.shape[1]).scatter(1, visible, 1)
        return interpolate_hidden(clips, shown.bool().unflatten(1, self.encoder.grid))

    def predict(self, clips: Tensor, visible: Tensor, hidden: Tensor) -> Tensor:
        """The hidden patches (B, N - n, values) of clips (B, H, W, T), from the visible ones alone."""
        if self.correction is None:
            assert self.pixels is not None
            context = self.decoder.context(self.encoder(clips[:, None], visible).tokens, visible)
            return self.pixels(self.decoder(context, hidden)).float()

        guess = self.interpolate(clips, visible)  # holds nothing of the hidden pixels, so the stem may see all of it
        grid = self.encoder.grid
        maps, shown = self.encoder.stem(guess[:, None], Selection(grid)), Selection(grid, visible)
        features = self.encoder.encode([shown.pick(volume) for volume in maps], shown)
        decoded = self.decoder(self.decoder.context(features.tokens, visible), hidden)
        change = self.correction(Selection(grid, hidden).spread(decoded.reshape(-1, 1, 1, 1, decoded.shape[-1])), maps)
        return take(self.patches(guess + change), hidden)

    def _paste(self, image: Tensor, hidden: Tensor, patches: Tensor) -> Tensor:
        whole = self.patches(image.flatten(0, -4).float()).scatter(1, hidden[..., None].expand_as(patches), patches)
        return unpatchify(whole, self.encoder.grid, self.encoder.patch).reshape(image.shape)

    def forward(self, image: Tensor) -> Tensor:
        """The clips with their hidden patches replaced by predictions."""
        visible, hidden = self.draw(image)
        return self._paste(image, hidden, self.predict(image.flatten(0, 1), visible, hidden).clamp(0, 1))

    def outputs(self, image: Tensor) -> dict[str, Tensor]:
        """`reconstruction`, `interpolation` and `hidden` (bool), shaped as the image, and `features` (B, V, E).

        The features are the mean token of the whole clip, with nothing hidden.
        """
        outputs = in_pieces(self._clip_outputs, image.flatten(0, 1), *self.draw(image))
        return {name: values.unflatten(0, image.shape[:2]) for name, values in outputs.items()}

    def _clip_outputs(self, clips: Tensor, visible: Tensor, hidden: Tensor) -> dict[str, Tensor]:
        patches = self.predict(clips, visible, hidden).clamp(0, 1)
        return {
            "reconstruction": self._paste(clips, hidden, patches),
            "interpolation": self.interpolate(clips, visible),
            "hidden": self._paste(torch.zeros_like(clips), hidden, torch.ones_like(patches)).bool(),
            "features": self.encoder(clips[:, None]).tokens.float().mean(dim=1),
        }


class HiddenPatches(nn.Module):
    """A `MaskedAutoencoder` in training: `predicted` and `original` hidden patches, each (B, V * hidden, values)."""

    def __init__(self, network: MaskedAutoencoder) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        clips = image.flatten(0, 1)
        visible, hidden = self.network.draw(image)
        pairs = {
            "predicted": self.network.predict(clips, visible, hidden),
            "original": take(self.network.patches(clips), hidden),
        }
        return {name: patches.reshape(image.shape[0], -1, patches.shape[-1]) for name, patches in pairs.items()}
