"""Random chains of operators, as source code, and the promise that each must keep.

A step is an expression in the tensor `x` so far and the input's shape `s`. Every chain runs at its
opt size. At other sizes it may well be invalid.
"""

import itertools
import random
import warnings
from dataclasses import dataclass
from functools import partial
from math import prod

import torch
import torch.nn.functional as F

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import DEVICE, SETTINGS, Function, assert_same, ranged
from torchtrt_dyn._compat import MOVES_INT8_AND_FP8, torch_tensorrt
from torchtrt_dyn.errors import NotVerifiedError, UsageError
from torchtrt_dyn.runtime.cpu.cuda_semantics import ResizingAsOnCuda

DTYPES = ["float32"] * 4 + ["float16", "bfloat16", "int32", "int64", "bool", "uint8"]
DTYPES += ["int8"] * MOVES_INT8_AND_FP8

# {a} and {b} are axes, {i} is any integer, {n} is mostly not negative, and {k} is 1, 2 or 3.
STEPS = [
    "x.tile({n}, {k})",
    "x.repeat_interleave({n}, {a})",
    "x.unsqueeze(0).expand(torch.sym_max({n}, 0), *x.shape)",
    "F.pixel_shuffle(x.repeat_interleave(4, -3), 2)",
    "unshuffled(F.pad(x, (0, -x.shape[-1] % 2, 0, -x.shape[-2] % 2)), 2)",
    "unshuffled(x, 2)",
    "F.channel_shuffle(x, {k})",
    "F.pad(x, ({i}, {i}), value=1)",
    "F.pad(x, ({i}, {n}, {n}, {i}))",
    "padded(x, ({i}, {n}), '{mode}')",
    "padded(x, ({n}, {i}, {i}, {n}), '{mode}')",
    "x[{i}:{i}]",
    "x[..., {i}::{k}]",
    "x[:, :{i}]",
    "x[..., None, {i}]",
    "assigned(x, (..., {i}), 1)",
    "x[:{k}]",
    "written(x, lambda y: y[..., {i}:].transpose({a}, {b}))",
    "written(x, lambda y: y.narrow({a}, 0, {n}).contiguous())",
    "written(x, lambda y: y[..., :{k}].flatten()[{i}:])",
    "written(x, lambda y: y.chunk(2, {a})[-1].unsqueeze({b}))",
    "x[: int(torch.tensor({n}) + {k})]",
    "F.pad(x, (0, (torch.tensor(3) - x.shape[{a}] % 3).item()))",
    "x.select({a}, {i})",
    "x.narrow({a}, {i}, {n})",
    "x.split([(m := {n}), x.shape[-1] - m], -1)[{k} % 2]",
    "x.chunk({k}, {a})[-1]",
    "assigned(x, (..., slice({i}, {i}, {k})), 1)",
    "assigned(x, slice(0, (m := {n})), x.flip(0)[:m])",
    "x.contiguous().select_scatter(x.select(0, 0), 0, {i})",
    "x.flip({a})",
    "x.roll({i}, {a})",
    "x.roll({i})",
    "x.diagonal({k} - 2, {a}, {b})",
    "x.contiguous().diagonal_scatter(x.diagonal((m := {k} - 2), -1, 0).flip(-1), m, -1, 0)",
    "x.tensor_split(3, {a})[{k} - 1]",
    "x.narrow_copy({a}, {i}, {n})",
    "x.unfold({a}, {k}, {k})",
    "F.unfold(x, {k}, padding={k} - 1, stride={k})",
    "F.fold(F.unfold(x, 2, stride=(m := {k})), x.shape[-2:], 2, stride=m)",
    "x.transpose({a}, {b})",
    "x.flatten(-2)",
    "x.reshape({n}, -1)",
    "x.unsqueeze({a})",
    "torch.cat([x, x[{i}:]])",
    "torch.maximum(x, x.flip({a})).relu()",
    "torch.maximum(x, x.narrow({a}, 0, 1))",
    "F.interpolate(x, size={n})",
    "F.interpolate(x, scale_factor={k} * 0.75)",
    "F.interpolate(x, ({n}, {n}), mode='bilinear')",
    "antialiased(x, ({n}, {n}), 'bilinear')",
    "F.adaptive_max_pool2d(x, ({k}, {k}))",
    "averaged(x, ({n}, {k}))",
    "F.max_pool1d(F.pad(x, ({n}, {n}), value=-torch.inf), 3, {k})",
    "F.avg_pool2d(F.pad(x, ({n}, {i}, {k} - 1, 0)), {k}, {k})",
    "torchtrt_dyn.functional.mirror_pad(x, ({n}, {n}), 'symmetric')",
]
# Values decide a branch, a check, an index and a length. Each gives sizes that are known again.
ON_VALUES = [
    "x.flip({a}) if x.long().sum() % 2 else x.roll(1, {a})",
    "x.roll({k}) if len(x[x > 40 * {k}]) > {n} else x",
    "checked(x, x.long().sum() % 7 != {k})",
    "torch.arange(99, device=x.device).flip(0)[x.long() + {k} - 3]",
    "x.long() + F.pad(x[x > 30 * {k}].long().flip(0), ({k}, 0)).cumsum(0)[-1]",
]
CONDITIONS = ["{n} % 2", "{n} == 1", "{n} > {k}", "x.numel() == 0", "x.shape[{a}] == {k}"]
CONDITIONS += ["torch.tensor(x.shape[{a}]) > {k}", "torch.tensor({n}) % 2 == 1"]
CONDITIONS += ["max([m / 2 for m in x.shape]) > {k}"]
# Exact in every dtype. {c} is a scalar of any kind.
ARITHMETIC = [
    "x.int() + {c}",
    "{c} - x.long()",
    "x.float() * x.flip({a}).int()",
    "x.long() * {c}",
    "x.int() // {k} + x.long() % -{k}",
    "torch.div(x.long() - 50, {k}, rounding_mode='trunc')",
    "x < {c}",
    "x.flip({a}) >= x.half()",
    "torch.where(x.flip({a}) > x, x, {c})",
    "x.int().clamp({i}, 49.5)",
    "x.to(torch.{dtype}) == x.flip({a})",
    "x.long() + {i}",
    "x.long() + torch.arange(x.shape[-1], device=x.device)",
    "x.long().sum({a}, keepdim=True)",
    "x.long().cumsum({a})",
    "x.amax({a}, keepdim=True)",
    "x.min({a}).values",
    "x.int().argmax({a}, keepdim=True)",
    "(x > 30).all({a}, keepdim=True)",
    "x.sort({a}).values",
    "x.long().index_add(0, torch.arange(x.shape[0], device=x.device) // 2, x.long())",
]
BLENDING = [
    "x.float().mean({a}, keepdim=True)",
    "x.float().var({a}, correction=0, keepdim=True) / 100",
    "x / {k} / (x.shape[0] + 1)",
    "(x.float() / 50).softmax({a})",
    "F.log_softmax(x.float() / 10, {a})",
    "(x.float() / 10).logsumexp({a})",
    "F.normalize(x.float() + 0.25, dim={a})",
    "F.layer_norm(x.float()[..., None].tile(2) * torch.arange(2, device=x.device), [2], eps=1)",
    "F.softplus(x.float() / 9, {k}, 2)",
    "attended(x.float() / 99)",
    "recurred(x.float() / 99)",
]
MEMORIES = [
    "kept = self.buffer.add_(n)",
    "self.plain[1:] += n; kept = self.plain",
    "kept, self.plain = self.plain, self.plain.roll(1) + n",
    "kept = self.cells[0] = self.cells[0] + n",
]
SIZES = ["{s}", "{s} // 2", "{s} - 2", "-{s} % 3", "({s} + 2) // 3", "torch.sym_min({s}, 3)"]
SIZES += ["torch.sym_max({s}, 2)"]
_ROUNDING = ("pool", "averaged", "bilinear", "F.fold", "mean", "var(", "x / ", "soft", "logsum")
_ROUNDING += ("norm", "attended", "recurred")
_MAX_ELEMENTS = 2000


def assigned(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def written(x, view):
    y = x.clone(memory_format=torch.contiguous_format)
    view(y).fill_(1)
    return y


def checked(x, condition):
    assert condition
    return x


def attended(x):
    q = x.flatten()[None, None, :, None] * torch.linspace(-1, 1, 16, device=x.device)
    return F.scaled_dot_product_attention(q, q, q).sum(-1).view(x.shape)


def recurred(x):
    weights = [torch.full((4, 1), 0.5, device=x.device)] * 2
    first = [x.new_zeros(1, 1, 1)] * 2
    return torch.lstm(x.reshape(-1, 1, 1), first, weights, False, 1, 0.0, False, False, False)[
        0
    ].view(x.shape)


class UndefinedError(Exception):
    """Eager PyTorch has no answer worth matching."""


def unshuffled(x, factor):
    if type(x) is torch.Tensor and not x.numel():
        raise UndefinedError("the CPU kernel returns an empty tensor with its shape unchanged")
    return F.pixel_unshuffle(x, factor)


def antialiased(x, size, mode):
    if type(x) is torch.Tensor and size[1] == 1:
        raise UndefinedError("at a width of 1, the CPU kernel repeats the first row")
    return F.interpolate(x, size, mode=mode, antialias=True)


def averaged(x, size):
    if type(x) is torch.Tensor and x.ndim > 2 and size == (1, 1) and 0 in x.shape[-2:]:
        raise UndefinedError("of all sizes, only this one pools an empty image, into NaN")
    return F.adaptive_avg_pool2d(x, size)


def padded(x, pad, mode):
    if type(x) is torch.Tensor and mode == "circular":
        for n, a, b in zip(reversed(x.shape), pad[::2], pad[1::2], strict=False):
            if n + min(a, b, 0) < max(a, b) <= n:
                raise UndefinedError("wrapping more than a crop has left reads fresh memory")
    result = F.pad(x, pad, mode)
    if type(x) is torch.Tensor and mode != "circular" and 0 in result.shape[-len(pad) // 2 :]:
        raise UndefinedError("the CPU kernel empties one padded axis, and tracing refuses to")
    return result


@dataclass
class Chain:
    axes: list
    dtype: str
    steps: list
    remembers: str = ""  # How it keeps a number from one call to the next, if it does.

    def __call__(self, x):
        scope = {"s": x.shape, "x": x}
        for step in self.steps:
            scope["x"] = eval(step, {"F": F} | globals() | scope)
        return scope["x"]

    @property
    def is_exact(self):
        return not any(word in step for step in self.steps for word in _ROUNDING)

    def tensor(self, shape):
        values = torch.arange(prod(shape), device=DEVICE).reshape(shape) * 37 % 101
        return values % 3 == 0 if self.dtype == "bool" else values.to(getattr(torch, self.dtype))

    def eager(self, shape):
        """None where PyTorch raises."""
        try:
            with ResizingAsOnCuda():
                return self(self.tensor(shape))
        except NotImplementedError as error:
            raise UndefinedError("PyTorch has no kernel for the dtype") from error
        except (RuntimeError, IndexError, ValueError, AssertionError, ZeroDivisionError):
            return None


class Model(Function):
    """Beside the chain's result it returns what it has kept of the lengths of earlier calls."""

    def __init__(self, chain):
        super().__init__(chain)
        self.register_buffer("buffer", torch.zeros(3, device=DEVICE))
        self.plain, self.cells = torch.zeros(3, device=DEVICE), [torch.zeros(3, device=DEVICE)]

    def forward(self, x):
        if not self.fn.remembers:
            return self.fn(x)
        scope = {"self": self, "n": (result := self.fn(x)).shape[0]}
        exec(self.fn.remembers, scope)
        return result, scope["kept"] + 0


def _step(rng, steps, rank, input_rank):
    def size():
        axis = rng.choice([f"s[{rng.randrange(input_rank)}]", f"x.shape[{rng.randrange(rank)}]"])
        return f"({rng.choice(SIZES).format(s=axis)})"

    draws = {
        "a": lambda: rng.randrange(-rank, rank),
        "b": lambda: rng.randrange(rank),
        "k": lambda: rng.randint(1, 3),
        "n": lambda: rng.choice([rng.randint(0, 3), size()]),
        "i": lambda: rng.choice([rng.randint(-5, 5), size(), f"-{size()}"]),
        "c": lambda: rng.choice([2, 0.5, -1.25, size(), f"{size()} / 2"]),
        "dtype": lambda: rng.choice(["float32", "int32", "int64", "bool"]),
        "mode": lambda: rng.choice(["reflect", "replicate", "circular"]),
    }

    class Fresh(dict):
        def __missing__(self, key):
            return draws[key]()

    return rng.choice(steps).format_map(Fresh())


def _is_usable(chain, shape):
    try:
        result = chain.eager(shape)
    except UndefinedError:
        return False
    # Only PyTorch's CPU kernels blend integers, and stock computes with few of their types.
    computes = any(word in chain.steps[-1] for word in (*_ROUNDING, "maximum"))
    if result is None or (computes and not result.is_floating_point()):
        return False
    return 0 < result.ndim < 7 and result.numel() <= _MAX_ELEMENTS


def chain_of(seed):
    rng = random.Random(seed)
    axes = []
    for _ in range(rng.randint(1, 4)):
        low = rng.randint(1, 4)
        opt = low + rng.randint(1, 3)
        span = low * (rng.random() < 0.9), opt, opt + rng.randint(0, 4)
        axes.append(span if rng.random() < 0.7 else (low,) * 3)
    chain, length = Chain(axes, rng.choice(DTYPES), []), rng.randint(1, 4)
    opt = [axis[1] for axis in axes]
    while len(chain.steps) < length:
        # After a step that rounds, a comparison or a cast could go either way.
        steps = STEPS + BLENDING + (ARITHMETIC + ON_VALUES) * 2 * chain.is_exact
        draw = partial(_step, rng, rank=chain.eager(opt).ndim, input_rank=len(axes))
        step = draw(steps)
        if rng.random() < 0.1:
            step = f"({step}) if {draw(CONDITIONS)} else ({rng.choice(['x', draw(STEPS)])})"
        chain.steps.append(step)
        if not _is_usable(chain, opt):
            chain.steps.pop()
    # An engine must compute something.
    chain.steps.append("x.flip(0)")
    chain.remembers = rng.choice(["", "", "", *MEMORIES])
    return chain


def assert_promise(chain):
    """Eager's answer where it has one, and an error where it has none, unless compiling warned."""
    inputs = [ranged(*chain.axes, dtype=getattr(torch, chain.dtype))]
    with warnings.catch_warnings(record=True) as told, compiling(DEVICE) as result:
        warnings.simplefilter("always")
        try:
            engine = torch_tensorrt.compile(Model(chain), inputs=inputs, **SETTINGS)
        except UsageError as error:
            # Its inputs must be as wide as the program. The pack's own entry takes the rest.
            if "narrowed" not in str(error):
                raise
            engine = torchtrt_dyn.compile(Model(chain), inputs, **SETTINGS)
    assert result.engines and not result.left_to_pytorch, result
    was_warned = any(warning.category is torchtrt_dyn.GuardWarning for warning in told)
    tolerance = 0 if chain.is_exact else 3e-2 if "16" in chain.dtype else 1e-4

    eager = Model(chain)
    shapes = list(itertools.product(*(range(low, high + 1) for low, _, high in chain.axes)))
    for shape in [shapes[0], shapes[-1], *random.Random(0).sample(shapes, min(len(shapes), 16))]:
        try:
            expected = chain.eager(shape)
        except UndefinedError:
            continue
        try:
            actual = engine(chain.tensor(shape))
        except NotVerifiedError:
            raise
        except RuntimeError as error:
            assert expected is None or was_warned, f"{shape} is refused: {error}"
        else:
            assert expected is not None, f"eager raises at {shape}, and the engine answers"
            with ResizingAsOnCuda():
                assert_same(actual, eager(chain.tensor(shape)), tolerance, shape)
