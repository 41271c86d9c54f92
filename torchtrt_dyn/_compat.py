"""Every private name taken from PyTorch or Torch-TensorRT, and how their releases differ.

Import `trt` from here: on TensorRT-RTX, `tensorrt` exists only once Torch-TensorRT is imported.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from inspect import unwrap
from pkgutil import resolve_name
from typing import Any

from ._importing import RELEASE, explaining_moved_names, importing  # isort: split

import torch
from packaging.version import Version

with importing(), explaining_moved_names():
    import torch_tensorrt
    from torch import _check as check_size
    from torch import _check_value as check_size_value
    from torch._C import DispatchKey
    from torch._decomp import get_decompositions as pytorchs_decompositions
    from torch._decomp import meta_table as META_KERNELS
    from torch._dispatch.python import enable_python_dispatcher
    from torch._dynamo import config as dynamo_config
    from torch._dynamo.convert_frame import compile_lock as DYNAMO_LOCK
    from torch._dynamo.decorators import mark_dynamic, mark_static_address
    from torch._dynamo.eval_frame import innermost_backend
    from torch._dynamo.output_graph import OutputGraph
    from torch._export import utils as export_utils
    from torch._export.serde import serialize as serde
    from torch._export.utils import _detect_fake_mode_from_gm, apply_runtime_assertion_pass
    from torch._export.utils import _is_preservable_cia_op as is_preservable_composite
    from torch._export.verifier import TrainingIRVerifier
    from torch._functorch.aot_autograd import aot_export_joint_simple
    from torch._guards import CompileContext, TracingContext, detect_fake_mode
    from torch._library.custom_ops import CustomOpDef
    from torch._library.fake_impl import FakeImplCtx
    from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
    from torch._subclasses.fake_impls import fast_detach
    from torch._subclasses.fake_impls import op_implementations_dict as FAKE_KERNELS
    from torch._subclasses.fake_tensor import (
        FakeTensor,
        disable_fake_tensor_cache,
        in_kernel_invocation_manager,
        unset_fake_temporarily,
    )
    from torch._subclasses.functional_tensor import (
        FunctionalTensor,
        FunctionalTensorMode,
        dispatch_functionalize,
    )
    from torch.export import _trace as export_trace
    from torch.export.exported_program import (
        _override_composite_implicit_decomp as overriding_composites,
    )
    from torch.export.exported_program import (
        _split_decomp_table_to_cia_and_python_decomp as split_decompositions,
    )
    from torch.export.pt2_archive import _package as pt2_package
    from torch.fx._pytree import register_pytree_flatten_spec as register_flattening
    from torch.fx.experimental import recording, sym_node, symbolic_shapes
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
    from torch.fx.experimental.sym_node import SymNode
    from torch.fx.experimental.symbolic_shapes import (
        ConstraintViolationError,
        DimConstraints,
        GuardOnDataDependentSymNode,
        ShapeEnv,
        canonicalize_bool_expr,
        guard_or_false,
        rebind_unbacked,
        statically_known_true,
    )
    from torch.nn.modules.module import _global_buffer_registration_hooks as BUFFER_HOOKS
    from torch.utils import _pytree as pytree
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._sympy import functions as size_functions
    from torch.utils._sympy.functions import (
        CeilToInt,
        FloorDiv,
        IntTrueDiv,
        Max,
        Min,
        Mod,
        PythonMod,
        Where,
    )
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.numbers import int_oo
    from torch.utils._sympy.printers import PythonPrinter
    from torch.utils._sympy.reference import PythonReferenceAnalysis
    from torch.utils._sympy.value_ranges import SymPyValueRangeAnalysis, ValueRanges
    from torch_tensorrt.dynamo import _compiler as compiler
    from torch_tensorrt.dynamo import _defaults as stock_defaults
    from torch_tensorrt.dynamo import utils as stock_utils
    from torch_tensorrt.dynamo._compiler import compile_module, interpret_module_to_result
    from torch_tensorrt.dynamo._engine_cache import DiskEngineCache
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
    from torch_tensorrt.dynamo.lowering import (
        get_decompositions,
        post_lowering,
        pre_export_lowering,
    )
    from torch_tensorrt.dynamo.lowering._decomposition_groups import TORCH_TRT_DECOMPOSITIONS
    from torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass import (
        ATEN_POST_LOWERING_PASSES,
    )
    from torch_tensorrt.dynamo.partitioning import construct_submodule_inputs as inputs_of_engine
    from torch_tensorrt.dynamo.partitioning import get_graph_converter_support
    from torch_tensorrt.dynamo.utils import (
        deallocate_module,
        prepare_inputs,
        to_torch_tensorrt_device,
    )
    from torch_tensorrt.logging import _LOGGER as TENSORRT_LOG

import tensorrt as trt


def verified(owner: str, names: str) -> set[str]:
    """Names that the pack knows only as text, as in a stack. The import fails if one has moved."""
    with explaining_moved_names():
        for name in names.split():
            getattr(resolve_name(owner), name)
    return set(names.split())


def require(holds: object, name: str) -> None:
    with explaining_moved_names():
        if not holds:
            raise AttributeError(name)


fake_mode_of: Callable[[Any], Any] = _detect_fake_mode_from_gm
sym_sqrt_operator: Any = resolve_name("torch:_sym_sqrt")

filter_decomposition_table: Callable[[Any, Any], Any] = lambda table, module: table  # noqa: E731
if RELEASE >= (2, 15):
    with explaining_moved_names():
        filter_decomposition_table = compiler.filter_decomposition_table
if RELEASE >= (2, 14):
    verified(compiler.__name__, "_binding_name_specs _resolve_pytree_binding_names")
verified(stock_utils.__name__, "get_torch_inputs check_output_equal")
verified(compiler.__name__, "get_flat_args_with_check")
verified(backends.__name__, "repair_input_aliasing remove_detach prepare_inputs")

IS_RTX: bool = torch_tensorrt.ENABLED_FEATURES.tensorrt_rtx

# Its operators, which importing it registers.
TORCHVISION: Any = (
    find_spec("torchvision") and import_module("torchvision") and torch.ops.torchvision
)

# Earlier runtimes bind an empty output to null, pass an integer at rank 0, and ignore a failed run.
REPORTS_FAILED_RUNS = BINDS_EMPTY_OUTPUTS = BINDS_INTEGERS_AT_THEIR_RANK = RELEASE >= (2, 15)

# Plain TensorRT and earlier releases take every int8 or fp8 tensor for a quantized one.
MOVES_INT8_AND_FP8 = IS_RTX and Version(trt.__version__) >= Version("1.5")

SAMPLES_VOLUMES = Version(trt.__version__) >= Version("1.6" if IS_RTX else "11.2.1")

# Earlier runtimes cannot bind an output to the memory of an input.
UPDATES_CACHES_IN_PLACE = RELEASE >= (2, 14)
_CONTEXT: Any = sys.modules[ConversionContext.__module__]
if UPDATES_CACHES_IN_PLACE:
    verified(_CONTEXT.__name__, "AliasedOutput AliasKind")


def note_aliased_output(ctx: ConversionContext, output: trt.ITensor, input_name: str) -> None:
    kind = _CONTEXT.AliasKind.KV_CACHE_UPDATE
    ctx.aliased_outputs.append(_CONTEXT.AliasedOutput(output, input_name, kind))


# These are patched only while PyTorch traces, which would be late to find that one has moved.
verified(f"{symbolic_shapes.__name__}:ShapeEnv", "_log_guard _set_replacement _refine_ranges")
verified(f"{symbolic_shapes.__name__}:ShapeEnv", "_maybe_evaluate_static _update_version_counter")
verified(f"{sym_node.__name__}:SymNode", "guard_bool guard_int guard_float")
verified(symbolic_shapes.__name__, "_has_uninterpretable_sympy_function")
verified(export_utils.__name__, "_materialize_cpp_cia_ops")
verified(export_trace.__name__, "produce_guards_and_solve_constraints _detect_attribute_assignment")
for _name in ("_expr", "_expr_cache")[: 1 + (RELEASE >= (2, 14))]:
    require(_name in SymNode.__init__.__code__.co_names, f"SymNode.{_name}")


def rewrite_size(size: torch.SymInt, expr: Any) -> None:
    """Give a size another formula for the same value."""
    vars(size.node).update(_expr=expr, _expr_cache=None)


def was_written(x: Any) -> bool:
    """Of an input of a function that is being functionalized."""
    return isinstance(x, FunctionalTensor) and torch._functionalize_has_data_mutation(x.elem)  # type: ignore[attr-defined]


def fake_like(x: FakeTensor) -> FakeTensor:
    """With memory of its own, unless it lies inside another tensor. It takes no dispatch."""
    if isinstance(offset := x.storage_offset(), torch.SymInt) or offset or x.is_conj():
        return fast_detach(x.fake_mode, x)  # type: ignore[return-value]
    shape_env: Any = x.fake_mode.shape_env
    with in_kernel_invocation_manager(x.fake_mode), shape_env.suppress_guards():
        memory = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
    return FakeTensor(x.fake_mode, memory, x.fake_device)


def member_since(release: tuple[int, int], owner: object, name: str, before: Any = None) -> Any:
    """A member that later releases have. If one of those has moved it, this raises."""
    with explaining_moved_names():
        return getattr(owner, name) if release <= RELEASE else before


# A tensor has each of these marks only if it was given one, so no use would miss its name.
_marked = torch.empty(2, device="cpu")
mark_dynamic(_marked, 0, min=2, max=3)
mark_static_address(_marked)
for _mark in "_dynamo_dynamic_range", "_dynamo_static_input_type":
    require(hasattr(_marked, _mark), _mark)
verified(f"{symbolic_shapes.__name__}:StatelessSymbolicContext", "constraint_sizes")


@contextmanager
def outside_the_trace() -> Iterator[None]:
    """No mode sees what happens to a tensor here."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield
