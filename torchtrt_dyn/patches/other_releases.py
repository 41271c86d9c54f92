"""Hooks for the releases before and after 2.14."""

import operator
import sys
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch
from torch._dynamo.source import TensorProperty
from torch.fx import GraphModule, Node

from .._compat import DYNAMO_CONVERTERS, RELEASE, TRTInterpreter, backends, int_oo
from ..conversion.registry import is_claimed
from ..lowering.attention import ATTENTION
from ..switch import Hook

_REFUSING_UINT8 = (
    "conversion._TRTInterpreter",
    "partitioning._adjacency_partitioner",
    "partitioning._global_partitioner",
    "partitioning._hierarchical_partitioner",
)


def hooks() -> list[Hook]:
    if RELEASE < (2, 14):
        return [
            _providing_current_node,
            _reading_sizes_from_tensors,
            _pooling_without_guards,
            _describing_open_ranges,
            _describing_complex_inputs,
            _keeping_attention_whole,
        ]
    if RELEASE < (2, 15):
        return []
    moving_uint8 = (partial(_moving_uint8, name) for name in _REFUSING_UINT8)
    return [_keeping_negative_bounds, _explaining_high_ranks, *moving_uint8]


def _keeping_negative_bounds() -> AbstractContextManager[object]:
    """The pass that turns `x[:-0]` into all of `x` is part of another one here."""
    owner = import_module("torch_tensorrt.dynamo.lowering.passes.batch_cheap_fx_cleanups")
    return patch.object(owner, "apply_normalize_negative_slice_stop", lambda module: False)


def _explaining_high_ranks() -> AbstractContextManager[object]:
    """Stock refuses such a node before the pack is asked, which does too but tells the user why."""
    owner = import_module("torch_tensorrt.dynamo.partitioning._global_partitioner")
    support = owner.TorchTensorRTOperatorSupport
    stock = support._exceeds_max_tensor_rank

    def exceeds(node: Node) -> bool:
        return stock(node) and (node.op != "call_function" or node not in DYNAMO_CONVERTERS)

    return patch.object(support, "_exceeds_max_tensor_rank", staticmethod(exceeds))


def _moving_uint8(module: str) -> AbstractContextManager[object]:
    """Stock leaves most uint8 results to PyTorch. The pack's converters carry theirs as floats."""
    owner = import_module(f"torch_tensorrt.dynamo.{module}")
    stock = owner.makes_uint8_tensor
    return patch.object(owner, "makes_uint8_tensor", lambda n: stock(n) and not is_claimed(n))


def _providing_current_node() -> AbstractContextManager[object]:
    stock = TRTInterpreter.call_function

    def call_function(self: Any, *args: Any) -> Any:
        self.ctx.current_node = self._cur_node
        return stock(self, *args)

    return patch.object(TRTInterpreter, "call_function", call_function)


def _reading_sizes_from_tensors() -> AbstractContextManager[object]:
    """Stock takes each integer input for a plain argument's size, and puts nodes between inputs."""

    def replace(module: GraphModule) -> GraphModule:
        graph = module.graph
        inputs = graph.find_nodes(op="placeholder")
        by_source = {n.meta["grapharg"].source: n for n in inputs if "grapharg" in n.meta}
        for source, node in by_source.items():
            if getattr(source, "prop", None) is TensorProperty.SIZE and source.base in by_source:
                with graph.inserting_after(inputs[-1]):
                    arguments = (by_source[source.base], source.idx)
                    size = graph.call_function(torch.ops.aten.sym_size, arguments)
                node.replace_all_uses_with(size)
        return module

    owner = sys.modules[backends.remove_sym_nodes.__module__]
    return patch.object(owner, "replace_symint_with_sym_size", replace)


def _pooling_without_guards() -> AbstractContextManager[object]:
    """PyTorch's shape inference branches on a remainder, so a pooling would fix a size's parity."""
    return patch("torch._meta_registrations.div_rtn", operator.floordiv)


def _describing_open_ranges() -> AbstractContextManager[object]:
    """Stock's statistics crash on an integer argument, which has no least value."""
    owner = import_module("torch_tensorrt.dynamo.utils")
    stock = owner.extract_var_range_info

    def describe(size: Any) -> Any:
        is_open = size.node.shape_env.bound_sympy(size.node.expr).lower == -int_oo
        return {"min": None, "opt": size.node.hint, "max": None} if is_open else stock(size)

    return patch.object(owner, "extract_var_range_info", describe)


def _describing_complex_inputs() -> AbstractContextManager[object]:
    """`Input` has no complex dtype. An engine is given the two parts."""
    stock = backends.prepare_inputs

    def prepare(inputs: Any, **options: Any) -> Any:
        return stock([torch.view_as_real(x) if x.is_complex() else x for x in inputs], **options)

    return patch.object(backends, "prepare_inputs", prepare)


def _keeping_attention_whole() -> AbstractContextManager[object]:
    """Stock lets PyTorch pick a kernel for the device, and has no converter for the CPU's."""
    owner = import_module("torch_tensorrt.dynamo.lowering._decompositions")
    whole = owner.torch_disabled_decompositions | {ATTENTION}
    return patch.object(owner, "torch_disabled_decompositions", whole)
