"""Patches to how Torch-TensorRT compiles an exported program."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

import sympy
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from .._compat import compile_lock, compiler, fake_mode_of, pytree, refit, top_level
from ..errors import Blocker, warn
from ..graph.input_sizes import InputSizes, repair_loaded_sizes, spans_of, user_inputs
from ..graph.limits import refuse_huge_tensors
from ..graph.programs import shape_env_of, with_own_graph
from ..guards.enforcement import settle, settle_values
from ..guards.reading import read_program
from ..guards.record import Record
from ..switch import setting
from .profiles import admitting_least_sizes, building_profiles_for
from .scopes import is_own_export
from .shape_env import keeping_ranges, keeping_sizes_apart


def sizes_and_record(program: ExportedProgram) -> tuple[InputSizes, Record]:
    """A program's sizes over the ranges that it was exported for, and all of its guards."""
    repair_loaded_sizes(program)
    sizes, env = InputSizes(user_inputs(program)), shape_env_of(program)
    if env is None:
        return sizes, Record()
    record = read_program(program, sizes, env, _saved_guards(program, env))
    sizes.publish_names()
    record.is_exported = True
    record.profiles = record.profiles or [sizes.spans | sizes.declared(program, record.box_counts)]
    sizes.keep_to(record.profiles)
    return sizes, record


def _saved_guards(program: ExportedProgram, env: Any) -> list[sympy.Basic]:
    """A saved program keeps its `Dim.AUTO` guards as source code. Running it records them again."""
    if not program._guards_code or env.var_to_sources:  # Only a fresh trace has sources.
        return []
    module = program.module()
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    with compile_lock, keeping_ranges():
        getattr(module, "_guards_fn", lambda *_: None)(*inputs)
    return [guard.expr for guard in env.guards]


@contextmanager
def reading_programs() -> Iterator[None]:
    stock = compiler.pre_export_lowering

    def lower(program: ExportedProgram, *args: Any) -> Any:
        refuse_huge_tensors(program.graph)
        # Stock strips the checks from the graph that it is given, which is the user's.
        program = with_own_graph(program)
        sizes_and_record(program)
        warn(*_merged_inputs(program))
        decompose = program.run_decompositions

        def run_decompositions(*args: Any, **kwargs: Any) -> Any:
            with compile_lock, keeping_sizes_apart(), setting(is_own_export, True):
                return decompose(*args, **kwargs)

        vars(program)["run_decompositions"] = run_decompositions
        return stock(program, *args)

    with (
        patch.object(compiler, "pre_export_lowering", lower),
        patch.object(refit, "pre_export_lowering", lower),
    ):
        yield


def _merged_inputs(program: ExportedProgram) -> Iterator[Blocker]:
    """PyTorch traces two inputs as one if they have one example."""
    examples = pytree.tree_leaves(program.example_inputs)
    for node, example in zip(user_inputs(program), examples, strict=False):
        is_repeated = hasattr(example, "shape") and sum(example is x for x in examples) > 1
        if is_repeated and not node.users:
            problem = (
                f"The input {node.name} is not read: it shares its example tensor with another."
            )
            yield Blocker("export", problem, None, "Give each input a tensor of its own.")


def settling_guards(entry_point: str) -> AbstractContextManager[object]:
    """Before one of the functions that take a lowered graph and the user's `Input`s."""
    stock = getattr(compiler, entry_point)

    def settled(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
        env = getattr(fake_mode_of(module), "shape_env", None)
        if not (env and (record := Record.of(env)).is_exported):
            return stock(module, *args, **kwargs)
        sizes = InputSizes(module.graph.find_nodes(op="placeholder"))
        sizes.keep_to(record.profiles)
        specs = _input_specs(module, *(args[:2] or [kwargs["inputs"]]))
        spans = {axis: spans_of(specs.get(axis.node)) for axis in sizes.axes}
        sizes.ask({a: s[a.index] for a, s in spans.items() if a.index is not None and s[a.index :]})
        if sizes.env:
            settle(module, sizes)
        settle_values(module, sizes, record)
        with admitting_least_sizes(sizes), building_profiles_for(sizes):
            return stock(module, *args, **kwargs)

    return patch.object(compiler, entry_point, settled)


def _input_specs(module: GraphModule, args: Any, kwargs: Any = None) -> dict[Node, Any]:
    placeholders = module.graph.find_nodes(op="placeholder")
    specs = dict(zip(placeholders, pytree.tree_leaves(args), strict=False))
    return specs | {node: kwargs[node.name] for node in placeholders if node.name in (kwargs or {})}


def passing_plain_outputs() -> AbstractContextManager[object]:
    """Stock takes each output for a node, and crashes on None or a number."""
    stock = compiler.compile_module

    def compile_module(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
        output = module.graph.output_node()
        results: Any = output.args[0]
        if not isinstance(results, list | tuple) or not output.all_input_nodes:
            return stock(module, *args, **kwargs)
        plain = {i: result for i, result in enumerate(results) if not isinstance(result, Node)}
        if plain:
            output.args = (_with(results, dict.fromkeys(plain, output.all_input_nodes[0])),)
        compiled = stock(module, *args, **kwargs)
        if plain:
            output = compiled.graph.output_node()
            output.args = (_with(output.args[0], plain),)
            compiled.recompile()
        return compiled

    return patch.object(compiler, "compile_module", compile_module)


def _with(results: Any, changes: dict[int, Any]) -> tuple[Any, ...]:
    return tuple(changes.get(index, result) for index, result in enumerate(results))


def exporting_with(export: Callable[..., ExportedProgram]) -> AbstractContextManager[object]:
    """`torch_tensorrt.compile` would refuse every guard that it cannot prove over the range."""
    stock = top_level.dynamo_trace

    def trace(model: Any, inputs: Any, *, kwarg_inputs: Any = None, **settings: Any) -> Any:
        # Stock exports quantized models in a mode of ModelOpt's.
        is_quantized = any(type(m).__module__.startswith("modelopt.") for m in model.modules())
        if is_quantized or settings.get("strict"):
            return stock(model, inputs, kwarg_inputs=kwarg_inputs, **settings)
        return export(model, inputs, kwarg_inputs)

    return patch.object(top_level, "dynamo_trace", trace)
