"""A trace's metadata as JSON inside its program, where `torch.export.save` keeps it.

It lies in the graph module's `meta["custom"]`. Format 3 has `unless` in each guard, and the other
traces, which format 2 lacks. Format 1 had no such entry: its guards were only assertions in the
graph, which are known by their message.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from traceback import FrameSummary
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from ..._compat import size_functions
from ...errors import UsageError
from ...graph.nodes import model_frame, traced
from ..input_sizes import NAME, InputSizes, user_inputs
from ..intervals import Span
from .assertions import PREFIX
from .metadata import TraceMetadata
from .origins import Guard, Origin
from .packing import packed, unpacked

FORMAT = 3
_KEY = "torchtrt_dyn_record"


def store(program: ExportedProgram, metadata: TraceMetadata, guards: Iterable[Guard]) -> None:
    data = {
        "format": FORMAT,
        "profiles": [{str(s): span for s, span in spans.items()} for spans in metadata.profiles],
        "symbols": sorted(map(str, InputSizes(user_inputs(program)).sources)),
        "names": {n.name: n.meta.get("custom", {}).get(NAME) for n in user_inputs(program)},
        "others": [packed(other, program) for other in metadata.others],
        "domains": metadata.domains,
        "guards": [
            {
                "condition": _tree(guard.condition),
                "origin": guard.origin.name,
                "frame": guard.frame
                and [guard.frame.filename, guard.frame.lineno, guard.frame.line],
                "required_by": guard.required_by,
                "is_waived": guard.is_waived,
                "unless": _tree(guard.unless),
            }
            for guard in guards
        ],
    }
    meta = program.graph_module.meta
    meta["custom"] = meta.get("custom", {}) | {_KEY: json.dumps(data)}


def stored(program: ExportedProgram, sizes: InputSizes) -> TraceMetadata:
    """What the program carries. One that the pack did not export carries nothing."""
    data = json.loads(program.graph_module.meta.get("custom", {}).get(_KEY, "{}"))
    metadata = TraceMetadata()
    if data.get("format", 1) > FORMAT:
        raise UsageError(
            f"A newer torchtrt_dyn exported this program, in format {data['format']}. "
            f"This one reads formats up to {FORMAT}."
        )
    for node in user_inputs(program):
        if name := data.get("names", {}).get(node.name):
            node.meta["custom"] = {NAME: name}
    metadata.domains = {name: tuple(ends) for name, ends in data.get("domains", {}).items()}
    symbols = {str(symbol): symbol for symbol in sizes.sources}
    profiles = data.get("profiles", [])
    # Exporting a program's module again gives other symbols, and keeps the assertions.
    if not symbols or set(data.get("symbols", profiles and profiles[0])) != symbols.keys():
        metadata.add(*_of_format_1(program))
        return metadata
    metadata.profiles = [{symbols[s]: Span(*span) for s, span in p.items()} for p in profiles]
    metadata.add(*(_guard(entry, symbols) for entry in data["guards"]))
    if not TraceMetadata.of(sizes.env).others:
        metadata.others = [unpacked(text, program) for text in data.get("others", []) if text]
    return metadata


def _of_format_1(program: ExportedProgram) -> Iterator[Guard]:
    assertion = torch.ops.aten._assert_scalar.default
    for node in program.graph.find_nodes(op="call_function", target=assertion):
        holds = traced(node.args[0])
        if isinstance(holds, torch.SymBool) and str(node.args[1]).startswith(PREFIX):
            yield Guard(holds.node.expr, Origin.BRANCH, model_frame(node))


def _guard(entry: Mapping[str, Any], symbols: Mapping[str, sympy.Symbol]) -> Guard:
    place = entry["frame"]
    frame = place and FrameSummary(place[0], place[1], "", line=place[2] or "")
    condition, origin = _expression(entry["condition"], symbols), Origin[entry["origin"]]
    unless = _expression(entry.get("unless", False), symbols)
    return Guard(condition, origin, frame, entry["required_by"], entry["is_waived"], unless)


def _tree(expr: sympy.Basic) -> Any:
    """A symbol's name, a number, or a function's name and its arguments."""
    if expr in (sympy.true, sympy.false):
        return bool(expr)
    if expr.is_Symbol:
        return str(expr)
    if expr.is_Integer or expr.is_Float:
        return int(expr) if expr.is_Integer else float(expr)
    if expr.is_Rational:
        return ["Rational", expr.p, expr.q]
    return [type(expr).__name__, *map(_tree, expr.args)]


def _expression(tree: Any, symbols: Mapping[str, sympy.Symbol]) -> Any:
    if isinstance(tree, str):
        return symbols[tree]
    if not isinstance(tree, list):
        return sympy.sympify(tree) if isinstance(tree, bool) else sympy.Number(tree)
    name, *operands = tree
    function = getattr(size_functions, name, None) or getattr(sympy, name, None)
    if not (isinstance(function, type) and issubclass(function, sympy.Basic)):
        raise UsageError(f"A guard of this program uses {name!r}, which is no function of sizes.")
    return function(*(_expression(operand, symbols) for operand in operands))
