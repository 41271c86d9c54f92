"""The settings of a layer that its evaluation may leave unread."""

from typing import Any

# Each result is held to TensorRT's own shape and dtype, which is all that these say.
_OF_THE_RESULT = {"to_type", "indices_type", "shape"}

# These repeat another setting, or are read wherever they apply.
_READ_IF_NEEDED = {
    "ASSERTION": "message",
    "CONVOLUTION": "padding_nd kernel bias pre_padding post_padding",
    "DECONVOLUTION": "padding_nd kernel bias num_output_maps",
    "DEQUANTIZE": "axis",
    "DYNAMIC_QUANTIZE": "scale_type",
    "FILL": "alpha beta",
    "GATHER": "axis",
    "POOLING": "padding_nd pre_padding post_padding average_count_excludes_padding",
    "QUANTIZE": "axis",
    "RESIZE": "scales resize_mode coordinate_transformation nearest_rounding cubic_coeff",
    "SCATTER": "axis",
    "SHUFFLE": "reshape_dims zero_is_placeholder first_transpose second_transpose",
    "SLICE": "start stride",
    "TOPK": "k",
}


def is_idle(layer: Any, kind: str, name: str) -> bool:
    """Any other must have its default: nothing, zero, or the first of its choices."""
    if name in _OF_THE_RESULT or name in _READ_IF_NEEDED.get(kind, "").split():
        return True
    try:
        value = getattr(layer, name)
    except RuntimeError:  # Some cannot be read until they are set.
        return True
    if hasattr(value, "__len__"):  # An unset Dims has a negative length.
        return bool(value.__len__() <= 0)
    return not getattr(value, "value", value)
