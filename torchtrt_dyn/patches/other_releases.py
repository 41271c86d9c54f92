"""What the releases before and after 2.14 need."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from .._compat import DYNAMO_CONVERTERS, int_oo
from ..compiler.passes.attention import ATTENTION
from ..dispatch.registry import is_claimed

Stock = Callable[..., Any]


def exceeds_rank(stock: Stock, node: Node) -> bool:
    return stock(node) and (node.op != "call_function" or node not in DYNAMO_CONVERTERS)


def makes_uint8(stock: Stock, node: Node) -> bool:
    return stock(node) and not is_claimed(node)


def call_with_node(stock: Stock, interpreter: Any, *args: Any) -> Any:
    interpreter.ctx.current_node = interpreter._cur_node
    return stock(interpreter, *args)


def constrain_keywords_once(
    stock: Stock, mode: Any, module: Any, given: dict[str, Any], shapes: Any, *more: Any
) -> Any:
    """`given` has such a keyword both by itself and in the dict that collects it."""
    collected = given.keys() - shapes.keys() if isinstance(shapes, dict) else None
    holders = (k for k, v in given.items() if type(v) is dict and v.keys() == collected)
    if collected and (holder := next(holders, None)):
        given = {name: value for name, value in given.items() if name != holder}
        known = shapes | (shapes[holder] or {})
        shapes = {name: known.get(name) for name in given}
    return stock(mode, module, given, shapes, *more)


def describe_range(stock: Stock, size: Any) -> Any:
    is_open = size.node.shape_env.bound_sympy(size.node.expr).lower == -int_oo
    return {"min": None, "opt": size.node.hint, "max": None} if is_open else stock(size)


def describe_complex_inputs(stock: Stock, inputs: Any, **options: Any) -> Any:
    """An engine is given the two parts."""
    return stock([torch.view_as_real(x) if x.is_complex() else x for x in inputs], **options)


def with_attention(operators: set[Any]) -> set[Any]:
    return operators | {ATTENTION}
