"""Importing Torch-TensorRT, and saying so when a release does not fit the pack."""

import importlib.util
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

if importlib.util.find_spec("torch_tensorrt") is None:
    raise ImportError(
        "torchtrt_dyn needs Torch-TensorRT. Install it with one of its two extras: "
        '"torchtrt-dyn[trt]" for TensorRT, or "torchtrt-dyn[rtx]" for TensorRT-RTX, '
        "which also builds engines with no GPU."
    )

import torch

PACKAGE = __package__
FOLDER = Path(__file__).parent
TESTED = "2.11, 2.14 and 2.15"


def answering_device_queries() -> AbstractContextManager[object]:
    """Answer what Torch-TensorRT asks about the GPU, from its import on. Nothing here runs one."""
    return patch.multiple(
        torch.cuda,
        get_device_capability=lambda device=None: (8, 9),
        current_device=lambda: 0,
        mem_get_info=lambda device=None: (1, 1),
    )


def importing() -> AbstractContextManager[object]:
    return nullcontext() if torch.cuda.is_available() else answering_device_queries()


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
