"""Every private name taken from PyTorch or Torch-TensorRT, and every difference between releases.

Import `trt` from here: on TensorRT-RTX, `tensorrt` exists only once Torch-TensorRT is imported.
"""

import copy
import inspect
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any
from unittest.mock import patch

from . import releases  # isort: split

import sympy
import torch
from packaging.version import Version

with releases.importing(), releases.explaining_moved_names():
    import torch_tensorrt
    from torch._dynamo.eval_frame import innermost_backend
    from torch._dynamo.output_graph import OutputGraph
    from torch._export.utils import _detect_fake_mode_from_gm, _is_preservable_cia_op
    from torch._guards import TracingContext
    from torch._library.custom_ops import CustomOpDef
    from torch._ops import OpOverload, OpOverloadPacket
    from torch._subclasses.fake_impls import op_implementations_dict as FAKE_KERNELS
    from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
    from torch.export import _trace
    from torch.export.exported_program import ExportedProgram, _override_composite_implicit_decomp
    from torch.fx import GraphModule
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
    from torch_tensorrt.dynamo.conversion._conversion import infer_module_output_dtypes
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
    "TENSORRT_LOG",
    "TORCH_TRT_DECOMPOSITIONS",
    "BaseEngineCache",
    "CeilToInt",
    "ConversionContext",
    "ConverterRegistry",
    "ConverterSupport",
    "CustomOpDef",
    "FloorDiv",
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
    "SymPyValueRangeAnalysis",
    "TRTInterpreter",
    "TRTPartitioner",
    "TracingContext",
    "ValueRanges",
    "backends",
    "canonicalize_bool_expr",
    "compiler",
    "get_trt_tensor",
    "int_oo",
    "partitioning",
    "pytree",
    "refit",
    "sympy_interp",
    "top_level",
    "torch_tensorrt",
    "trt",
    "unset_fake_temporarily",
]

IS_RTX: bool = torch_tensorrt.ENABLED_FEATURES.tensorrt_rtx

# Earlier releases take every int8 or fp8 tensor for a quantized one, and fail to build.
MOVES_INT8_AND_FP8 = not IS_RTX or Version(trt.__version__) >= Version("1.5")

UPDATES_CACHES_IN_PLACE = torch.ops.aten.slice_scatter.default in DYNAMO_ATEN_CONVERTERS


def keeping_copies() -> AbstractContextManager[object]:
    """Torch-TensorRT 2.14 drops `.clone()` and `.contiguous()` before it traces.

    Assigning to the copy then changes the original too, and `.contiguous().view()` fails.
    """
    stock = getattr(backends, "fold_get_attr_item_calls", None)
    if stock is None:
        return nullcontext()

    def fold(graph: GraphModule, *args: Any) -> GraphModule:
        # Only to fold `.item()` does it need to see through a copy.
        def ends_in_item(node: torch.fx.Node) -> bool:
            is_copy = node.target in ("clone", "contiguous", "detach")
            return node.target == "item" or (is_copy and all(map(ends_in_item, node.users)))

        copies = [node for node in graph.graph.nodes if node.target in ("clone", "contiguous")]
        for node in copies:
            if node.op == "call_method" and not ends_in_item(node):
                node.op, node.target = "call_function", getattr(torch.Tensor, node.target)
        folded: GraphModule = stock(graph, *args)
        return folded

    return patch.object(backends, "fold_get_attr_item_calls", fold)


def compiles_for_tensorrt(graph: OutputGraph) -> bool:
    """Whether the graph that Dynamo is tracing will go to one of Torch-TensorRT's backends."""
    wrapper = innermost_backend(graph.compiler_fn)  # type: ignore[arg-type]
    return inspect.getmodule(getattr(wrapper, "compiler_fn", wrapper)) is backends


def preserving_composites(operators: Iterable[OpOverload]) -> AbstractContextManager[object]:
    """Stop tracing from looking inside operators that PyTorch implements with other operators."""
    return _override_composite_implicit_decomp(
        {op: lambda *_, **__: NotImplemented for op in operators if _is_preservable_cia_op(op)}
    )


@contextmanager
def overriding_composite(op: OpOverload, kernel: Callable[..., Any]) -> Iterator[None]:
    """While tracing, try `kernel` in place of the operator's own. It may return NotImplemented."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd

    @op.py_impl(key)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        result = kernel(*args, **kwargs)
        return op._op_dk(key, *args, **kwargs) if result is NotImplemented else result

    try:
        yield
    finally:
        del op.py_kernels[key]
        op._dispatch_cache.clear()


def is_shape_inference(x: torch.Tensor) -> bool:
    """Whether operators on `x` are neither computed nor recorded in a graph."""
    return isinstance(x, FakeTensor) and get_proxy_mode() is None


def shape_env_of(program: ExportedProgram) -> ShapeEnv | None:
    fake_mode = _detect_fake_mode_from_gm(program.graph_module)
    return None if fake_mode is None else fake_mode.shape_env


@contextmanager
def keeping_ranges() -> Iterator[None]:
    """Let a guard such as `w > 20` be a guard, where PyTorch would silently narrow the range."""
    stock = ShapeEnv._refine_ranges

    def refine(env: ShapeEnv, condition: sympy.Basic) -> None:
        if not condition.free_symbols <= env.backed_var_to_val.keys():
            stock(env, condition)

    with patch.object(ShapeEnv, "_refine_ranges", refine):
        yield


@contextmanager
def keeping_sizes_apart() -> Iterator[None]:
    """Let a guard such as `h == w` be a guard, where PyTorch would silently merge the two sizes."""
    stock = ShapeEnv._set_replacement

    def replace(env: ShapeEnv, symbol: sympy.Symbol, *args: Any) -> None:
        if symbol in env.replacements or symbol not in env.backed_var_to_val:
            stock(env, symbol, *args)

    with keeping_ranges(), patch.object(ShapeEnv, "_set_replacement", replace):
        yield


@contextmanager
def accepting_narrowed_ranges() -> Iterator[None]:
    """Let export finish whatever became of the ranges, and not search for fixes to suggest."""
    stock = _trace.produce_guards_and_solve_constraints  # type: ignore[attr-defined]

    def relate_sizes(*args: Any, **kwargs: Any) -> None:
        with suppress(ConstraintViolationError):
            stock(*args, **kwargs)

    with (
        patch.object(_trace, "produce_guards_and_solve_constraints", relate_sizes),
        patch.multiple(DimConstraints, solve=lambda _: None, prettify_results=lambda *_: ""),
    ):
        yield


def asserting_ratios() -> AbstractContextManager[object]:
    """PyTorch crashes when it writes a guard such as `int(h / w) == 2` into a graph."""

    def recorded(rounding: Callable[[Any], int]) -> Any:
        def apply(x: Any, dtype: torch.dtype) -> Any:
            if isinstance(x, torch.fx.Proxy):
                return x.tracer.create_proxy("call_function", rounding, (x,), {})
            return rounding(x)

        return staticmethod(apply)

    return patch.multiple(
        PythonReferenceAnalysis,
        int_truediv=staticmethod(operator.truediv),
        trunc_to_int=recorded(math.trunc),
        floor_to_int=recorded(math.floor),
        ceil_to_int=recorded(math.ceil),
        round_to_int=recorded(round),
    )


def with_own_graph(program: ExportedProgram) -> ExportedProgram:
    """A copy that shares the weights."""
    graph = copy.deepcopy(program.graph)
    for new, old in zip(graph.nodes, program.graph.nodes, strict=True):
        new.name = old.name  # Copying renames an argument called `input`.
    copied = copy.copy(program)
    copied._graph_module = GraphModule(program.graph_module, graph)
    copied._graph_module.meta.update(program.graph_module.meta)
    return copied


def without_checks(program: ExportedProgram) -> ExportedProgram:
    """A copy that also runs where its guards fail. Most of them only say that a size is not 1."""
    copied = with_own_graph(program)
    for node in copied.graph.find_nodes(
        op="call_function", target=torch.ops.aten._assert_scalar.default
    ):
        copied.graph.erase_node(node)
    copied._guards_code = []
    return copied


def saved_guards(program: ExportedProgram, env: ShapeEnv) -> list[sympy.Basic]:
    """A saved program keeps its `Dim.AUTO` guards as source code. Running it records them again."""
    if not program._guards_code or env.var_to_sources:  # Only a fresh trace has sources.
        return []
    module = program.module()
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    with keeping_ranges():
        getattr(module, "_guards_fn", lambda *_: None)(*inputs)
    return [guard.expr for guard in env.guards]


def convert_to_network(graph: GraphModule, inputs: Any, settings: Any) -> tuple[Any, Any]:
    """Run Torch-TensorRT's conversion up to the build. Returns its interpreter and the config."""
    dtypes = infer_module_output_dtypes(graph, truncate_double=settings.truncate_double)
    interpreter = TRTInterpreter(graph, inputs, dtypes, compilation_settings=settings)
    interpreter._construct_trt_network_def()
    config = interpreter._populate_trt_builder_config()
    names_gpus = getattr(settings, "target_compute_capabilities", None)
    if IS_RTX and not (names_gpus or torch.cuda.is_available()):
        # 2.15 builds for the current GPU. With none named, the plan suits every RTX GPU.
        config.num_compute_capabilities = 0
    return interpreter, config
