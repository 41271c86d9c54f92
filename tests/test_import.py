"""What importing the package does to a fresh process."""

import re
import subprocess
import sys

import pytest

from .harness import thorough_only


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_import_leaves_cuda_and_the_loading_of_engines_alone():
    done = run("""
import torch
functions = lambda: {k: v for k, v in vars(torch.cuda).items() if callable(v)}
before = functions()
import torchtrt_dyn
assert before.items() <= functions().items()
from torch_tensorrt.dynamo import _compiler
assert _compiler.convert_module.__module__.startswith("torch_tensorrt.")
assert all(hasattr(torchtrt_dyn, name) for name in torchtrt_dyn.__all__)
""")
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_disabled_restores_every_table_and_function():
    done = run("""
import sys, torch
from unittest.mock import patch
with patch.multiple(torch.cuda, get_device_capability=lambda *_: (8, 9), current_device=lambda: 0):
    import torch_tensorrt
from torch_tensorrt.dynamo.conversion._ConverterRegistry import DYNAMO_ATEN_CONVERTERS
from torch_tensorrt.dynamo.lowering._decomposition_groups import TORCH_TRT_DECOMPOSITIONS
from torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass import ATEN_POST_LOWERING_PASSES
import torch._export.serde.serialize, torch.export.pt2_archive._package, torch.export.passes
from torch._subclasses.fake_impls import op_implementations_dict

WATCHED = ("torch_tensorrt.", "torch.export", "torch.fx.experimental.sym", "torch._dynamo.symbolic")
WATCHED += ("torch._dynamo.output_graph", "torch.utils._sympy", "torch._library.fake_impl")
owners = [m for name, m in sys.modules.items() if name.startswith(WATCHED)]
owners += [v for m in owners for v in vars(m).values() if isinstance(v, type)]

def state():
    return (
        {target: list(found) for target, found in DYNAMO_ATEN_CONVERTERS.items()},
        dict(TORCH_TRT_DECOMPOSITIONS),
        list(ATEN_POST_LOWERING_PASSES.passes),
        dict(op_implementations_dict),
        dict(torch._decomp.meta_table).keys() & {torch.ops.aten.lstm.input},
        torch.SymInt.__mod__,
        dict(torch.ops.aten._pad_circular.default.py_kernels),
        [{k: id(v) for k, v in vars(owner).items() if callable(v)} for owner in owners],
    )

stock = state()
import torchtrt_dyn
on = state()
assert on != stock
from testbed.rows import Function, ranged
torchtrt_dyn.export(Function(lambda x: x[: int(len(x) / 2)] + 1), [ranged((2, 5, 9))])
with torchtrt_dyn.disabled():
    assert state() == stock
assert state()[0] == on[0]
""")
    assert done.returncode == 0, done.stderr


def test_without_a_stack_the_import_says_what_to_install():
    done = run("import sys; sys.modules['torch_tensorrt'] = None; import torchtrt_dyn")
    last = done.stderr.splitlines()[-1]
    assert last.startswith("ImportError")
    assert "torchtrt-dyn[trt]" in last and "torchtrt-dyn[rtx]" in last


@pytest.mark.parametrize(
    "moved",
    [
        pytest.param("conversion._ConverterRegistry.ConverterSupport", id="imported"),
        pytest.param("_engine_cache.BaseEngineCache.get_hash", id="patched", marks=thorough_only),
        pytest.param("backend.backends.remove_detach", id="called", marks=thorough_only),
    ],
)
def test_a_moved_private_name_is_reported_with_both_versions(moved):
    done = run(f"""
import pkgutil, torch
from unittest.mock import patch
with patch.multiple(torch.cuda, get_device_capability=lambda *_: (8, 9), current_device=lambda: 0):
    import torch_tensorrt
torch_tensorrt.__version__ = "2.14.99"
owner, _, name = "torch_tensorrt.dynamo.{moved}".rpartition(".")
delattr(pkgutil.resolve_name(owner), name)
import torchtrt_dyn
""")
    last = done.stderr.splitlines()[-1]
    assert last.startswith("ImportError: Torch-TensorRT 2.14.99")
    assert moved.rpartition(".")[2] in last and "2.11, 2.14 and 2.15" in last


@thorough_only
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("del torch._prims._clone_meta", "ImportError: .*_clone_meta"),
        ("passes.clear()", "ImportError: .*the pass "),
        ("torch_tensorrt.__version__ = '2.13.0'", "ImportError: Torch-TensorRT 2.13"),
    ],
)
def test_a_change_upstream_is_not_silent(change, message):
    done = run(f"""
import torch
from unittest.mock import patch
with patch.multiple(torch.cuda, get_device_capability=lambda *_: (8, 9), current_device=lambda: 0):
    import torch_tensorrt
passes = torch_tensorrt.dynamo.lowering.passes._aten_lowering_pass.ATEN_POST_LOWERING_PASSES.passes
{change}
import torchtrt_dyn
""")
    assert len(re.findall(f"^(?:.*Warning: )?{message}", done.stderr, re.MULTILINE)) == 1, (
        done.stderr
    )
