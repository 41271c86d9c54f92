"""Whatever a model does, its capture gives eager's answers, or an error names the line."""

import dataclasses
import functools
import inspect
import random
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import (
    DEVICE,
    SETTINGS,
    Function,
    assert_one_engine,
    assert_same,
    case,
    compiled,
    ranged,
)
from torchtrt_dyn._compat import torch_tensorrt
from torchtrt_dyn.capture.adapters import same_padding
from torchtrt_dyn.errors import UsageError

from ..harness import each

ROWS = [ranged((1, 3, 6), 2)]


def by_key(x):
    logits = x * {"4": 2}.get(str(x.shape[0]), 3)
    return logits


def by_match(x):
    match x.shape[0]:
        case int():
            return x * 2
    return x * 3


def beside_a_comment(x):
    return x.long() * max(x.shape[0] / 2, 1)  # No round( here.


def view_or_copy(x):
    y = x * 2
    y[:, :4].contiguous().add_(1)
    return y


def reshaped(x):
    y = x * 2
    y[:, :4].reshape(-1).add_(1)
    return y


def padded_and_written(x):
    z = y = x * 2
    if pad := -x.shape[1] % 3:
        y = F.pad(y, (0, pad))
    y.add_(1)
    return z


@each(
    [
        *(case(fn.__name__, fn, "n,2") for fn in (by_key, by_match)),
        case("a comment", beside_a_comment, "b,2"),
        case("digits", lambda x: x * len(str(x.shape[0])), "n,2", ranges={"n": (8, 9, 11)}),
        case("last digit", lambda x: x * (1 + str(x.shape[0]).endswith("5")), "n,2"),
        case("in a set", lambda x: x * (2 if x.shape[0] in {3, 5} else 3), "n,2"),
        case("parsed", lambda x: x * int(f"{x.shape[0]}"), "n,2"),
        *(
            case(f"{fn.__name__} from {opt}", fn, "b,w", ranges={"w": (4, opt, 7)})
            for fn in (view_or_copy, reshaped, padded_and_written)
            for opt in (4, 6)
        ),
    ]
)
def test_gives_eagers_answer_at_every_size(row):
    with compiled(row, "inputs") as model:
        assert not model.result.left_to_pytorch
        for sizes in row.every_size():
            model.assert_matches_eager(sizes)


class Remembering(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        vars(self).update(attributes, step=step)

    def forward(self, x):
        return self.step(self, x)


def in_a_set(self, x):
    is_new = "seen" not in self.flags
    self.flags.add("seen")  # Here.
    return x * (1 + is_new)


def in_an_array(self, x):
    self.calls[0] += 1  # Here.
    return x * float(self.calls[0])


def much_later(self, x):
    self.calls[0] += 1  # Here.
    return x * (1 + int(self.calls[0] > 100))


def of_another_size(self, x):
    if self.first is None:
        self.first = x.shape[0]  # Here.
    return x * self.first


def seeded(self, x):
    torch.manual_seed(0)  # Here.
    return x + torch.rand_like(x)


def by_python(self, x):
    return x * random.random()  # Here.


def by_numpy(self, x):
    if np.random.rand() < 0.3:  # Here.
        x = x * 2
    return x + 1


def by_its_own_generator(self, x):
    return x * self.rng.random()  # Here.


def by_a_generator_of_pytorchs(self, x):
    return x + torch.rand(x.shape, generator=self.rng, device=x.device)  # Here.


CALLS = [0]


def in_a_global(self, x):
    CALLS[0] += 1
    return x * CALLS[0]  # Here.


def of_the_first_values(self, x):
    if self.first is None:
        self.first = x.mean()  # Here.
    return x - self.first


def only_at_large_sizes(self, x):
    return x * (2 if x.shape[0] > 5 and hasattr(x.shape[0], "node") else 3)  # Here.


def of_the_longest_so_far(self, x):
    if len(self.table) < len(x):
        self.table = torch.arange(len(x), device=x.device)[:, None] / len(x)  # Here.
    return x + self.table[: len(x)]


def by_identity(self, x):
    x = x.sin()
    return x * (2 + hasattr(x.shape[0], "node"))  # Here.


CANNOT = {
    in_a_set: lambda: {"flags": set()},
    in_an_array: lambda: {"calls": np.zeros(1)},
    much_later: lambda: {"calls": np.zeros(1)},
    of_another_size: lambda: {"first": None},
    of_the_longest_so_far: lambda: {"table": ()},
    of_the_first_values: lambda: {"first": None},
    by_its_own_generator: lambda: {"rng": np.random.default_rng(0)},
    by_a_generator_of_pytorchs: lambda: {"rng": torch.Generator(DEVICE)},
    **dict.fromkeys(
        (in_a_global, seeded, by_python, by_numpy, only_at_large_sizes, by_identity), dict
    ),
}


@pytest.mark.parametrize("step", CANNOT)
def test_an_error_names_the_line(step):
    lines, first = inspect.getsourcelines(step)
    number = first + next(i for i, line in enumerate(lines) if "# Here." in line)
    with pytest.raises(UsageError, match=rf"test_verification\.py:{number}:"):
        torchtrt_dyn.export(Remembering(step, **CANNOT[step]()), ROWS)


@pytest.mark.parametrize("entry", ["check", "torch_tensorrt.compile"])
def test_each_entry_point_compares(entry):
    model = Remembering(by_python)
    with compiling(DEVICE), pytest.raises(UsageError, match="Python's or NumPy's"):
        if entry == "check":
            torchtrt_dyn.check(model, ROWS)
        else:
            torch_tensorrt.compile(model, inputs=ROWS, **SETTINGS)


def swapped(self, x):
    old, self.last = self.last, x
    return old


def delayed(self, x):
    self.last, self.older, out = x, self.last, self.older
    return out + x


@dataclasses.dataclass(slots=True)
class Slotted:
    total: torch.Tensor


def in_slots(self, x):
    self.held.total = self.held.total + x
    return self.held.total * 2


class Sharing(nn.Module):
    def __init__(self):
        super().__init__()
        cells = [torch.zeros(2, device=DEVICE)]
        self.writer = Remembering(
            lambda self, x: self.cells.__setitem__(0, self.cells[0] + x), cells=cells
        )
        self.reader = Remembering(lambda self, x: self.cells[0] * 2, cells=cells)

    def forward(self, x):
        self.writer(x)
        return self.reader(x)


def zeros():
    return torch.zeros(2, device=DEVICE)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Remembering(swapped, last=zeros()),
        lambda: Remembering(delayed, last=zeros(), older=zeros()),
        Sharing,
        lambda: Remembering(in_slots, held=Slotted(zeros())),
    ],
    ids=["swapped", "delayed", "a shared list", "slots"],
)
def test_state_is_kept(make):
    eager = make()
    with compiling(DEVICE):
        engine = torch_tensorrt.compile(make(), inputs=[zeros()], **SETTINGS)
    for x in torch.rand(4, 2, device=DEVICE):
        assert_same(engine(x.clone()), eager(x.clone()), 1e-6)


@functools.cache
def table(dtype):
    return torch.arange(2, dtype=dtype, device=DEVICE)


def with_everything(self, x):
    self.total += x.sum()
    self.cells[0] = self.cells[0] + 1
    self.log.append("called")
    random.random()
    return x * self.total + self.cells[0] + table(x.dtype)


@pytest.mark.parametrize("entry", [torchtrt_dyn.export, torchtrt_dyn.check])
def test_the_model_and_the_generators_are_the_same_afterwards(entry):
    cells, log, cycle = [zeros()], [], {}
    cycle["self"] = cycle
    model = Remembering(with_everything, cells=cells, log=log, cycle=cycle)
    model.register_buffer("total", torch.zeros((), device=DEVICE))
    before = torch.get_rng_state(), random.getstate()
    table.cache_clear()
    entry(model, ROWS)
    assert model.cells is cells and model.log is log and model.cycle is cycle
    assert not (log or cells[0].any() or model.total)
    assert torch.get_rng_state().equal(before[0]) and random.getstate() == before[1]
    assert type(table(torch.float32)) is torch.Tensor


def test_a_constant_output_is_new_at_each_call():
    row = case("constant", lambda x: (x + 1, torch.ones(3, device=x.device)), "b,2")
    with compiled(row, "inputs") as model:
        model.module(*row.tensors())[1].add_(5)
        model.assert_matches_eager({})


def test_where_eager_raises_on_made_up_values_the_samples_decide():
    def fn(x, at):
        return x[at - 100] * (1 + hasattr(x.shape[0], "node"))

    samples = [(torch.rand(n), torch.full((1,), 100)) for n in (2, 3, 6)]
    with pytest.raises(UsageError, match="differs from eager"):
        torchtrt_dyn.export(Function(fn), samples=samples)


def test_a_wrong_adapter_is_dropped():
    from transformers import MobileNetV2Config
    from transformers.models.mobilenet_v2.modeling_mobilenet_v2 import MobileNetV2ConvLayer

    model = MobileNetV2ConvLayer(MobileNetV2Config(), 1, 1, 3, use_activation=False).eval()
    with patch.object(
        same_padding, "_padded", side_effect=lambda x, _: F.pad(x, [2, 0] * 2)
    ) as wrong:
        program = torchtrt_dyn.export(model, [ranged(1, 1, (4, 5, 9), 6)])
    x = torch.rand(1, 1, 7, 6)
    assert wrong.called
    assert_same(program.module()(x), model(x), 1e-6)


def through_unbind(x):
    first, second = (y := x * 2).unbind(1)
    second.add_(first)
    return y


def through_chunk(x):
    (y := x * 2).chunk(2, dim=2)[1].neg_()
    return y


@each(
    [
        case("unbind", through_unbind, "b,2,h"),
        case("chunk", through_chunk, "b,2,h"),
        case("transpose_", lambda x: (x * 2).transpose_(0, 2).add_(1), "b,2,h"),
    ]
)
def test_a_write_through_a_view_needs_one_trace(row):
    with torchtrt_dyn.enforce_guards():
        assert_one_engine(row, "inputs")


def test_a_cache_that_is_keyed_by_a_size_gets_a_guard():
    def cached(self, x):
        if (x.shape[0], 2) not in self.tables:
            self.tables[x.shape[0], 2] = torch.arange(x.shape[0], device=x.device)[:, None]
        return x + self.tables[x.shape[0], 2]

    model = Remembering(cached, tables={})
    report = torchtrt_dyn.check(model, [ranged((2, 3, 4), 2)])
    assert report.ok and not model.tables, str(report)


def test_a_model_may_hold_a_generator_that_it_does_not_use():
    model = Remembering(lambda self, x: x + 1, rng=torch.Generator())
    assert torchtrt_dyn.check(model, ROWS).ok
