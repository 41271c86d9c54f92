"""A further trace of a model as text: a .pt2 file without what the first trace holds already."""

import base64
import io
import zlib

import torch
from torch.export import ExportedProgram, ModuleCallEntry

from ...graph.programs import device_of, moved, with_own_graph

_NOTHING = torch.empty(0, dtype=torch.bool, device="cpu")


def packed(other: ExportedProgram, first: ExportedProgram) -> str | None:
    """None if PyTorch cannot save it. The loaded program then refuses that trace's sizes."""
    bare = with_own_graph(other)
    bare._state_dict = {name: _stand_in(x) for name, x in other.state_dict.items()}
    bare._constants = {
        name: _NOTHING.clone() if first.constants.get(name) is x else x
        for name, x in other.constants.items()
    }
    bare._module_call_graph, bare._example_inputs = [ModuleCallEntry("")], None
    try:
        torch.export.save(moved(bare, torch.device("cpu")), file := io.BytesIO())
    except RuntimeError:
        return None
    return base64.b64encode(zlib.compress(file.getvalue())).decode()


def unpacked(text: str, first: ExportedProgram) -> ExportedProgram:
    other = torch.export.load(io.BytesIO(zlib.decompress(base64.b64decode(text))))
    other = moved(other, device_of(first.graph))
    other._state_dict, other._module_call_graph = first.state_dict, first.module_call_graph
    for name in other.constants.keys() & first.constants.keys():
        if (other.constants[name].shape, other.constants[name].dtype) == ((0,), _NOTHING.dtype):
            other.constants[name] = first.constants[name]
    return other


def _stand_in(x: torch.Tensor) -> torch.Tensor:
    is_parameter = isinstance(x, torch.nn.Parameter)
    return torch.nn.Parameter(_NOTHING.clone(), False) if is_parameter else _NOTHING.clone()
