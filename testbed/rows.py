"""Runs a row of data (a function, its inputs, their ranges) through Torch-TensorRT.

An input is written as its dimensions, such as "b,8,2*h,w:half". A letter is a dynamic size, shared
by every input that names it.
"""

import itertools
import random
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from unittest import SkipTest
from unittest.mock import patch

import torch
from torch.fx.experimental.symbolic_shapes import DimConstraints

import torchtrt_dyn
from torchtrt_dyn._compat import TRTInterpreter, pytree, torch_tensorrt
from torchtrt_dyn.checking.parts import Parts
from torchtrt_dyn.dispatch import registry
from torchtrt_dyn.errors import NotVerifiedError
from torchtrt_dyn.runtime.cpu.cuda_semantics import ResizingAsOnCuda
from torchtrt_dyn.runtime.cpu.layers.base import Layer
from torchtrt_dyn.runtime.cpu.network import Network
from torchtrt_dyn.runtime.gpus import default_device
from torchtrt_dyn.shapes.growth import reach
from torchtrt_dyn.shapes.guards.programs import sizes_and_metadata
from torchtrt_dyn.shapes.guards.violations import find_violations
from torchtrt_dyn.shapes.input_sizes import axes_of, user_inputs

from .engines import compiling

CPU = torch.device("cpu")
DEVICE = default_device()
SETTINGS = {"min_block_size": 1, "pass_through_build_failures": True, "disable_tf32": True}
ENTRY_POINTS = ("export", "compile")

# letter: (min, example, max)
RANGES = {
    "b": (1, 2, 4),
    "c": (2, 3, 6),
    "d": (4, 5, 9),
    "h": (6, 11, 40),
    "w": (6, 13, 48),
    "t": (12, 21, 96),
    "n": (2, 3, 5),
    "m": (2, 4, 5),
    "k": (1, 3, 12),
}


class Function(torch.nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, *inputs):
        return self.fn(*inputs)


class Calling(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def layer(module, call=lambda module, *inputs: module(*inputs)):
    """With the same weights in every process."""
    generator = torch.Generator().manual_seed(0)
    for weight in module.requires_grad_(False).parameters():
        weight.uniform_(-0.5, 0.5, generator=generator)
    return Calling(module, call).eval().to(DEVICE)


@dataclass
class Case:
    name: str
    fn: Callable
    inputs: tuple[str, ...]
    uses: object = None  # The operator that the pack must convert.
    ranges: dict = field(default_factory=dict)
    tolerance: float = 0
    dynamic_only: bool = False  # With static shapes, PyTorch folds `uses` away.
    reference: Callable | None = None  # Where `fn` itself is under test.
    integers: tuple[int, int] | None = None  # Their span, if not all that the dtype holds.
    needs_torch: str = "2.11"  # Before it, PyTorch or a stock converter fails on this row.

    def skip_if_too_old(self):
        if torch.__version__ < self.needs_torch:
            raise SkipTest(
                f"PyTorch or stock Torch-TensorRT fails on this before {self.needs_torch}"
            )

    def axes(self):
        """For each input, the (factor, letter) of each axis. A static axis has no letter."""
        return [
            [_axis(text) for text in spec.partition(":")[0].split(",") if text]
            for spec in self.inputs
        ]

    def letters(self, shapes):
        """The letters that are dynamic when `shapes` is "static", "batch" or "dynamic"."""
        leading = {"static": 0, "batch": 1, "dynamic": None}[shapes]
        return sorted({letter for axes in self.axes() for _, letter in axes[:leading] if letter})

    def range(self, letter):
        return self.ranges.get(letter) or RANGES[letter]

    def tensors(self, sizes=None, device=DEVICE):
        generator = torch.Generator().manual_seed(0)
        sizes = {None: 1} | {k: self.range(k)[1] for k in self.letters("dynamic")} | (sizes or {})
        shapes = [[factor * sizes[letter] for factor, letter in axes] for axes in self.axes()]
        dtypes = [getattr(torch, spec.partition(":")[2] or "float") for spec in self.inputs]
        return [
            _random(*pair, generator, self.integers).to(device)
            for pair in zip(shapes, dtypes, strict=True)
        ]

    def every_size(self):
        letters = self.letters("dynamic")
        spans = (range(self.range(k)[0], self.range(k)[2] + 1) for k in letters)
        return [dict(zip(letters, sizes, strict=True)) for sizes in itertools.product(*spans)]

    def sweep(self, letters):
        """Sizes to run at: the example, both ends, and seeded draws between."""
        if not letters:
            return [{}]
        rng = random.Random(self.name)
        ends = [{k: self.range(k)[end] for k in letters} for end in (1, 0, 2)]
        return ends + [{k: rng.randint(*self.range(k)[::2]) for k in letters} for _ in range(4)]


def case(name, fn, *inputs, **options):
    return Case(name, fn, inputs, **options)


def using(operator, *rows):
    return [replace(row, uses=operator) for row in rows]


def _axis(text):
    factor, _, last = text.rpartition("*")
    return (int(last), None) if last.isdigit() else (int(factor or 1), last)


def _random(shape, dtype, generator, integers):
    if dtype.is_floating_point:
        return torch.randn(shape, generator=generator).to(dtype)
    if dtype == torch.bool:
        return torch.rand(shape, generator=generator) < 0.5
    low, high = integers or (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return torch.randint(low, high, shape, dtype=dtype, generator=generator)


# PyTorch 2.11 can crash while it words advice that nobody asked for.
@patch.object(DimConstraints, "prettify_results", lambda *_: "")
def export(row, shapes="dynamic", device=DEVICE):
    dims = {
        k: torch.export.Dim(k, min=row.range(k)[0], max=row.range(k)[2])
        for k in row.letters(shapes)
    }
    dynamic = tuple(
        {i: dims[k] if f == 1 else f * dims[k] for i, (f, k) in enumerate(axes) if k in dims}
        for axes in row.axes()
    )
    return torch.export.export(
        Function(row.fn).eval(),
        tuple(row.tensors(device=device)),
        dynamic_shapes=(dynamic,),
        prefer_deferred_runtime_asserts_over_guards=True,
    )


def _through_export(row, shapes, device, settings):
    program = export(row, shapes, device)
    return torch_tensorrt.dynamo.compile(program, inputs=row.tensors(device=device), **settings)


def _through_inputs(row, shapes, device, settings):
    """As a user of `torchtrt_dyn.export` would."""
    letters, tensors = row.letters(shapes), row.tensors(device=device)
    specs, equal = [], {}
    for i, (x, axes) in enumerate(zip(tensors, row.axes(), strict=True)):
        spans = list(x.shape)
        for axis, (factor, k) in enumerate(axes):
            if k in letters:
                spans[axis] = tuple(factor * n for n in row.range(k))
                equal.setdefault((factor, k), []).append(f"inputs[{i}].shape[{axis}]")
        specs.append(ranged(*spans, dtype=x.dtype))
    program = torchtrt_dyn.export(Function(row.fn).eval(), specs, equal=list(equal.values()))
    return torch_tensorrt.dynamo.compile(program, inputs=specs, **settings)


def _through_compile(row, shapes, device, settings):
    torch.compiler.reset()
    letters = row.letters(shapes)
    inputs = row.tensors(device=device)
    for tensor, axes in zip(inputs, row.axes(), strict=True):
        for i, (_, k) in enumerate(axes):
            if k in letters:
                torch._dynamo.maybe_mark_dynamic(tensor, i)
    module = torch.compile(row.fn, backend="tensorrt", fullgraph=True, options=settings)
    with torch.no_grad():
        module(*inputs)
    return module


@dataclass
class Compiled:
    row: Case
    module: Callable
    result: Parts
    converted: set
    networks: list
    letters: list
    device: torch.device

    @property
    def layers(self):
        network = self.networks[0]
        return [Layer(network.net.get_layer(i), {}) for i in range(network.net.num_layers)]

    @property
    def evaluation(self):
        return Network(self.networks[0].net, self.networks[0].weight_refit_map)

    def assert_matches_eager(self, sizes):
        inputs = self.row.tensors(sizes, self.device)
        with torch.no_grad():
            actual = self.module(*inputs)
        with ResizingAsOnCuda():
            expected = (self.row.reference or self.row.fn)(*inputs)
        assert_same(actual, expected, self.row.tolerance, sizes)


@contextmanager
def compiled(row, entry="export", shapes="dynamic", device=DEVICE, **settings):
    """`torch.compile` may compile again at any call, so the module is used inside this block."""
    row.skip_if_too_old()
    converted, networks = set(), []
    convert, construct = registry.Converter.__call__, TRTInterpreter._construct_trt_network_def

    def spy(self, *args):
        converted.add(self.target)
        return convert(self, *args)

    def keep_network(interpreter):
        construct(interpreter)
        # A real build lets go of the weights, which the network only points to.
        interpreter.ctx.kept_weights = list(interpreter.ctx.cpu_weights_reference_holder)
        networks.append(interpreter.ctx)

    through = {"export": _through_export, "inputs": _through_inputs, "compile": _through_compile}[
        entry
    ]
    with (
        compiling(device) as result,
        patch.object(registry.Converter, "__call__", spy),
        patch.object(TRTInterpreter, "_construct_trt_network_def", keep_network),
    ):
        module = through(row, shapes, device, SETTINGS | settings)
        yield Compiled(row, module, result, converted, networks, row.letters(shapes), device)


def assert_same(actual, expected, tolerance=0, where=""):
    def comparable(x):
        return x.view(torch.uint8) if getattr(x, "dtype", None) == torch.float8_e4m3fn else x

    torch.testing.assert_close(
        pytree.tree_map(comparable, actual),
        pytree.tree_map(comparable, expected),
        rtol=tolerance,
        atol=tolerance,
        equal_nan=True,
        msg=lambda message: f"at {where}: {message}",
    )


def assert_one_engine(row, entry="export", shapes="dynamic", device=DEVICE, **settings):
    """One engine, nothing left to PyTorch, the pack's converter used, and eager's answers."""
    with compiled(row, entry, shapes, device, **settings) as model:
        assert [str(node.target) for node in model.result.left_to_pytorch] == []
        assert len(model.result.engines) == 1
        if row.uses is not None:
            assert row.uses in model.converted
        for sizes in row.sweep(model.letters):
            engines = len(model.result.engines)
            model.assert_matches_eager(sizes)
            assert not model.result.left_to_pytorch
            # torch.compile makes a graph of its own for a size of 1, whatever the backend.
            outgrows = any(n > reach(row.range(k)[1]) for k, n in sizes.items())
            assert len(model.result.engines) == engines or 1 in sizes.values() or outgrows, sizes
    return model


def ranged(*axes, **options):
    """An `Input` whose axes are each a length or a (min, opt, max)."""
    spans = [axis if isinstance(axis, tuple) else (axis,) * 3 for axis in axes]
    low, opt, high = zip(*spans, strict=True)
    return torch_tensorrt.Input(min_shape=low, opt_shape=opt, max_shape=high, **options)


def answer_or_error(module, fn, *inputs, tolerance=0):
    """The promise: whether the engine answered, and if it did, that eager gives the same."""
    try:
        with torch.no_grad():
            actual = module(*inputs)
    except NotVerifiedError:
        raise
    except RuntimeError:
        return False
    assert_same(actual, fn(*inputs), tolerance, [list(x.shape) for x in inputs])
    return True


def is_guarded(program, *inputs):
    """Whether a guard of `program`, or a size that export has tied or fixed, excludes `inputs`."""
    sizes, _ = sizes_and_metadata(program)
    given = dict(zip(user_inputs(program), inputs, strict=True))
    point = {}
    for symbol, axis in sizes.sources.items():
        factor, offset = sizes.factor_and_offset(symbol)
        point[symbol] = (given[axis.node].shape[axis.index] - offset) // factor
    if any(a.expr.xreplace(point) != given[a.node].shape[a.index] for a in axes_of(given)):
        return True
    if any(not sizes.spans[s].min <= n <= sizes.spans[s].max for s, n in point.items()):
        return True
    violations = find_violations(program.graph, sizes) if sizes.env else []
    return any(v.is_enforced and not v.holds_at(point) for v in violations)
