"""Where eager raises, so does the engine. Each range holds sizes of both kinds."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import (
    CPU,
    DEVICE,
    SETTINGS,
    Function,
    answer_or_error,
    case,
    compiled,
    is_guarded,
    ranged,
)
from torchtrt_dyn._compat import torch_tensorrt

from ..harness import each_sampling

pytestmark = pytest.mark.filterwarnings("ignore::torchtrt_dyn.GuardWarning")


def n(y):
    return y.shape[0]


# x is [1, 4, w], and both w and n(y) go from 1 to 9.
ROWS = [
    case("reflect", lambda x, y: F.pad(x, (n(y), 0), "reflect")),
    case("reflect by a constant", lambda x, y: F.pad(x, (0, 3), "reflect")),
    case("circular", lambda x, y: F.pad(x, (1, n(y)), "circular")),
    case("replicate to nothing", lambda x, y: F.pad(x, (-n(y), 0), "replicate")),
    case("crop", lambda x, y: F.pad(x, (-n(y), 2))),
    case("tile", lambda x, y: x.repeat(1, 1, x.shape[2] - n(y))),
    case("interleave", lambda x, y: x.repeat_interleave(x.shape[2] - n(y), 1)),
    case("expand", lambda x, y: x.expand(x.shape[2] - n(y), 4, -1) + 1),
    case("unshuffle", lambda x, y: F.pixel_unshuffle(x, 2)),
    case("shuffle", lambda x, y: F.pixel_shuffle(x.permute(2, 0, 1), 2)),
    case("channels", lambda x, y: F.channel_shuffle(x.mT, 4)),
    case("select", lambda x, y: x.select(2, n(y))),
    case("narrow", lambda x, y: x.narrow(2, 2, n(y))),
    case("narrow from the end", lambda x, y: x.narrow(2, -n(y), 2)),
    case("narrow_copy", lambda x, y: x.narrow_copy(2, -n(y), 2)),
    case("split", lambda x, y: x.split([n(y), x.shape[2] - n(y)], 2)),
    case("assign", lambda x, y: x.slice_scatter(y.expand(1, 4, -1), 2, 1, 1 + n(y))),
    case("unfold", lambda x, y: x.unfold(2, 4, 2)),
    case("im2col", lambda x, y: F.unfold(x, 3)),
    case("col2im", lambda x, y: F.fold(x, (3, n(y) + 1), 2)),
    case("as_strided", lambda x, y: x.as_strided((n(y), 3), (4, 1))),
    case("reshape", lambda x, y: x.reshape(n(y), -1)),
    case("resize", lambda x, y: F.interpolate(x, x.shape[2] - n(y))),
    case("divide", lambda x, y: x[..., : 8 // (x.shape[2] - n(y))], needs_torch="2.14"),
    case("arange", lambda x, y: torch.arange(n(y), x.shape[2], device=x.device)),
    case("zeros", lambda x, y: x.new_zeros(x.shape[2] - n(y))),
]


def eager_answers(fn, *inputs):
    try:
        fn(*inputs)
    except (RuntimeError, IndexError, ZeroDivisionError):
        return False
    return True


@each_sampling(ROWS, "dropped", "enforced")
def test_only_eagers_answer_or_an_error(row, guards):
    sweep(row, guards)


def test_condition_that_ties_two_sizes_is_warned_about_or_enforced():
    """Export makes the two one size, so no converter can tell them apart."""
    row = case("expand to another length", lambda x, y: x.expand(1, 4, 2 * n(y)) + 1)
    with pytest.warns(torchtrt_dyn.GuardWarning, match=r"must be 2\*inputs\[1\].shape\[0\]"):
        sweep(row, "enforced")


def sweep(row, guards):
    row.skip_if_too_old()
    specs = [ranged(1, 4, (1, 8, 9)), ranged((1, 4, 9))]
    with compiling(DEVICE) as result:
        program = torchtrt_dyn.export(Function(row.fn), specs)
        with torchtrt_dyn.enforce_guards() if guards == "enforced" else nullcontext():
            module = torch_tensorrt.dynamo.compile(program, program.example_inputs[0], **SETTINGS)
    assert len(result.engines) == 1 and not result.left_to_pytorch
    valid, answered, guarded = set(), set(), set()
    for w in range(1, 10):
        for count in range(1, 10):
            inputs = torch.rand(1, 4, w, device=DEVICE), torch.rand(count, device=DEVICE)
            if eager_answers(row.fn, *inputs):
                valid.add((w, count))
            if is_guarded(program, *inputs):
                guarded.add((w, count))
            if answer_or_error(module, row.fn, *inputs, tolerance=1e-6):
                answered.add((w, count))
    assert 0 < len(valid) < 81
    assert valid - guarded <= answered <= valid
    assert len(answered) >= len(valid) / 4


def test_message_names_the_operator_and_the_condition():
    row = case("reflect", lambda x: F.pad(x, (0, 3), "reflect"), "1,2,w", ranges={"w": (2, 8, 9)})
    spec = ranged(1, 2, (2, 8, 9))
    with compiling(CPU) as parts:
        module = torch_tensorrt.compile(Function(row.fn), inputs=[spec], **SETTINGS)
    with pytest.raises(RuntimeError, match=r"shape\[2\] > 3 \(test_preconditions.py"):
        module(torch.rand(1, 2, 3))
    told = b"reflection_pad1d.default: a reflection must be narrower than its axis"
    assert told in parts.engines[0].serialized_engine


def test_condition_that_the_ranges_prove_costs_no_layer():
    row = case(
        "reflect", lambda x: F.pad(x, (0, -x.shape[2] % 4), "reflect").unfold(2, 4, 2), "b,2,w"
    )
    with compiled(row, device=CPU) as model:
        assert "ASSERTION" not in {layer.type_name for layer in model.layers}
