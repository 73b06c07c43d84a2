"""CineMA's checkpoints (github.com/mathpluscode/CineMA) under the names and shapes of our networks."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from custom.errors import InputError
from custom.networks.cine.encoder import CineEncoder

REPOSITORY = "mathpluscode/CineMA"
AUTOENCODER = "pretrained/cinema.safetensors"

# The start of a key of theirs, with VIEW for the chosen view, and ours. The first match counts.
NAMES = [
    (r"enc_down_dict\.VIEW\.pos_embed", r"encoder.positions.table"),
    (r"enc_down_dict\.VIEW\.conv_blocks\.(\d+)\.patch_embed\.", r"encoder.stem.stages.\1."),
    (r"enc_down_dict\.VIEW\.conv_blocks\.(\d+)\.conv\.", r"encoder.stem.stages.\1.blocks."),
    (r"enc_down_dict\.VIEW\.patch_embed\.proj\.", r"encoder.projection.0."),
    (r"enc_down_dict\.VIEW\.linear\.", r"encoder.projection.1."),
    (r"enc_fusion_dict\.VIEW\.", r"encoder.fusion."),
    (r"encoder\.", r"encoder.transformer."),
    (r"dec_linear\.", r"decoder.linear."),
    (r"dec_embed_dict\.VIEW\.pos_embed", r"decoder.positions.table"),
    (r"dec_embed_dict\.VIEW\.", r"decoder."),
    (r"decoder\.", r"decoder."),
    (r"dec_image_conv_block_dict\.VIEW\.", r"image_skip."),
    (r"dec_down_blocks_dict\.VIEW\.0\.", r"down."),
    (r"dec_conv_blocks_dict\.VIEW\.", r"skips."),
    (r"decoder_dict\.VIEW\.blocks\.", r"levels."),
]
POINTWISE = re.compile(r"encoder\.stem\..*\.(conv1|conv2|fc1|fc2)\.weight")


def views_of(state: Mapping[str, Tensor]) -> list[str]:
    """The views that a checkpoint has stems for: none unless it is CineMA's."""
    return sorted({key.split(".")[1] for key in state if key.startswith("enc_down_dict.")})


def choose_view(views: list[str], encoder: CineEncoder) -> str:
    """The short-axis stem for a stack of slices. Its third axis is depth, so frames and cines take a long-axis one."""
    stack = not encoder.flat and encoder.patch[2] == 1
    liked = ["sax", "lax_4c"] if stack else ["lax_4c", "lax_2c", "lax_3c"]
    return next((view for view in liked if view in views), views[0])


def _period(codes: Tensor) -> int:
    repeats = ((codes[1:] - codes[0]).abs().amax(dim=1) < 1e-3).nonzero()
    return int(repeats[0]) + 1 if len(repeats) else len(codes)


def _table_on_grid(table: Tensor, axes: int) -> Tensor:
    """(1, N, E) to (E, h, w, z). The grid is stored nowhere, but each axis's code repeats with that axis's length."""
    rows = table[0].float()
    span = rows.shape[1] // (2 * axes) * 2
    depth = _period(rows[:, 2 * span : 3 * span]) if axes == 3 else 1
    height = _period(rows[::depth, :span])
    if len(rows) % (height * depth):
        raise InputError("pretrained has CineMA's names, but not its table of positions: pass a file that it released.")
    return rows.T.reshape(rows.shape[1], height, -1, depth)


def translate(state: Mapping[str, Tensor], view: str, frames: int = 1) -> tuple[dict[str, Tensor], list[str]]:
    """One view's weights under our names, and the keys that have no place: other views', and classifiers' heads.

    `frames` is the length of our patches, over which the autoencoder's predicted pixels are repeated.
    """
    names = [(theirs.replace("VIEW", re.escape(view)), ours) for theirs, ours in NAMES]
    if "dec_linear.weight" in state:
        names.append((rf"pred_head_dict\.{re.escape(view)}\.", "pixels."))
    elif f"dec_down_blocks_dict.{view}.0.weight" in state:
        names.append((rf"pred_head_dict\.{re.escape(view)}\.", "head."))
    axes = 3 if any(value.ndim == 5 for key, value in state.items() if f".{view}." in key) else 2

    translated, unused = {}, []
    for key, value in state.items():
        name = next((re.sub(theirs, ours, key, count=1) for theirs, ours in names if re.match(theirs, key)), None)
        if name is None:
            unused.append(key)
        elif name.endswith("positions.table"):
            translated[name] = _table_on_grid(value, axes)
        elif name.startswith("pixels."):
            translated[name] = value.repeat_interleave(frames, dim=0)
        elif POINTWISE.fullmatch(name):
            translated[name] = value.flatten(1)
        else:
            translated[name] = value[..., None] if value.ndim == 4 else value

    for name in [name for name in translated if name.startswith("encoder.") and ".attn.q." in name]:
        other = name.replace(".q.", ".kv.")
        if other in translated:
            translated[name.replace(".q.", ".qkv.")] = torch.cat([translated.pop(name), translated.pop(other)])
    return translated, unused
