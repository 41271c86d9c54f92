"""A compiled module as an exported program, which loads and runs without the pack.

It is written from the graphs at hand. Tracing the module again would need the engines' shapes, and
stock's own way to do without that takes neither state nor sizes from values.
"""

import operator
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as signatures
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .._compat import TrainingIRVerifier, ValueRanges, fake_mode_of, pytree
from ..errors import UsageError
from ..graph.editing import insert_before
from ..graph.nodes import is_size, tensors_of, traced
from ..shapes.guards.assertions import assert_condition, assert_relations
from ..shapes.input_sizes import InputSizes
from .input_check import Dispatcher

aten = torch.ops.aten

# In the `meta` of a module that the pack has compiled: its profiles, and its guards with texts.
CONDITIONS = "torchtrt_dyn_conditions"


def save(stock: Callable[..., Any], module: Any, *args: Any, **options: Any) -> Any:
    """For `torch_tensorrt.save`. The ranges are the module's own, so no inputs are needed."""
    if isinstance(module, Dispatcher):
        raise UsageError(
            "This module holds an engine for each side of a branch, and a file takes one program. "
            "Compile and save each side's range by itself."
        )
    is_ours = isinstance(module, GraphModule) and CONDITIONS in module.meta
    if is_ours and options.get("output_format", "exported_program") == "exported_program":
        module = _Writer(module).program()
        for unneeded in ("inputs", "arg_inputs", "kwarg_inputs", "dynamic_shapes"):
            options.pop(unneeded, None)
    return stock(module, *args, **options)


def load(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """For `torch_tensorrt.load`. No file says that each call is to take a profile that holds it."""
    program = stock(*args, **options)
    for engine in program.constants.values() if isinstance(program, ExportedProgram) else ():
        if getattr(engine, "num_optimization_profiles", 1) > 1:
            engine._auto_select_profiles = True
    return program


class _Writer:
    def __init__(self, compiled: GraphModule) -> None:
        self._compiled, self._mode = compiled, fake_mode_of(compiled)
        self._graph, self._root = Graph(), torch.nn.Module()
        self._specs: dict[Node, InputSpec] = {}
        self._held: dict[int, Node] = {}
        self._state: dict[str, Any] = {}
        self._constants: dict[str, Any] = {}

    def program(self) -> ExportedProgram:
        graph = self._graph
        inputs = [graph.node_copy(x) for x in self._compiled.graph.find_nodes(op="placeholder")]
        for node in inputs:
            node.target, node.args, node.meta = node.name, (), {"val": traced(node)}
            self._specs[node] = InputSpec(InputKind.USER_INPUT, _argument(node, node.name), None)
        self._first, self._output = inputs[0], graph.output(())
        sizes, (profiles, guards) = InputSizes(inputs), self._compiled.meta[CONDITIONS]
        sizes.keep_to(profiles)
        # First, so that a refused call changes no state.
        assert_relations(graph, sizes)
        for holds, text in guards:
            assert_condition(graph, sizes, holds, text)
        results = tuple(pytree.tree_leaves(self._inline(self._compiled, inputs)))
        self._output.args = (results,)
        names, in_spec, out_spec = self._compiled.graph._codegen.pytree_info  # type: ignore[attr-defined]
        return ExportedProgram(
            GraphModule(self._root, graph),
            graph,
            signatures.ExportGraphSignature(
                [self._specs[node] for node in graph.find_nodes(op="placeholder")],
                [OutputSpec(OutputKind.USER_OUTPUT, _argument(x, ""), None) for x in results],
            ),
            self._state,
            self._ranges(sizes),
            [ModuleCallEntry("", ModuleCallSignature([], [], in_spec, out_spec, names))],
            constants=self._constants,
            verifiers=[TrainingIRVerifier],
        )

    def _inline(self, module: GraphModule, inputs: list[Any]) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in (node for node in module.graph.nodes if node.op != "placeholder"):
            args: Any = map_arg(node.args, values.__getitem__)
            is_held = node.op in ("get_attr", "call_module")
            held = attrgetter(node.target)(module) if is_held else None
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                values[node] = self._input_for(held, node.target)
            elif isinstance(held, GraphModule):
                values[node] = self._inline(held, list(args))
            elif is_held:
                values[node] = self._call_engine(held, node, args)
            elif node.target is operator.getitem and isinstance(args[0], tuple | list):
                values[node] = args[0][args[1]]
            elif node.target is operator.index:
                values[node] = args[0]
            elif node.target is torch.clone:
                values[node] = self._add(aten.clone.default, *args, value=traced(args[0]))
            else:
                values[node] = self._add(node.target, *args, value=traced(node))
                values[node].kwargs = map_arg(node.kwargs, values.__getitem__)
        raise AssertionError("a graph has an output")

    def _call_engine(self, module: Any, call: Node, args: Any) -> Any:
        """The operator takes and gives sizes as tensors."""
        tensors, described = [], module.symbolic_shape_expressions["inputs"]
        device = module.settings.device.to(torch.device)
        device = next((x.device for node in self._graph.nodes for x in tensors_of(node)), device)
        for x, facts in zip(args, described, strict=True):
            if is_size(x):
                shape = [1] * facts.get("binding_rank", 0)
                x = self._add(aten.full.default, shape, x, value=self._integer(shape, device))
                x.kwargs = {"dtype": torch.int64, "device": device}
            tensors.append(x)
        if module.engine is None:
            module.setup_engine()
        engine = self._input_for(module.engine, f"{call.target}_engine")
        expected = pytree.tree_leaves(traced(call))
        values = [x if torch.is_tensor(x) else self._integer([], device) for x in expected]
        run = self._add(torch.ops.tensorrt.execute_engine.default, tensors, engine, value=values)
        results = [self._add(operator.getitem, run, i, value=x) for i, x in enumerate(values)]
        for index, x in enumerate(expected):
            if not torch.is_tensor(x):
                results[index] = self._add(aten.item.default, results[index], value=x)
        return results[0] if len(results) == 1 else results

    def _input_for(self, value: Any, path: str) -> Node:
        if id(value) in self._held:
            return self._held[id(value)]
        if isinstance(value, GraphModule):  # The body of a loop or a branch.
            self._root.add_module(name := f"body_{len(self._held)}", value)
            with self._graph.inserting_before(self._output):
                return self._held.setdefault(id(value), self._graph.get_attr(name))
        with self._graph.inserting_before(self._first):
            node = self._held[id(value)] = self._graph.placeholder(path.replace(".", "_"))
        name = node.target = node.name
        if not torch.is_tensor(value):
            node.meta["val"] = argument = signatures.CustomObjArgument(name, "")
            self._specs[node], self._constants[name] = (
                InputSpec(InputKind.CUSTOM_OBJ, argument, name),
                value,
            )
            return node
        node.meta["val"] = self._mode.from_tensor(value.detach(), static_shapes=True)
        self._specs[node] = InputSpec(InputKind.BUFFER, signatures.TensorArgument(name), name, True)
        self._state[name] = value.detach()
        return node

    def _add(self, target: Any, *args: Any, value: object) -> Node:
        return insert_before(self._output, target, *args, value=value)

    def _integer(self, shape: list[int], device: torch.device) -> torch.Tensor:
        with self._mode:
            return torch.empty(shape, dtype=torch.int64, device=device)

    def _ranges(self, sizes: InputSizes) -> dict[Any, Any]:
        values = (x for node in self._graph.nodes for x in pytree.tree_leaves(traced(node)))
        lengths: Any = (
            n for x in values for n in getattr(x, "shape", [x]) if isinstance(n, torch.SymInt)
        )
        ranges = {
            s: n.node.shape_env.var_to_range[s] for n in lengths for s in n.node.expr.free_symbols
        }
        ranges |= {axis.expr: ValueRanges(*sizes.ends(axis)) for axis in sizes.sources.values()}
        return ranges | {s: ValueRanges(span.min, span.max) for s, span in sizes.spans.items()}


def _argument(x: Any, name: str) -> Any:
    if isinstance(value := traced(x), torch.Tensor):
        return signatures.TensorArgument(x.name)
    if isinstance(x, Node) and isinstance(value, torch.SymInt):
        return signatures.SymIntArgument(x.name)
    return signatures.ConstantArgument(name, value)
