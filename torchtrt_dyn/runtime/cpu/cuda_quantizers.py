"""ModelOpt rounds to NVFP4 only on a GPU. With none, eager gets the format's own definition."""

from collections.abc import Sequence
from typing import Any

from ...intercepting import Args, Func, Intercepting, Kwargs
from ...network.formats import NVFP4_BLOCK, outer_scale, rounded_to_nvfp4

IN_BLOCKS = "tensorrt.dynamic_block_quantize_op"


def is_nvfp4(arguments: Sequence[Any]) -> bool:
    """The operator takes the bits of a value and of its exponent, and then those of a scale."""
    return arguments[1] == NVFP4_BLOCK and tuple(arguments[3:7]) == (4, 2, 8, 4)


class QuantizingAsOnCuda(Intercepting):
    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        is_modelopts = "dynamic_block_quantize_op" in getattr(func, "__name__", "")
        if is_modelopts and args[0].is_cpu and is_nvfp4(args):
            return rounded_to_nvfp4(args[0], outer_scale(args[2].max()))
        return func(*args, **kwargs)
