"""Importing Torch-TensorRT, and saying so when a release does not fit the pack."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

if importlib.util.find_spec("torch_tensorrt") is None:
    raise ImportError(
        "torchtrt_dyn needs Torch-TensorRT. Install it with one of its two extras: "
        '"torchtrt-dyn[trt]" for TensorRT, or "torchtrt-dyn[rtx]" for TensorRT-RTX, '
        "which also builds engines with no GPU."
    )

import torch

# Dynamo keeps the functions that it finds in `torch.cuda`, so it comes before their stand-ins.
import torch._dynamo.device_interface

PACKAGE = __package__
FOLDER = Path(__file__).parent
VERSION = "0.1.0"
TESTED = "2.11, 2.14 and 2.15"


def answering_device_queries(
    capability: tuple[int, int] = (8, 9),
) -> AbstractContextManager[object]:
    """Answer what Torch-TensorRT asks about the GPU, from its import on. Nothing here runs one."""
    return patch.multiple(
        torch.cuda,
        get_device_capability=lambda device=None: capability,
        current_device=lambda: 0,
        mem_get_info=lambda device=None: (1, 1),
    )


@contextmanager
def importing() -> Iterator[None]:
    with ExitStack() as stack:
        # `python -m` imports the package before any code of the command runs.
        if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].removeprefix("-m") == PACKAGE:
            stack.enter_context(importlib.import_module("_torchtrt_dyn_launcher").silenced())
        if not torch.cuda.is_available():
            stack.enter_context(answering_device_queries())
        yield


with importing():
    import torch_tensorrt


@contextmanager
def explaining_moved_names() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"Torch-TensorRT {torch_tensorrt.__version__}, on PyTorch {torch.__version__}, has "
            f"moved a private name that torchtrt_dyn needs: {error}. The pack was tested with "
            f"Torch-TensorRT {TESTED}. Install one of those, or a newer torchtrt-dyn."
        ) from error


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
