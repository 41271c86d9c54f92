"""Reading a size that a user wrote, such as `past.shape[2] + 1`. Nothing in it is run."""

import ast
from collections.abc import Callable
from typing import Any

import sympy

from ..errors import UsageError


def parse_size(argument: str, text: object, length: Callable[[str, int], Any]) -> sympy.Expr:
    """`length(name, index)` gives the value of `name.shape[index]`."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return sympy.Integer(number)
            case ast.Subscript(ast.Attribute(tensor, "shape"), index):
                return length(ast.unparse(tensor), int(ast.unparse(index)))
            case ast.BinOp(left, ast.Add(), right):
                return value(left) + value(right)
            case ast.BinOp(left, ast.Sub(), right):
                return value(left) - value(right)
            case ast.BinOp(left, ast.Mult(), right):
                return value(left) * value(right)
            case ast.Call(ast.Name("min"), [left, right], []):
                return sympy.Min(value(left), value(right))
        raise SyntaxError

    try:
        return value(ast.parse(str(text).strip(), mode="eval").body)
    except UsageError:
        raise
    except (SyntaxError, ValueError, RecursionError):
        raise UsageError(
            f"{argument} names {text!r}, which is no size. Write one like 'x.shape[0]', or join "
            "such sizes and whole numbers with +, -, * and min()."
        ) from None
