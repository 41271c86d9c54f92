"""The code in the manual and in the public docstrings runs."""

import doctest
import re
from contextlib import ExitStack
from unittest.mock import patch

import pytest
import torch

import torchtrt_dyn
from testbed.engines import compiling
from testbed.refitting import as_with_a_gpu
from testbed.rows import CPU, DEVICE
from torchtrt_dyn._compat import torch_tensorrt
from torchtrt_dyn.checking.report import Report

from .harness import BUILDS_QUANTIZED, DOCS, ROOT

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
DOWNLOADS = re.compile(r"\bfrom_pretrained\(")

pytestmark = pytest.mark.filterwarnings("ignore")


def as_if_on_a_gpu(code):
    """With none, code that asks for one gets the CPU evaluation."""
    stack = ExitStack()
    if DEVICE == CPU and ".cuda()" in code:
        stack.enter_context(compiling(CPU))
        stack.enter_context(as_with_a_gpu())
        for kind in (torch.Tensor, torch.nn.Module):
            stack.enter_context(patch.object(kind, "cuda", lambda self: self))
    return stack


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda page: page.name
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    if page.name == "precision.md" and not BUILDS_QUANTIZED:
        pytest.skip("this builder needs a GPU")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for number, code in enumerate(BLOCK.findall(page.read_text("utf-8"))):
        (file := tmp_path / f"block_{number}.py").write_text(code, "utf-8")
        program = compile(code, str(file), "exec")
        if not DOWNLOADS.search(code):  # A pretrained model takes minutes to build.
            with as_if_on_a_gpu(code):
                exec(program, names)


@pytest.mark.parametrize(
    "function",
    [
        *map(vars(torchtrt_dyn).get, ["export", "compile", "check", "converter", "disabled"]),
        torchtrt_dyn.enforce_guards,
        torchtrt_dyn.load,
        torchtrt_dyn.recording,
        Report.run,
    ],
)
def test_a_docstrings_example_runs(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"torch": torch, "torchtrt_dyn": torchtrt_dyn, "torch_tensorrt": torch_tensorrt}
    names["__name__"] = "example"
    example = doctest.DocTestParser().get_doctest(function.__doc__, names, "example", None, 0)
    with as_if_on_a_gpu(function.__doc__):
        failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
