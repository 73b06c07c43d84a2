"""The baseline of encoder_speed.py: our base networks as one would first write them, on the same weights.

MONAI's blocks with torch's fused attention, channel-first convolutions, and a stem that computes every position.
"""

import copy

import torch
from monai.networks.blocks import CrossAttentionBlock, SABlock
from torch import nn

from custom.networks.cine.patches import patchify


class ChannelNorm(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norm = norm

    def forward(self, x):
        return self.norm(x.movedim(1, -1)).movedim(-1, 1).contiguous()


def conv(layer):
    """An ordinary convolution with the weights of one of ours, or of a linear layer."""
    if isinstance(layer, nn.Linear):
        plain = nn.Conv3d(layer.in_features, layer.out_features, 1)
    else:
        shape = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride, layer.padding
        plain = nn.Conv3d(*shape, groups=layer.groups)
    plain.load_state_dict({"weight": layer.weight.reshape(plain.weight.shape), "bias": layer.bias})
    return plain


def torch_only(module):
    """A copy whose linear layers are torch's own."""
    module = copy.deepcopy(module)
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            layer.__class__ = nn.Linear
    return module


def self_attention(ours):
    plain = SABlock(ours.proj.in_features, ours.heads, qkv_bias=True, use_flash_attention=True)
    plain.qkv, plain.out_proj = ours.qkv, ours.proj
    return plain


def cross_attention(ours):
    plain = CrossAttentionBlock(ours.proj.in_features, ours.heads, qkv_bias=True, use_flash_attention=True)
    plain.to_q, plain.out_proj = ours.q, ours.proj
    for layer, weight, bias in zip(
        (plain.to_k, plain.to_v), ours.kv.weight.chunk(2), ours.kv.bias.chunk(2), strict=True
    ):
        layer.load_state_dict({"weight": weight, "bias": bias})
    return plain


class Block(nn.Module):
    def __init__(self, ours, attention):
        super().__init__()
        self.norm1, self.attn = ours.norm1, attention(ours.attn)
        self.mlp = nn.Sequential(ours.norm2, ours.mlp.fc1, nn.GELU(), ours.mlp.fc2)

    def forward(self, x, *context):
        x = x + self.attn(self.norm1(x), *context)
        return x + self.mlp(x)


class MixingBlock(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.before = nn.Sequential(ChannelNorm(ours.norm1), conv(ours.conv1))
        self.after = nn.Sequential(conv(ours.dw_conv), conv(ours.conv2))
        self.mlp = nn.Sequential(ChannelNorm(ours.norm2), conv(ours.mlp.fc1), nn.GELU(), conv(ours.mlp.fc2))

    def forward(self, x, shown):
        mixed = self.before(x)
        if shown is not None:
            mixed = mixed * nn.functional.interpolate(shown, x.shape[2:])
        x = x + self.after(mixed)
        return x + self.mlp(x)


def rows(tokens, index):
    return tokens if index is None else tokens.expand(len(index), -1, -1).take_along_dim(index[..., None], dim=1)


class PlainEncoder(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        ours = torch_only(encoder)
        self.grid, self.positions, self.projection = ours.grid, ours.positions, ours.projection
        stages = ours.stem.stages
        self.entries = nn.ModuleList(nn.Sequential(conv(s.conv), ChannelNorm(s.norm), nn.GELU()) for s in stages)
        self.stages = nn.ModuleList(nn.ModuleList(map(MixingBlock, stage.blocks)) for stage in stages)
        self.cls_token, self.norm = ours.transformer.cls_token, ours.transformer.norm
        self.blocks = nn.Sequential(*(Block(block, self_attention) for block in ours.transformer.blocks))
        if ours.fusion:
            self.down_convs, self.fusion_norm = nn.ModuleList(map(conv, ours.fusion.down_convs)), ours.fusion.norm

    def forward(self, x, visible=None):
        tokens, maps = self.encode(x, visible)
        fused = sum(down(x).flatten(2).transpose(1, 2) for down, x in zip(self.down_convs, maps, strict=True))
        return self.fusion_norm(tokens + rows(fused, visible))

    def encode(self, x, visible=None):
        shown, maps = None, []
        if visible is not None:
            shown = x.new_zeros(len(x), *self.grid).flatten(1).scatter(1, visible, 1).reshape(-1, 1, *self.grid)
        for entry, stage in zip(self.entries, self.stages, strict=True):
            x = entry(x)
            for block in stage:
                x = block(x, shown)
            maps.append(x)
        tokens = self.projection(patchify(x.movedim(1, -1), (2, 2, 1)).flatten(1, 3)) + self.positions(self.grid)
        tokens = torch.cat([self.cls_token.expand(len(x), -1, -1), rows(tokens, visible)], dim=1)
        return self.norm(self.blocks(tokens))[:, 1:], maps


class Residual(nn.Module):
    def __init__(self, ours):
        super().__init__()
        pairs = (ours.norm1, ours.conv1), (ours.norm2, ours.conv2)
        self.branch = nn.Sequential(*(nn.Sequential(channel_norm(n), nn.GELU(), conv(c)) for n, c in pairs))
        self.shortcut = ours.shortcut if isinstance(ours.shortcut, nn.Identity) else conv(ours.shortcut)

    def forward(self, x):
        return self.branch(x) + self.shortcut(x)


def channel_norm(ours):
    plain = nn.LayerNorm(ours.normalized_shape, ours.eps)
    plain.load_state_dict(ours.state_dict())
    return ChannelNorm(plain)


def transposed_conv(ours):
    plain = nn.ConvTranspose3d(ours.in_channels, ours.out_channels, ours.kernel_size, ours.stride)
    plain.load_state_dict(ours.state_dict())
    return plain


class PlainSegmenter(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.encoder, self.down, self.head = PlainEncoder(ours.encoder), conv(ours.down), conv(ours.head)
        self.skips = nn.ModuleList(map(Residual, [ours.image_skip, *ours.skips]))
        self.ups = nn.ModuleList(transposed_conv(level.up) for level in ours.levels)
        self.levels = nn.ModuleList(nn.Sequential(*map(Residual, level.conv)) for level in ours.levels)

    def forward(self, image):
        tokens, maps = self.encoder.encode(image)
        deepest = tokens.transpose(1, 2).unflatten(2, self.encoder.grid).contiguous()
        sources = [image, *maps, deepest, self.down(deepest)]
        full, *skips, x = (block(source) for block, source in zip(self.skips, sources, strict=True))
        for up, level, skip in zip(self.ups, self.levels, [*skips[::-1], None, full], strict=True):
            x = level(up(x) if skip is None else up(x) + skip)
        return self.head(x)


class PlainAutoencoder(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.encoder, self.patch = PlainEncoder(network.encoder), network.encoder.patch
        self.decoder, self.pixels = torch_only(network.decoder), torch_only(network.pixels)
        self.decoder.blocks = nn.ModuleList(Block(block, cross_attention) for block in self.decoder.blocks)
        self.kept = network.kept

    def forward(self, image):
        patches, decoder = patchify(image.movedim(1, -1), self.patch).flatten(1, 3), self.decoder
        order = torch.rand(patches.shape[:2], device=image.device).argsort(dim=1)
        visible, hidden = order[:, : self.kept], order[:, self.kept :]
        positions = decoder.positions(decoder.grid)
        context = decoder.linear(self.encoder(image, visible)) + rows(positions, visible)
        queries = decoder.mask_token + rows(positions, hidden)
        for block in decoder.blocks:
            queries = block(queries, context)
        return {"predicted": self.pixels(decoder.norm(queries)), "original": rows(patches, hidden)}
