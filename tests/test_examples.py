"""Each example runs as its docstring says. The slow ones wait for `thorough`."""

import runpy
import subprocess
import sys

import pytest
import torch

from torchtrt_dyn._compat import RELEASE, trt
from torchtrt_dyn.network.dtypes import TO_TORCH

from .harness import ROOT, thorough_only


def run(name, folder, *arguments):
    command = [sys.executable, str(ROOT / "examples" / f"{name}.py"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "name",
    [
        "stream_audio",
        *(
            pytest.param(n, marks=thorough_only)
            for n in ("circular_resnet", "diffusion", "faster_rcnn", "generate")
        ),
    ],
)
def test_report_is_sound(name, tmp_path):
    assert "Sound." in run(name, tmp_path)


@thorough_only
def test_each_precision_gives_a_smaller_plan(tmp_path):
    run("quantize", tmp_path)
    names = "float32", "half", "int8", "int4"
    sizes = [(tmp_path / f"encoder-{name}.plan").stat().st_size for name in names]
    assert sizes == sorted(sizes, reverse=True)


@thorough_only
@pytest.mark.skipif(RELEASE < (2, 14), reason="it has several profiles")
def test_detr_ships(tmp_path):
    assert "Sound." in run("ship_detr", tmp_path, "sm_89")
    assert (tmp_path / "detr.plan").stat().st_size > 10**7


def test_run_plan_binds_by_name_and_has_every_dtype():
    example = runpy.run_path(str(ROOT / "examples" / "run_plan.py"))
    assert example["DTYPES"] == TO_TORCH
    wanted, x = {"x": torch.uint8, "mask": torch.bool}, torch.ones(2, dtype=torch.uint8)
    example["check_inputs"]({"mask": x > 0, "x": x}, wanted)
    for inputs, message in [([x, x > 0], "keys"), ({"x": x, "mask": x}, "mask must be torch.bool")]:
        with pytest.raises(SystemExit, match=message):
            example["check_inputs"](inputs, wanted)
    outputs = example["Outputs"]("cpu")
    outputs.reallocate_output_async("y", 0, 64, 256, 0)
    outputs.memory["y"].view(torch.bfloat16).copy_(torch.arange(32))
    outputs.notify_shape("y", trt.Dims((2, 2)))
    assert outputs.read("y", torch.bfloat16).tolist() == [[0, 1], [2, 3]]
