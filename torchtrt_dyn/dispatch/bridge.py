"""Values on their way between Torch-TensorRT's interpreter and a converter of the pack."""

import logging
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils.weak import WeakIdKeyDictionary

from .._compat import (
    BINDS_EMPTY_OUTPUTS,
    BINDS_INTEGERS_AT_THEIR_RANK,
    ConversionContext,
    pytree,
    trt,
)
from ..about import PACKAGE
from ..graph.constants import IS_RAW
from ..graph.nodes import (
    describe,
    expression_of,
    is_condition,
    is_size,
    tensors_of,
    traced,
)
from ..graph.subgraphs import subgraph_of
from ..network.builder import Builder
from ..network.dtypes import carrier
from ..network.layers import Layers
from ..network.shape_tensors import ShapeTensors
from ..network.tensor import Number, Op, Tensor
from ..shapes.dim import Size, bounds, expression
from ..shapes.evaluation import surely_varies
from ..shapes.intervals import INT32, INT64, Interval, traced_interval
from ..shapes.ranges import can_be_zero
from ..shapes.real import Real

log = logging.getLogger(PACKAGE)

_ANY_LENGTH = Interval(0, 2**62)  # Below the 2**63 - 1 that stands for an open slice.

_bridges = WeakIdKeyDictionary()


class Bridge:
    """The pack's view of one network: what it knows about each node's value."""

    def __init__(self, ctx: ConversionContext) -> None:
        self._ctx = ctx
        self._layers = Layers(ctx)
        self._sizes = ShapeTensors(self._layers)
        self._net = Builder(self._layers, self._sizes)
        self._values: dict[Node, Any] = {}
        self._output_names: set[str] = set()

    @classmethod
    def of(cls, ctx: ConversionContext) -> "Bridge":
        if ctx not in _bridges:
            _bridges[ctx] = cls(weakref.proxy(ctx))
        bridge: Bridge = _bridges[ctx]
        return bridge

    @property
    def allocator_causes(self) -> list[Node]:
        """The nodes for whose sake the runtime allocates outputs while the engine runs."""
        return self._layers.allocator_causes

    def call(self, function: Callable[..., Any], node: Node, args: Any, kwargs: Any) -> Any:
        """Run a converter on the interpreter's arguments, and remember its result."""
        sources, spec = pytree.tree_flatten((node.args, node.kwargs))
        operands = list(map(self.take, sources, spec.flatten_up_to((args, kwargs))))
        args, kwargs = spec.unflatten(_with_shared_sizes(node, sources, operands))
        result = function(self._net, *args, **kwargs)
        if not all(isinstance(leaf, Tensor | Number) for leaf in pytree.tree_leaves(result)):
            raise TypeError(f"the converter returned {result}, not tensors or sizes")
        if isinstance(result, Tensor):
            result = self._conform(result, traced(node))
        self._values[node] = result
        return result

    def hand_over(self, node: Node) -> Any:
        """A node's result as stock converters and the engine's outputs expect it."""
        is_output = any(user.op == "output" for user in node.users)
        return pytree.tree_map(lambda x: self._give(x, node, is_output), self._values[node])

    def bind(self, node: Node, value: Tensor | Number) -> Any:
        """Give an input of a subgraph its value."""
        self._values[node] = value
        return self.hand_over(node)

    def finish(self, output: Node, results: Any) -> Any:
        """The engine's outputs, after the last changes that its runtime needs."""
        if not BINDS_INTEGERS_AT_THEIR_RANK:
            self._keep_integers_on_the_host(output.graph)
        binds_empty_outputs = BINDS_EMPTY_OUTPUTS or self._ctx.requires_output_allocator
        if not binds_empty_outputs and (empty := _empty_beside_others(output)):
            self._allow_empty_outputs(empty)
        return pytree.tree_map(self._as_output, output.args, results)

    def _keep_integers_on_the_host(self, graph: Graph) -> None:
        """The runtime binds an integer only if it is a shape tensor. An assertion makes it one."""
        for index, node in enumerate(graph.find_nodes(op="placeholder")):
            if is_size(node):
                given = self._ctx.net.get_input(index)
                is_itself = self._layers.add("elementwise", given, given, Op.EQUAL)
                self._layers.assertion(is_itself, f"{given.name} is read on the host")

    def _allow_empty_outputs(self, empty: Node) -> None:
        """An allocator is always asked for at least a byte, so no output is bound to null."""
        self._layers.ask_for_output_allocator()
        log.warning(
            "The engine cannot be captured in a CUDA graph before Torch-TensorRT 2.15, "
            "because an output may be empty: %s",
            describe(empty),
        )

    def _as_output(self, source: object, value: Any) -> Any:
        if not isinstance(value, trt.ITensor):
            return value
        # Stock's `x.sum() + 1` has the shape [1], where eager's has none.
        if getattr(traced(source), "ndim", None) == 0 and len(value.shape):
            return self._layers.add("shuffle", value, reshape_dims=())
        # The interpreter renames its outputs, and drops one that repeats.
        if value.is_network_input or value.name in self._output_names:
            value = self._layers.add("identity", value)
        self._output_names.add(value.name)
        return value

    def take(self, source: object, value: Any) -> Any:
        if not isinstance(source, Node) or subgraph_of(source) or source.meta.get(IS_RAW):
            return value
        if source not in self._values:
            is_integer = is_size(source) or is_condition(source)
            take = self._take_size if is_integer else self._take_tensor
            self._values[source] = take(source, value)
        return self._values[source]

    def _take_size(self, source: Node, value: Any) -> Size:
        if not isinstance(value, trt.ITensor):
            return int(value)
        example = traced(source)
        if isinstance(example, int):
            return example
        limits = Interval(0, 1) if is_condition(source) else INT64
        return self._sizes.value(value, source.name, traced_interval(example, limits))

    def _take_tensor(self, source: Node, value: Any) -> Tensor:
        example = traced(source)
        assert isinstance(example, torch.Tensor)
        if not isinstance(value, trt.ITensor):
            constant = torch.as_tensor(value, device="cpu").to(carrier(example.dtype))
            value = self._layers.weights(constant.contiguous(), source.name)
        # Stock converters do not always keep to the traced dtype, nor to a scalar's rank.
        wide = self._layers.cast(value, carrier(example.dtype))
        lengths = example.shape if example.ndim == len(wide.shape) else [None] * len(wide.shape)
        shape = tuple(
            n if n >= 0 else self._axis(source, wide, i, lengths[i])
            for i, n in enumerate(wide.shape)
        )
        return self._conform(Tensor(wide, shape, example.dtype, self._net), example)

    def _axis(self, source: Node, x: trt.ITensor, axis: int, length: object) -> Size:
        within = traced_interval(length, _ANY_LENGTH)
        return self._sizes.axis(x, axis, f"{source.name}.shape[{axis}]", within)

    def _conform(self, x: Tensor, example: object) -> Tensor:
        """Show TensorRT each size that tracing found static: a convolution needs its channels.

        It takes a reshape, so a size that is not what tracing found is an error, never a crop.
        """
        if not isinstance(example, torch.Tensor):
            return x
        static = {i: n for i, n in enumerate(example.shape) if isinstance(n, int)}
        if x.rank != example.ndim:
            if len(static) < example.ndim:
                raise ValueError(f"got the shape {x.shape} where PyTorch has {example.shape}")
            return self._net.reshape(x, example.shape)
        for axis, n in static.items():
            if isinstance(x.shape[axis], int) and x.shape[axis] != n:
                raise ValueError(f"got the shape {x.shape} where PyTorch has {example.shape}")
        # Tracing takes `x[:2]` to be 2 long, though the engine may be given a batch of 1.
        shape = [
            static[i] if i in static and not surely_varies(n) else n for i, n in enumerate(x.shape)
        ]
        return self._net.reshape(x, shape)

    def _give(self, value: Tensor | Number, node: Node, is_output: bool) -> trt.ITensor:
        if isinstance(value, Real | float) or isinstance(traced(node), torch.SymFloat):
            assert not isinstance(value, Tensor)
            return self._net.scalar(value, torch.float32).itensor
        if not isinstance(value, Tensor):
            # Stock converters make int32 sizes, and some can take no other.
            narrow = not is_output and bounds(value).is_within(INT32)
            dtype = trt.DataType.INT32 if narrow else trt.DataType.INT64
            if is_condition(node):
                dtype = trt.DataType.BOOL
            return self._layers.add("cast", self._sizes.vector([value]), dtype)
        # Only an engine's inputs and outputs may be uint8; see `support` for who reads the carrier.
        if value.dtype == torch.float8_e4m3fn or (value.dtype == torch.uint8 and is_output):
            return self._layers.cast(value.itensor, value.dtype)
        # No identity layer here: one keeps TensorRT from fusing a reshape into a matrix product.
        return value.itensor


def _empty_beside_others(output: Node) -> Node | None:
    """An output that may be empty while another is not."""
    shapes = {
        node: [n for x in tensors_of(node) for n in x.shape] for node in output.all_input_nodes
    }
    for node, shape in shapes.items():
        for n in shape:
            shared = all(expression_of(n) in map(expression_of, other) for other in shapes.values())
            if not shared and can_be_zero(n):
                return node
    return None


def _with_shared_sizes(node: Node, sources: list[Any], operands: list[Any]) -> list[Any]:
    """Where an argument was traced as an axis of an operand, make it that very `Dim`."""
    pairs: list[tuple[Any, Any]] = list(zip(map(traced, sources), operands, strict=True))
    axes = {
        n.node.expr: size
        for example, x in pairs
        if isinstance(x, Tensor)
        for n, size in zip(example.shape, x.shape, strict=True)
        if isinstance(n, torch.SymInt) and not _is_roundabout(n, size)
    }
    if node.target is torch.ops.aten._reshape_copy.default:
        # With an input's own size, it shows the fuser that the lengths of two inputs are equal.
        kept = (traced(source) for source in sources if _reads_an_inputs_axis(source))
        for n in kept:
            axes.pop(expression_of(n), None)
    return [axes.get(n.node.expr, x) if isinstance(n, torch.SymInt) else x for n, x in pairs]


def _reads_an_inputs_axis(source: Any) -> bool:
    is_a_length = isinstance(source, Node) and source.target is torch.ops.aten.sym_size.int
    return is_a_length and source.args[0].op == "placeholder"


def _is_roundabout(traced_size: torch.SymInt, size: Size) -> bool:
    """A formula for an input's own size, as a -1 leaves. It hides equal shapes from the fuser."""
    return bool(traced_size.node.expr.is_Symbol and not expression(size).is_Atom)
