import gc

import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The reference must be as exact on a GPU as on the CPU.
torch.backends.cudnn.allow_tf32 = False

# Each core has a worker already.
torch.set_num_threads(1)


def pytest_collection_finish():
    # Torch-TensorRT collects garbage as it compiles, and would walk all of PyTorch each time.
    gc.freeze()
