"""How far from eager's an answer may be, given the precision in which the model computes."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch.export import ExportedProgram

from ..compiler.passes.quantization.quantizers import is_quantizer
from ..compiler.settings import honoured
from ..errors import UsageError
from ..graph.nodes import tensors_of
from ..graph.programs import every_node


@dataclass(frozen=True)
class Tolerance:
    relative: float  # To an output's largest value.
    rounding: float = 0  # A change of this share in inputs and in products stands for rounding.
    is_coarse: bool = False  # Rounding is seen all over the outputs, and not only at near ties.

    @classmethod
    def of(cls, program: ExportedProgram, device: torch.device, settings: Any) -> "Tolerance":
        nodes = list(every_node(program.graph))
        dtypes = {x.dtype for node in nodes for x in tensors_of(node)}
        if (settings := honoured(settings, program)).get("enable_autocast"):
            is_bfloat = settings.get("autocast_low_precision_type") == torch.bfloat16
            dtypes.add(torch.bfloat16 if is_bfloat else torch.float16)
        is_quantized = any(map(is_quantizer, nodes)) or torch.float8_e4m3fn in dtypes
        if torch.bfloat16 in dtypes:
            return cls(5e-2, 2**-7, True)
        # On a GPU, float32 products round to TF32, which is as fine as float16.
        if torch.float16 in dtypes or device.type == "cuda":
            return cls(1e-2, 2**-10, True)
        return cls(1e-4, 2**-10 if is_quantized else 1e-6, is_quantized)

    @classmethod
    def given(cls, tolerance: Any) -> "Tolerance | None":
        if tolerance is None:
            return None
        if isinstance(tolerance, bool) or not (isinstance(tolerance, Real) and 0 <= tolerance < 1):  # type: ignore[operator]
            raise UsageError(
                "tolerance is a share of an output's largest value, from 0 to below 1, such as "
                f"0.01. It cannot be {tolerance!r}."
            )
        return cls(float(tolerance))

    def __str__(self) -> str:
        rule = f"An output may be off by {self.relative:g} of its largest value"
        if not self.rounding:
            return f"{rule}, as you set it."
        return f"{rule}, or by as much as rounding moves eager's own."
