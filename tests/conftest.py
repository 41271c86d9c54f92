import functools
import gc

import torch
from hypothesis import settings
from torch._export import utils as export_utils

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The reference must be as exact on a GPU as on the CPU.
torch.backends.cudnn.allow_tf32 = False

# Each core has a worker already.
torch.set_num_threads(1)

# Each export looks up every C++ operator again, once per namespace. No test adds one.
export_utils._materialize_cpp_cia_ops = functools.cache(export_utils._materialize_cpp_cia_ops)


class Unevaluated:
    def __class_getitem__(cls, _):
        return cls


# It also evaluates thousands of `Callable[...]` annotations, which nothing reads.
torch._ops.Callable = Unevaluated


def pytest_collection_finish():
    # Torch-TensorRT collects garbage as it compiles, and would walk all of PyTorch each time.
    gc.freeze()
    gc.set_threshold(100_000)
