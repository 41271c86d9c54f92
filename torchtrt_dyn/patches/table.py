"""Every patch that lasts from the import on. A test holds docs/patches.md to this table."""

import sys

from ..api import export_for_stock
from ..capture import cuda_autocast, scopes
from ..capture.plain import export_plainly
from ..compiler import backend, entry_points, interface, profiles, refitting, settings, status
from ..dispatch import subgraphs
from ..runtime import saving
from ..runtime.cuda_graphs import refuse_unsafe_capture
from ..runtime.gpus import aim_at_this_card
from ..runtime.monitor import with_a_monitor
from . import engine_cache, interpreter, other_releases, output_shapes, partitioning
from .example_tensors import make_example
from .patch import Patch

_DYNAMO = "torch_tensorrt.dynamo"
_COMPILER, _BACKEND = f"{_DYNAMO}._compiler", f"{_DYNAMO}.backend.backends"
_INTERPRETER = f"{_DYNAMO}.conversion._TRTInterpreter"
_PARTITIONER = f"{_DYNAMO}.partitioning._adjacency_partitioner"
_GLOBAL_PARTITIONER = f"{_DYNAMO}.partitioning._global_partitioner"

_SHAPES = "PyTorch infers shapes for the example, and the pack needs them for the whole range."
_DRIVER = "Stock strips a program's guards and drops its writes, so the pack has its own driver."
_REFIT = "A refit must lower the new weights' graph as the engine's was lowered."
_UINT8 = "Stock leaves most uint8 results to PyTorch, but the pack's converters carry them."

# fmt: off
PATCHES = [
    Patch("torch.export._trace:_export", export_plainly, _SHAPES),
    Patch("torch.export.exported_program:_decompose_exported_program",
          scopes.export_over_ranges, _SHAPES),
    Patch("torch._dynamo.symbolic_convert:InstructionTranslator.run",
          scopes.translate_over_ranges, _SHAPES),
    Patch("torch:autocast.__init__", cuda_autocast.note_what_is_asked_for,
          "With no GPU, a decorator forgets that it was to be on. This only notes that."),

    Patch("torch_tensorrt:compile", settings.honour_precisions,
          "Stock takes `enabled_precisions`, and ignores it."),
    Patch("torch_tensorrt._compile:dynamo_trace", export_for_stock,
          "Stock's export refuses every condition that it cannot prove over the range."),
    Patch(f"{_COMPILER}:compile", entry_points.compile, _DRIVER, everywhere=True),
    Patch(f"{_COMPILER}:cross_compile_for_windows", entry_points.compile_for_windows, _DRIVER,
          everywhere=True),
    Patch(f"{_COMPILER}:convert_exported_program_to_serialized_trt_engine",
          entry_points.convert_to_plan, _DRIVER, everywhere=True),
    Patch("torch_tensorrt._compile:save", saving.save,
          "Stock saves neither state nor a size that depends on values.",
          since=(2, 14), everywhere=True),
    Patch("torch_tensorrt._compile:load", saving.load,
          "A loaded engine would keep to its first profile.", since=(2, 14), everywhere=True),
    Patch(f"{_DYNAMO}._refit:refit_module_weights", refitting.refit, _REFIT, everywhere=True),
    Patch(f"{_DYNAMO}._refit:pre_export_lowering", refitting.decompose, _REFIT),
    Patch(f"{_DYNAMO}._refit:post_lowering", refitting.finish, _REFIT),
    Patch(f"{_BACKEND}:parse_dynamo_kwargs", backend.parse_options,
          "Stock drops the option `freeze_weights`, which it does not know."),
    Patch(f"{_BACKEND}:_pretraced_backend", backend.compile_graph,
          "Stock would drop a graph's writes, and build it for one range only."),

    Patch(f"{_DYNAMO}.conversion._ConverterRegistry:ConverterRegistry.__getitem__",
          partitioning.find_converter,
          "A node that the pack declines would go on to stock's converter, which may be wrong."),
    Patch(f"{_DYNAMO}.conversion._ConverterRegistry:ConverterRegistry.validate_invariants",
          lambda stock, registry: None,
          "Each lookup of one converter would first check the types of all the others."),
    *(Patch(f"{_DYNAMO}.partitioning:{name}_partition", interface.in_the_models_order,
            "An engine's inputs and outputs would be in the order in which the graph uses them.")
      for name in ("fast", "global")),
    *(Patch(f"{_DYNAMO}.partitioning:{name}_partition", status.with_status_outputs,
            "After a run that fails halfway, the runtime returns an earlier call's outputs.",
            before=(2, 15))
      for name in ("fast", "global")),
    Patch(f"{_PARTITIONER}:TRTPartitioner.find_deps", partitioning.find_dependencies,
          "A float or a condition cannot pass from one engine to the next."),
    Patch(f"{_PARTITIONER}:TRTPartitioner.remove_small_acc_subgraphs",
          partitioning.remove_idle_engines,
          "Stock crashes on a part of the graph that holds nothing but assertions."),
    Patch(f"{_DYNAMO}.partitioning.common:construct_dynamic_input", profiles.describe_input,
          "Stock takes opt from the example, and lets a batch be 1 but not `3 * batch` be 3."),
    Patch(f"{_INTERPRETER}:TRTInterpreter.run_node", subgraphs.run_node,
          "Stock takes the body of a loop for a weight."),
    Patch(f"{_INTERPRETER}:TRTInterpreter.output", interpreter.finish_network,
          "The runtime mishandles repeated or empty outputs, and stock only numbers them."),
    Patch(f"{_DYNAMO}.conversion.converter_utils:_LOGGER.warning", interpreter.warn_of_news,
          "Stock warns of each float or condition that it cannot describe in a layer's name."),
    Patch(f"{_DYNAMO}._engine_cache:BaseEngineCache.get_hash", engine_cache.hash_with_converters,
          "Stock's key lacks the converters, arguments, loop bodies and shapes of weights."),
    Patch("torch_tensorrt.runtime._cudagraphs:get_cuda_graph_module", refuse_unsafe_capture,
          "A CUDA graph would write to copies of the inputs, or replay an old integer."),
    Patch(f"{_INTERPRETER}:TRTInterpreter._populate_trt_builder_config", aim_at_this_card,
          "By itself, TensorRT-RTX builds neither for sm_75 nor for sm_90."),
    Patch(f"{_INTERPRETER}:TRTInterpreter._populate_trt_builder_config", with_a_monitor,
          "The builder would show no progress, and would not heed Ctrl-C."),
    Patch("torch_tensorrt:Input.example_tensor", make_example,
          "Stock allocates an example of any size, and warns where no dtype is given."),

    Patch(f"{_INTERPRETER}:TRTInterpreter.call_function", other_releases.call_with_node,
          "A converter is not told which node it converts.", before=(2, 14)),
    Patch("torch.export._trace:make_constraints", other_releases.constrain_keywords_once,
          "Export would count twice what a model takes through `**kwargs`.", before=(2, 14)),
    Patch("torch._meta_registrations:div_rtn", lambda stock, a, b: a // b,
          "This branches on a remainder, so a pooling would fix a parity.", before=(2, 14)),
    Patch(f"{_DYNAMO}.utils:extract_var_range_info", other_releases.describe_range,
          "Stock crashes on an integer argument, which has no least value.", before=(2, 14)),
    Patch(f"{_BACKEND}:prepare_inputs", other_releases.describe_complex_inputs,
          "`Input` has no complex dtype.", before=(2, 14)),
    Patch(f"{_DYNAMO}.lowering._decompositions:torch_disabled_decompositions",
          other_releases.with_attention,
          "PyTorch would pick an attention kernel that has no converter.", before=(2, 14)),

    Patch(f"{_DYNAMO}.lowering.passes.batch_cheap_fx_cleanups:apply_normalize_negative_slice_stop",
          lambda stock, module: False,
          "This pass turns `x[:-n]` into all of `x` where `n` is 0.", since=(2, 15)),
    Patch(f"{_GLOBAL_PARTITIONER}:TorchTensorRTOperatorSupport._exceeds_max_tensor_rank",
          other_releases.exceeds_rank,
          "Stock refuses a node with too many axes before the pack can say why.", since=(2, 15)),
    *(Patch(f"{module}:makes_uint8_tensor", other_releases.makes_uint8, _UINT8, since=(2, 15))
      for module in (_INTERPRETER, _PARTITIONER, _GLOBAL_PARTITIONER,
                     f"{_DYNAMO}.partitioning._hierarchical_partitioner")),
]
# fmt: on

# Its module comes with the C++ runtime.
SAVING = Patch(
    f"{_DYNAMO}.runtime.meta_ops.register_meta_ops:_apply_symbolic_shape_expressions",
    output_shapes.infer_output_shapes,
    "Saving looks for `s0` among the inputs' axes, and does not find it in one of `8 * s0`.",
)


def for_this_installation() -> list[Patch]:
    has_runtime = SAVING.target.partition(":")[0] in sys.modules
    return [patch for patch in (*PATCHES, *[SAVING] * has_runtime) if patch.is_for_this_release]
