"""Importing Torch-TensorRT: with no GPU, quietly, and with a message where it does not fit."""

import importlib.util
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from unittest.mock import patch

from packaging.version import Version

if importlib.util.find_spec("torch_tensorrt") is None:
    raise ImportError(
        "torchtrt_dyn needs Torch-TensorRT. Install it with one of its two extras: "
        '"torchtrt-dyn[trt]" for TensorRT, or "torchtrt-dyn[rtx]" for TensorRT-RTX, '
        "which also builds engines with no GPU."
    )

import torch

# Dynamo keeps the functions that it finds in `torch.cuda`, so it comes before their stand-ins.
import torch._dynamo.device_interface

TESTED = (2, 11), (2, 14), (2, 15)
_WHICH_FIT = "The pack was tested with Torch-TensorRT {}.{}, {}.{} and {}.{}.".format(
    *sum(TESTED, ())
)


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
    """Torch-TensorRT's notices are about its own deprecated calls and its optional libraries."""
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(max(logging.WARNING, logging.root.manager.disable))
        if not torch.cuda.is_available():
            stack.enter_context(answering_device_queries())
            stack.enter_context(_without_stderr())
            stack.enter_context(_without_the_cpp_runtime())
        yield


def _without_the_cpp_runtime() -> AbstractContextManager[object]:
    """It needs a GPU. Torch-TensorRT takes its Python runtime if it finds no such library."""
    is_file = os.path.isfile
    libraries = "libtorchtrt.so", "libtorchtrt_runtime.so", "torchtrt.dll", "torchtrt_runtime.dll"
    return patch("os.path.isfile", lambda path: not str(path).endswith(libraries) and is_file(path))


@contextmanager
def _without_stderr() -> Iterator[None]:
    """That there is no GPU is written from C++."""
    stderr = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(stderr, 2)
        os.close(stderr)


@contextmanager
def explaining_moved_names() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"Torch-TensorRT {torch_tensorrt.__version__}, on PyTorch {torch.__version__}, has "
            f"moved a private name that torchtrt_dyn needs: {error}. {_WHICH_FIT} "
            "Install one of those, or a newer torchtrt-dyn."
        ) from error


with importing():
    import torch_tensorrt

RELEASE = Version(torch_tensorrt.__version__).release[:2]
if RELEASE not in TESTED:
    warnings.warn(
        f"This is Torch-TensorRT {torch_tensorrt.__version__}. {_WHICH_FIT}", stacklevel=1
    )
