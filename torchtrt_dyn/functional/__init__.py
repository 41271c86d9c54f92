"""Operators that PyTorch lacks, for models ported from TensorFlow, ONNX and TVM, and for detectors.

All but `padded_nms` are made of PyTorch's own operators, so they have gradients, and a program
that uses them loads without the pack.
"""

from .blocks import depth_to_space, space_to_depth
from .boxes import crop_and_resize, multiscale_roi_align
from .mirror import mirror_pad
from .suppression import padded_nms

__all__ = [
    "crop_and_resize",
    "depth_to_space",
    "mirror_pad",
    "multiscale_roi_align",
    "padded_nms",
    "space_to_depth",
]
