"""A cached plan is served only to the converters that built it."""

import hashlib
import marshal
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from torch.fx import GraphModule

from ..about import FOLDER, PACKAGE
from ..compiler.interface import KEY
from ..dispatch.registry import CONVERTERS
from ..graph.nodes import operator_name
from ..graph.retracing import outline


def hash_with_converters(
    stock: Callable[..., str], module: GraphModule, *args: Any, **kwargs: Any
) -> str:
    digest = hashlib.sha256(_source_of_pack())
    for entry in CONVERTERS:
        is_users = not entry.function.__module__.startswith(f"{PACKAGE}.")
        if is_users and (code := getattr(entry.function, "__code__", None)):
            digest.update(marshal.dumps(code, 2))  # Later formats vary with reference counts.
    digest.update(repr(_structure(module)).encode())
    return f"{stock(module, *args, **kwargs)}{digest.hexdigest()[:32]}"


def _structure(module: GraphModule) -> list[object]:
    """All but the values of its weights, which are refitted."""
    places, found = {node: place for place, node in enumerate(module.graph.nodes)}, list[object]()
    for node in places:
        if node.op == "get_attr":
            held = attrgetter(node.target)(module)
            found.append(
                _structure(held) if isinstance(held, GraphModule) else (held.dtype, held.shape)
            )
        elif node.op == "call_function":
            found.append((operator_name(node.target), outline(node, places)[1]))
        elif node.op == "output":
            found.append(
                (outline(node, places)[1], [x.meta.get(KEY) for x in node.all_input_nodes])
            )
        else:
            found.append(node.target)  # An engine's input has this name.
    return found


@cache
def _source_of_pack() -> bytes:
    """Not its version, which stays the same from one commit to the next."""
    files = sorted(FOLDER.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
