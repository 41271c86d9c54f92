"""A refit converts the new model again, perhaps for other ranges, and matches weights by name."""

from contextlib import suppress
from unittest.mock import patch

import torch
import torch.nn.functional as F

from testbed.rows import DEVICE, case, compiled
from torchtrt_dyn._compat import TRTInterpreter
from torchtrt_dyn.errors import UsageError


class Model(torch.nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.table, self.conv = torch.nn.Embedding(9, 4), torch.nn.Conv1d(4, 4, 3, padding=1)
        self.scale = torch.nn.Parameter(torch.rand(4, 1))

    def forward(self, ids):
        x = self.table(ids).mT
        x = F.pad(x[..., :20] * 3, (0, 2), "reflect")
        return self.conv(x) * self.scale + 3


def weights(model, span):
    options = {"ranges": {"t": span}, "integers": (0, 9), "tolerance": 1e-4}
    row = case("refit", model.eval().to(DEVICE), "2,t:long", **options)
    named, construct = {}, TRTInterpreter._construct_trt_network_def

    def note_weights(interpreter):
        construct(interpreter)
        named.update(interpreter.ctx.weight_refit_map)

    with (
        patch.object(TRTInterpreter, "_construct_trt_network_def", note_weights),
        suppress(UsageError),  # The builder needs a GPU for an engine that can be refitted.
        compiled(row, "inputs", immutable_weights=False),
    ):
        pass
    return named


def test_a_name_means_one_thing_whatever_the_ranges():
    models = Model(0), Model(1)
    old, new = weights(models[0], (8, 9, 12)), weights(models[1], (2, 9, 300))
    shared = old.keys() & new.keys()
    changed = [name for name in shared if not old[name].allclose(new[name], 0, 0, equal_nan=True)]
    assert len(changed) == 4
    for a, b in zip(*(model.parameters() for model in models), strict=True):
        (name,) = [name for name in changed if old[name].flatten().tolist() == a.flatten().tolist()]
        assert new[name].flatten().tolist() == b.flatten().tolist()
    assert {name for name, value in old.items() if value.is_floating_point()} <= new.keys()
