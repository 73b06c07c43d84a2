"""The transformer blocks of the cine encoder and of the masked autoencoder's decoder."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from custom.networks.fused import Linear, attend
from custom.networks.statistics import global_rand


def run_block(block: Callable[..., Tensor], checkpointing: bool, *inputs: object) -> Tensor:
    """Call a block; with `checkpointing`, its activations are recomputed in the backward pass instead of kept."""
    if checkpointing and torch.is_grad_enabled():
        return checkpoint(block, *inputs, use_reentrant=False)
    return block(*inputs)


def initialise_linear(module: nn.Module) -> None:
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(module.bias)


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1 = Linear(width, 4 * width)
        self.fc2 = Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(self.fc1(tokens, gelu=True))


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(width, 3 * width)
        self.proj = Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(tokens).chunk(3, dim=-1)
        return self.proj(attend(query, key, value, self.heads))


class CrossAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q = Linear(width, width)
        self.kv = Linear(width, 2 * width)
        self.proj = Linear(width, width)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        key, value = self.kv(context).chunk(2, dim=-1)
        return self.proj(attend(self.q(tokens), key, value, self.heads))


class Block(nn.Module):
    """Attention, then an MLP, each normalised first and added to its input."""

    def __init__(self, attention: nn.Module, width: int, drop_path: float = 0.0) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attn = attention
        self.norm2 = nn.LayerNorm(width)
        self.mlp = Mlp(width)
        self.drop_path = drop_path

    def _thinned(self, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return branch
        kept = global_rand(branch.shape[0], 1, 1, device=branch.device) >= self.drop_path
        return branch * kept / (1 - self.drop_path)

    def forward(self, tokens: Tensor, *context: Tensor) -> Tensor:
        tokens = tokens + self._thinned(self.attn(self.norm1(tokens), *context))
        return tokens + self._thinned(self.mlp(self.norm2(tokens)))


class Transformer(nn.Module):
    """A ViT: tokens (B, N, E) to (B, 1 + N, E), the class token first."""

    def __init__(self, width: int, depth: int, heads: int, drop_path: float, checkpointing: bool) -> None:
        super().__init__()
        self.checkpointing = checkpointing
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.blocks = nn.ModuleList(Block(SelfAttention(width, heads), width, drop_path) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.apply(initialise_linear)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = torch.cat([self.cls_token.expand(tokens.shape[0], -1, -1), tokens], dim=1)
        for block in self.blocks:
            tokens = run_block(block, self.checkpointing, tokens)
        return self.norm(tokens)
