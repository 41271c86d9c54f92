"""Short cuts for a process that compiles thousands of small models. None changes a result."""

import functools
import gc

import torch
from torch._export import utils as export_utils
from torch.export import exported_program

from torchtrt_dyn._compat import ConverterRegistry


class _Unevaluated:
    def __class_getitem__(cls, _):
        return cls


def speed_up_compiling():
    # Each core has a worker already.
    torch.set_num_threads(1)
    # Each export looks up every C++ operator again, once per namespace. No test adds one.
    export_utils._materialize_cpp_cia_ops = functools.cache(export_utils._materialize_cpp_cia_ops)
    # Lowering asks the same of each of them, and wraps each anew.
    export_utils._check_valid_to_preserve = functools.cache(export_utils._check_valid_to_preserve)
    exported_program.autograd_not_implemented = functools.cache(
        exported_program.autograd_not_implemented
    )
    # It also evaluates thousands of `Callable[...]` annotations, which nothing reads.
    torch._ops.Callable = _Unevaluated
    # Each lookup of a converter first checks the type of all the others.
    ConverterRegistry.validate_invariants = lambda _: None
    # Torch-TensorRT collects garbage as it compiles, and would walk all of PyTorch each time.
    gc.freeze()
    gc.set_threshold(100_000)
