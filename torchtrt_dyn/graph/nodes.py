"""What tracing recorded about a graph node: its kind of value, its sizes, its source line."""

import re
from traceback import FrameSummary
from typing import Any, cast

import sympy
import torch
from torch.fx import Node
from torch.fx.operator_schemas import normalize_function
from torch.utils.weak import WeakIdKeyDictionary

from .._compat import OpOverload, pytree
from . import frames

_LONGEST_FORMULA = 40

_names = WeakIdKeyDictionary()


def traced(value: object) -> Any:
    """A node's value under tracing (a fake tensor, a SymInt), or None if a pass lost it."""
    return value.meta.get("val") if isinstance(value, Node) else value


def is_size(value: object) -> bool:
    example = traced(value)
    return isinstance(example, int | torch.SymInt) and not isinstance(example, bool)


def is_condition(value: object) -> bool:
    return isinstance(traced(value), bool | torch.SymBool)


def is_float(value: object) -> bool:
    return isinstance(traced(value), float | torch.SymFloat)


def is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_wrapped_number(node: Node) -> bool:
    """PyTorch wraps Python's floats as doubles, which eager does not compute in either."""
    if not (isinstance(x := traced(node), torch.Tensor) and x.dtype == torch.float64):
        return False
    if node.op == "placeholder" or any(user.op == "output" for user in node.users):
        return False
    sources = filter(tensors_of, node.all_input_nodes)
    return node.op == "get_attr" or (not x.ndim and all(map(is_wrapped_number, sources)))


def cannot_cross_engines(node: Node) -> bool:
    """A float or a condition that is computed from sizes, and not from a tensor's values."""
    if node.op != "call_function":
        return False
    if isinstance(node.target, OpOverload):
        return is_wrapped_number(node) and not node.is_impure()  # A random one cannot be copied.
    return is_float(node) or is_condition(node)


def is_dynamic(value: object) -> bool:
    """Whether a size, a tensor's shape or a list of either has anything symbolic in it."""
    examples = map(traced, pytree.tree_leaves(value))
    return any(
        isinstance(n, torch.SymInt | torch.SymFloat | torch.SymBool)
        for example in examples
        for n in getattr(example, "shape", [example])
    )


def arguments(node: Node) -> dict[str, Any]:
    """An ATen node's arguments by name, defaults included."""
    normalized = normalize_function(
        cast(OpOverload, node.target), node.args, node.kwargs, normalize_to_only_use_kwargs=True
    )
    assert normalized is not None
    return normalized.kwargs


def tensors_among(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def tensors_of(node: Node) -> list[torch.Tensor]:
    return tensors_among(traced(node))


def result_dtype(node: Node) -> torch.dtype:
    return tensors_of(node)[0].dtype


def operator_name(target: object) -> str:
    if isinstance(target, OpOverload) or not hasattr(target, "__name__"):
        return str(target)
    return f"{target.__module__.lstrip('_')}.{target.__name__}"


def model_frame(node: Node) -> FrameSummary | None:
    return frames.model_frame(frames.parse(node.meta.get("stack_trace") or ""))


def source_line(node: Node) -> str | None:
    """The innermost line outside PyTorch itself that led to `node`."""
    return frames.location(model_frame(node))


def module_of(node: Node) -> str | None:
    """Such as `layer1.0.conv1 (Conv2d)`. Ask before converting: stock pops the stack."""
    stack = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()]
    path, kind = node.meta.setdefault("torchtrt_dyn_module", stack[-1])
    return f"{path} ({str(kind).rpartition('.')[2]})" if path else None


def describe(node: Node) -> str:
    """Such as `aten.flip.default(float32[x.shape[0], 3], [1]) at model.py:12: y = x.flip(1)`."""
    line = source_line(node)
    return f"{describe_call(node)} at {line}" if line else describe_call(node)


def describe_call(node: Node) -> str:
    call = f"{operator_name(node.target)}({', '.join(map(_argument, node.args))})"
    examples: list[Any] = pytree.tree_leaves([traced(n) for n in (node, *node.all_input_nodes)])
    sizes = (n for x in examples for n in getattr(x, "shape", [x]) if hasattr(n, "node"))
    return in_users_terms(call, next((n.node.shape_env for n in sizes), None))


def symbol_names(env: Any) -> dict[str, str]:
    """What the user calls each symbol of a trace."""
    names: dict[str, str] = _names.setdefault(env, {})
    return names


def counted(symbol: str) -> str:
    """The name of a size that is read from a value."""
    return re.sub(r"^u(?=\d)", "count", symbol)


def in_users_terms(text: str, env: Any) -> str:
    """With `x.shape[0]` in the place of PyTorch's `s77`."""
    names = symbol_names(env) if env else {}
    return re.sub(r"\b[su]\d+\b", lambda found: names.get(found[0], counted(found[0])), text)


def _argument(value: object) -> str:
    example = traced(value)
    if isinstance(example, torch.Tensor):
        return f"{str(example.dtype).removeprefix('torch.')}{_argument(list(example.shape))}"
    if isinstance(example, torch.SymInt) and len(str(example)) > _LONGEST_FORMULA:
        return "dynamic"
    if isinstance(example, list | tuple):
        return f"[{', '.join(map(_argument, example))}]"
    return str(value if example is None else example)


def uses_only_first_result(node: Node) -> bool:
    return all(user.args[1:] == (0,) for user in node.users)


def expression_of(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def is_same(a: Any, b: Any, depth: int = 8) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(is_same(x, y, depth) for x, y in zip(a, b, strict=True))
    if a is b or not (isinstance(a, Node) and isinstance(b, Node)):
        return bool(a == b)
    is_random = torch.Tag.nondeterministic_seeded in getattr(a.target, "tags", ())
    is_alike = a.op == "call_function" and (a.target, a.kwargs) == (b.target, b.kwargs)
    return bool(depth) and is_alike and not is_random and is_same(a.args, b.args, depth - 1)


def memory_of(x: torch.Tensor) -> int:
    """What all its views share. Under `vmap` a tensor only wraps the one that has any."""
    return int(torch.func.debug_unwrap(x).untyped_storage()._cdata)
