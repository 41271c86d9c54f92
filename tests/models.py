"""Idioms and checks that several test files share."""

import torch.nn.functional as F


def to_multiple(x, size, mode):
    return F.pad(x, (0, -x.shape[-1] % size, 0, -x.shape[-2] % size), mode)
