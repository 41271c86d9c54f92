"""Noticing that an engine has stopped in the middle of a run.

A condition on a size that depends on values can fail only then. Before 2.15 the runtime ignores
that, and returns the outputs of an earlier call. So such an engine takes the number of the call,
and must hand it back. Only ATen's operators check that status, so a saved module needs no pack.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._compat import DYNAMO_CONVERTERS, fake_mode_of, unset_fake_temporarily
from ..graph.editing import insert_before
from ..graph.nodes import traced
from ..operators.caches import update_cache
from ..operators.status import status
from ..shapes.data_dependent import makes_a_data_dependent_size

aten = torch.ops.aten

# On the nodes of a plan, whose caller sees a failure by itself.
NEEDS_NO_STATUS = "torchtrt_dyn_needs_no_status"

_COUNTER = "torchtrt_dyn_calls_"
_STEPS = (
    aten.add_.Tensor,
    aten.clone.default,
    aten.eq.Tensor,
    aten._to_copy.default,
    aten._assert_async.msg,
)
_MESSAGE = (
    "The engine stopped, because a size that depends on values is one that the model does not "
    "take. TensorRT's log names the condition."
)


def with_status_outputs(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    module, support = stock(*args, **kwargs)
    for call in module.graph.find_nodes(op="call_module"):
        if "_run_on_acc" in call.target and _may_stop(part := module.get_submodule(call.target)):
            with fake_mode_of(part):
                example = torch.empty(1, dtype=torch.int64, device=_device())
            number = _number_the_call(module, call, example)
            _assert_same(number, _hand_back(part, call, number))
            module.recompile()
    return module, support


def is_status_check(node: Node) -> bool:
    """Whether it counts the calls or compares a status, and so is no part of the model."""
    if node.op == "get_attr":
        return str(node.target).startswith(_COUNTER)
    return node.target in _STEPS and any(map(is_status_check, node.all_input_nodes[:1]))


def _may_stop(part: GraphModule) -> bool:
    """An engine that updates a cache in place waits for no size."""
    updates = part.graph.find_nodes(op="call_function", target=update_cache)
    nodes = (node for node in part.graph.nodes if not node.meta.get(NEEDS_NO_STATUS))
    return not updates and any(map(makes_a_data_dependent_size, nodes))


def _device() -> torch.device:
    device: torch.device = DYNAMO_CONVERTERS.compilation_settings.device.to(torch.device)
    return device


def _number_the_call(module: GraphModule, call: Node, example: torch.Tensor) -> Node:
    name = _COUNTER + str(call.target).rpartition("_")[2]
    with unset_fake_temporarily(), torch.inference_mode(False):
        module.register_buffer(name, torch.zeros(1, dtype=example.dtype, device=example.device))
    with module.graph.inserting_before(call):
        calls = module.graph.get_attr(name)
    calls.meta["val"] = example
    counted = insert_before(call, aten.add_.Tensor, calls, 1, value=example)
    # Another thread may count on.
    return insert_before(call, aten.clone.default, counted, value=example)


def _hand_back(part: GraphModule, call: Node, number: Node) -> Node:
    """The number becomes the part's last input, and the status its last output."""
    graph, example = part.graph, traced(number)
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        given = graph.placeholder("number_of_this_call")
    given.meta["val"] = example
    call.args = (*call.args, number)

    output: Any = graph.output_node()
    results = output.args[0]
    if isinstance(results, Node):
        results, first = [results], insert_before(call.next, operator.getitem, call, 0, value=None)
        first.meta["val"] = traced(results[0])
        call.replace_all_uses_with(first, lambda user: user is not first)
    output.args = ((*results, insert_before(output, status, given, value=example)),)
    part.recompile()
    call.meta["val"] = list(map(traced, output.args[0]))
    return insert_before(call.next, operator.getitem, call, len(results), value=example)


def _assert_same(number: Node, returned: Node) -> None:
    """On the host, because an assertion that fails on the GPU ends all use of CUDA."""
    after = returned.next
    same = insert_before(after, aten.eq.Tensor, number, returned, value=None)
    on_host = insert_before(after, aten._to_copy.default, same, value=None)
    on_host.kwargs = {"device": torch.device("cpu")}
    insert_before(after, aten._assert_async.msg, on_host, _MESSAGE, value=None)
    with traced(number).fake_mode:
        same.meta["val"] = traced(number) == traced(returned)
        on_host.meta["val"] = traced(same).cpu()
