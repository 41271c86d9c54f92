import torch
from hypothesis import settings

from testbed.workers import tune_process

from .harness import SEED

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The reference must be as exact on a GPU as on the CPU.
torch.backends.cudnn.allow_tf32 = False


def pytest_collection_finish():
    tune_process()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"The acceptance rows were drawn with SAMPLE_SEED='{SEED}'.")
