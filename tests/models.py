"""Idioms and checks that several test files share."""

import torch
import torch.nn.functional as F


def to_multiple(x, size, mode):
    return F.pad(x, (0, -x.shape[-1] % size, 0, -x.shape[-2] % size), mode)


def rois_from(raw, batch, reach=4):
    """Rows of (image, x1, y1, x2, y2) from normal noise. Some are tiny, and some reach outside."""
    image = (raw[:, :1].abs() * 3).floor().clamp(max=batch - 1)
    corner = raw[:, 1:3] * reach + reach
    return torch.cat([image, corner, corner + raw[:, 3:].abs() * 4 * reach], 1)
