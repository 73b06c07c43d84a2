"""What other software may do to an X-ray, which says nothing of the patient."""

import io

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from custom.transforms.images import resized


def processed_copies(image: Tensor) -> Tensor:
    """(5, 1, rows, columns) from (1, rows, columns), both from 0 to 1: lighter, darker, softer, sharper, compressed."""
    picture = image[0].cpu().numpy()
    rows, columns = picture.shape
    soft = resized(resized(picture, rows // 2, columns // 2), rows, columns)
    PIL.Image.fromarray((255 * picture).round().astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=65)
    copies = [picture**0.6, picture**1.6, soft, 2 * picture - soft, np.asarray(PIL.Image.open(file)) / 255]
    return torch.from_numpy(np.stack(copies).clip(0, 1))[:, None].to(image)
