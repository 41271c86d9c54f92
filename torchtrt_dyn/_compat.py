"""Every private name taken from PyTorch or Torch-TensorRT, and how their releases differ.

Import `trt` from here: on TensorRT-RTX, `tensorrt` exists only once Torch-TensorRT is imported.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from . import releases  # isort: split

import torch
from packaging.version import Version

with releases.importing(), releases.explaining_moved_names():
    import torch_tensorrt
    from torch._decomp import get_decompositions as pytorchs_decompositions
    from torch._decomp import meta_table as META_KERNELS
    from torch._dispatch.python import enable_python_dispatcher
    from torch._dynamo.convert_frame import compile_lock
    from torch._dynamo.eval_frame import innermost_backend
    from torch._dynamo.output_graph import OutputGraph
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._export.serde import serialize as serde
    from torch._export.utils import _detect_fake_mode_from_gm
    from torch._export.utils import _is_preservable_cia_op as is_preservable_composite
    from torch._guards import CompileContext, TracingContext
    from torch._library.custom_ops import CustomOpDef
    from torch._library.fake_impl import FakeImplCtx
    from torch._ops import OpOverload, OpOverloadPacket
    from torch._subclasses.fake_impls import op_implementations_dict as FAKE_KERNELS
    from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
    from torch.export import _trace as export_trace
    from torch.export import exported_program
    from torch.export.exported_program import (
        _override_composite_implicit_decomp as overriding_composites,
    )
    from torch.export.pt2_archive import _package as pt2_package
    from torch.fx.experimental.proxy_tensor import get_proxy_mode
    from torch.fx.experimental.symbolic_shapes import (
        ConstraintViolationError,
        DimConstraints,
        ShapeEnv,
        canonicalize_bool_expr,
    )
    from torch.utils import _pytree as pytree
    from torch.utils._sympy.functions import (
        CeilToInt,
        FloorDiv,
        IntTrueDiv,
        Max,
        Min,
        Mod,
        PythonMod,
    )
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.numbers import int_oo
    from torch.utils._sympy.printers import PythonPrinter
    from torch.utils._sympy.reference import PythonReferenceAnalysis
    from torch.utils._sympy.value_ranges import SymPyValueRangeAnalysis, ValueRanges
    from torch_tensorrt import _compile as top_level
    from torch_tensorrt.dynamo import _compiler as compiler
    from torch_tensorrt.dynamo import _refit as refit
    from torch_tensorrt.dynamo._engine_cache import BaseEngineCache
    from torch_tensorrt.dynamo.backend import backends
    from torch_tensorrt.dynamo.conversion import _conversion as conversion
    from torch_tensorrt.dynamo.conversion._ConversionContext import ConversionContext
    from torch_tensorrt.dynamo.conversion._ConverterRegistry import (
        DYNAMO_ATEN_CONVERTERS,
        DYNAMO_CONVERTERS,
        ConverterRegistry,
        ConverterSupport,
    )
    from torch_tensorrt.dynamo.conversion._TRTInterpreter import TRTInterpreter
    from torch_tensorrt.dynamo.conversion.converter_utils import get_trt_tensor
    from torch_tensorrt.dynamo.lowering._decomposition_groups import TORCH_TRT_DECOMPOSITIONS
    from torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass import (
        ATEN_POST_LOWERING_PASSES,
    )
    from torch_tensorrt.dynamo.partitioning import common as partitioning
    from torch_tensorrt.dynamo.partitioning._adjacency_partitioner import TRTPartitioner
    from torch_tensorrt.logging import _LOGGER as TENSORRT_LOG

import tensorrt as trt

__all__ = [
    "ATEN_POST_LOWERING_PASSES",
    "DYNAMO_ATEN_CONVERTERS",
    "DYNAMO_CONVERTERS",
    "FAKE_KERNELS",
    "META_KERNELS",
    "TENSORRT_LOG",
    "TORCH_TRT_DECOMPOSITIONS",
    "BaseEngineCache",
    "CeilToInt",
    "CompileContext",
    "ConstraintViolationError",
    "ConversionContext",
    "ConverterRegistry",
    "ConverterSupport",
    "CustomOpDef",
    "DimConstraints",
    "FakeImplCtx",
    "FakeTensor",
    "FloorDiv",
    "InstructionTranslator",
    "IntTrueDiv",
    "Max",
    "Min",
    "Mod",
    "OpOverload",
    "OpOverloadPacket",
    "OutputGraph",
    "PythonMod",
    "PythonPrinter",
    "PythonReferenceAnalysis",
    "ShapeEnv",
    "SymPyValueRangeAnalysis",
    "TRTInterpreter",
    "TRTPartitioner",
    "TracingContext",
    "ValueRanges",
    "backends",
    "canonicalize_bool_expr",
    "compile_lock",
    "compiler",
    "conversion",
    "enable_python_dispatcher",
    "export_trace",
    "exported_program",
    "fake_mode_of",
    "get_proxy_mode",
    "get_trt_tensor",
    "innermost_backend",
    "int_oo",
    "is_preservable_composite",
    "overriding_composites",
    "partitioning",
    "pt2_package",
    "pytorchs_decompositions",
    "pytree",
    "refit",
    "serde",
    "sympy_interp",
    "top_level",
    "torch_tensorrt",
    "trt",
    "unset_fake_temporarily",
]

fake_mode_of: Callable[[Any], Any] = _detect_fake_mode_from_gm

IS_RTX: bool = torch_tensorrt.ENABLED_FEATURES.tensorrt_rtx

# Its operators, which importing it registers.
TORCHVISION: Any = (
    find_spec("torchvision") and import_module("torchvision") and torch.ops.torchvision
)

RELEASE = Version(torch_tensorrt.__version__).release[:2]

# Earlier runtimes bind an empty output to null, pass an integer at rank 0, and ignore a failed run.
REPORTS_FAILED_RUNS = BINDS_EMPTY_OUTPUTS = BINDS_INTEGERS_AT_THEIR_RANK = RELEASE >= (2, 15)
RETURNS_SIZES_AS_NUMBERS = RELEASE >= (2, 15)

# Plain TensorRT and earlier releases take every int8 or fp8 tensor for a quantized one.
MOVES_INT8_AND_FP8 = IS_RTX and Version(trt.__version__) >= Version("1.5")

SAMPLES_VOLUMES = not IS_RTX or Version(trt.__version__) >= Version("1.6")

UPDATES_CACHES_IN_PLACE = torch.ops.aten.slice_scatter.default in DYNAMO_ATEN_CONVERTERS


# Whether stock turns a write to a cache of this shape into an update of the engine's input.
updates_cache_in_place: Any = getattr(
    sys.modules.get("torch_tensorrt.dynamo.lowering._buffer_lifting"),
    "_kv_write_will_alias",
    lambda node, shape: False,
)
