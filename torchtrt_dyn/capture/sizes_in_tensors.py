"""A size that only passes through a tensor, as in `(torch.tensor(4) - n % 4).item()`, stays a size.

Beside each such scalar, export then knows its value: an integer, or a ratio that is to be rounded.
"""

import operator
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._compat import FakeTensor, pytree, statically_known_true
from ..graph import frames
from ..intercepting import Args, Func, Intercepting, Kwargs, by_position
from .recording import note_branch
from .size_tables import tables_in

frames.SYMBOLIC_NUMBERS.add(__file__)


class _Ratio(NamedTuple):
    numerator: Any
    denominator: int


_OF_INTEGERS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "neg", "lt", "le", "gt", "ge", "eq", "ne"]
    },
    **dict.fromkeys(("floordiv", "floor_divide"), operator.floordiv),
    **dict.fromkeys(("mod", "remainder"), operator.mod),
    **dict.fromkeys(("max", "maximum"), torch.sym_max),
    **dict.fromkeys(("min", "minimum"), torch.sym_min),
}
_REFLECTED = ("radd", "rsub", "rmul", "rfloordiv", "rmod")
_KEEPING = ("tensor", "as_tensor", "scalar_tensor", "to", "long", "int", "clone", "detach")
# With their parameters, up to the data.
_FROM_DATA = {
    "tensor": ["data"],
    "as_tensor": ["data"],
    "asarray": ["obj"],
    "new_tensor": ["self", "data"],
}
_WIDE = (torch.int32, torch.int64)
_EXACT = (*_WIDE, torch.bool)


class SizesInTensors(Intercepting):
    def __init__(self, model: torch.nn.Module, written: Container[int]) -> None:
        super().__init__()
        self._values, self._tables = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self.taken_for_constants: set[int] = set()
        # A buffer that is neither saved nor written is part of the architecture, such as a stride.
        self._constants = [
            (module, name, int(buffer), id(buffer))
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if name in module._non_persistent_buffers_set
            and not (buffer.ndim or buffer.is_meta)
            and buffer.dtype in _WIDE
            and id(buffer) not in written
        ]

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        is_read = func in (torch.Tensor.__bool__, torch.Tensor.item)
        if is_read and args[0].dtype in _EXACT and (value := self._value(args[0])) is not None:
            return value if name == "item" else _truth(value)
        if name == "tolist" and (table := self._table(args[0])) is not None:
            return np.asarray(table, dtype=object).tolist() if args[0].ndim else table
        if name in _FROM_DATA:
            args, kwargs = by_position(_FROM_DATA[name], args, kwargs)
        if name in _FROM_DATA and _holds_sizes(data := args[len(_FROM_DATA[name]) - 1]):
            options = {key: x for key, x in kwargs.items() if x is not None}
            if name == "new_tensor":
                options = {"dtype": args[0].dtype, "device": args[0].device} | options
            func, name, args, kwargs = _from_data, "tensor", [data], options
        if name in ("getitem", "setitem"):
            args = (args[0], self._with_sizes(args[1]), *args[2:])
        result = func(*args, **kwargs)
        if (tables := tables_in(result, name, args, kwargs, self._table)) is not None:
            pairs = zip(result, tables, strict=True) if name == "unbind" else [(result, tables)]
            for x, table in pairs:
                if x.ndim:
                    self._tables[x] = table
                elif isinstance(x, FakeTensor) and not x._version:
                    self._note(x, table.item() if isinstance(table, np.ndarray) else table)
        if isinstance(result, FakeTensor) and not result.ndim and result not in self._values:
            args, kwargs = by_position(["input", "other"], args, kwargs)
            if name == "div" and self._rounds_down(args, kwargs):
                name, kwargs = "floordiv", {}
            # Any further keyword, such as `alpha`, changes the operation.
            operands = args[:1] if name in _KEEPING else [*args, *[None] * bool(kwargs)]
            values = list(map(self._value, operands))
            if values and all(value is not None for value in values) and not result._version:
                self._note(result, _result(name, values, result.dtype))
        return result

    def _rounds_down(self, args: Args, kwargs: Kwargs) -> bool:
        values, mode = list(map(self._value, args)), kwargs.get("rounding_mode")
        are_sizes = all(type(n) in (int, torch.SymInt) for n in values) and len(kwargs) == 1
        is_positive = are_sizes and all(statically_known_true(n >= 0) for n in values)
        return are_sizes and (mode == "floor" or (mode == "trunc" and is_positive))

    def _table(self, x: torch.Tensor) -> Any:
        if not x.ndim:
            return value if type(value := self._value(x)) in (int, torch.SymInt) else None
        return None if x.is_inference() or x._version else self._tables.get(x)

    def _with_sizes(self, index: Any) -> Any:
        """PyTorch 2.11 would fix a slice's bound that is a tensor."""
        if isinstance(index, tuple):
            return tuple(map(self._with_sizes, index))
        if isinstance(index, list) and _holds_sizes(index):
            return _from_data(index)
        if not isinstance(index, slice):
            return index
        bounds = ((n, self._value(n)) for n in (index.start, index.stop, index.step))
        return slice(*(value if isinstance(value, torch.SymInt) else n for n, value in bounds))

    def _note(self, x: FakeTensor, value: Any) -> None:
        if value is not None:
            self._values[x] = value
        if value is not None and x.dtype in _WIDE:
            x.item_memo = value  # For the operators that read an argument themselves.

    def _value(self, x: object) -> Any:
        if not isinstance(x, FakeTensor):
            return x if isinstance(x, int | torch.SymInt) else None
        if x.ndim or x.is_inference() or x._version:
            return None
        for module, name, value, identity in () if x in self._values else self._constants:
            if module._buffers[name] is x:
                self._note(x, value)
                self.taken_for_constants.add(identity)
        return self._values.get(x)


def _holds_sizes(data: Any) -> bool:
    kinds = set(map(type, pytree.tree_leaves(data)))
    return bool(kinds - {int, float}) and kinds <= {int, float, torch.SymInt, torch.SymFloat}


def _from_data(data: Any, dtype: Any = None, device: Any = None, **_: Any) -> torch.Tensor:
    """Export keeps sizes symbolic only in a flat list, and only for `torch.tensor`."""
    numbers, shape = pytree.tree_leaves(data), []
    while isinstance(data, list | tuple):
        shape.append(len(data))
        data = data[0]
    if any(type(n) in (float, torch.SymFloat) for n in numbers):
        dtype = dtype or torch.get_default_dtype()
    options = {"dtype": dtype or torch.int64, "device": device}
    return torch.stack([torch.scalar_tensor(n, **options) for n in numbers]).reshape(shape)


def _truth(value: Any) -> bool:
    """PyTorch's own modes lie between the model's `if` and here, so no stack shows a branch."""
    condition = value if isinstance(value, bool | torch.SymBool) else value != 0
    answer = bool(condition)
    if isinstance(condition, torch.SymBool) and condition.node.expr.free_symbols:
        note_branch(condition.node, answer, list(frames.current()))
    return answer


def _result(name: str, values: list[Any], dtype: torch.dtype) -> Any:
    if name in _REFLECTED:
        name, values = name[1:], values[::-1]
    first, *others = values
    if any(isinstance(value, bool | torch.SymBool) for value in values):
        return None
    if name in _KEEPING:
        return first if dtype in _WIDE and not isinstance(first, _Ratio) else None
    if any(isinstance(value, _Ratio) for value in others):
        return None
    if isinstance(first, _Ratio):
        return _of_ratio(name, first, *others)
    if name in ("div", "truediv", "true_divide") and dtype == torch.float32:
        (divisor,) = others
        return _Ratio(first, divisor) if isinstance(divisor, int) and divisor > 0 else None
    is_exact = dtype in _EXACT and len(values) == (1 if name == "neg" else 2)
    return _OF_INTEGERS[name](*values) if is_exact and name in _OF_INTEGERS else None


def _of_ratio(name: str, ratio: _Ratio, *others: Any) -> Any:
    """Only the steps in which float32 rounds as exact arithmetic does."""
    top, bottom = ratio
    if name in ("add", "sub"):
        return (
            _Ratio(_OF_INTEGERS[name](top, others[0] * bottom), bottom) if not others[1:] else None
        )
    if name in ("floor", "ceil"):
        return (top + (bottom - 1) * (name == "ceil")) // bottom
    return None
