"""The user sees what a long job is doing, can end it, and does not wait to be told its usage."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest
import torch
from torch import nn

import torchtrt_dyn
from testbed.rows import CPU, DEVICE, layer, ranged
from torchtrt_dyn import progress
from torchtrt_dyn._compat import torch_tensorrt
from torchtrt_dyn.checking.parts import building_on
from torchtrt_dyn.runtime.monitor import Monitor

ROWS = [ranged((1, 2, 3), 4)]


def check():
    """The builder has a process of its own, where there is no GPU."""
    return torchtrt_dyn.check(layer(nn.Linear(4, 2)), ROWS)


def compile():
    program = torchtrt_dyn.export(layer(nn.Linear(4, 2)), ROWS)
    with building_on(torch.device(DEVICE)):
        return torch_tensorrt.dynamo.compile(program, ROWS, min_block_size=1)


@pytest.fixture
def ctrl_c():
    """A shell starts a job in the background with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("job", [check, compile])
def test_the_builders_own_steps_are_shown(job):
    shown = []
    with progress.showing_with(lambda *step: shown.append(step)):
        job()
    builders = [(text, is_detail) for text, is_detail in shown if text.startswith("TensorRT")]
    assert len(builders) > 1
    for text, is_detail in builders:
        assert is_detail and re.fullmatch(r"TensorRT: .+, \d+ of \d+", text)


def test_a_log_has_the_steps_without_their_details(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    with progress.showing():
        progress.step("Not asked for")
    with progress.showing(also_in_a_log=True), progress.showing():
        progress.step("Building [the] engine")
        progress.step("TensorRT: a phase, 1 of 2", is_detail=True)
    assert capsys.readouterr() == ("", "Building [the] engine\n")


@pytest.mark.skipif(DEVICE != CPU, reason="with a GPU, the builder has no process of its own")
def test_ctrl_c_ends_the_builders_process(ctrl_c, monkeypatch, tmp_path):
    def slow_phase(*_):
        if not (finished := tmp_path / "finished").exists():
            time.sleep(20)
            finished.touch()

    def show(text, is_detail):
        if text.startswith("TensorRT"):
            ctrl_c()

    def fork():
        children.append(stock())
        return children[-1]

    children, stock = [], os.fork
    monkeypatch.setattr(os, "fork", fork)
    monkeypatch.setattr(Monitor, "phase_finish", slow_phase)
    with progress.showing_with(show), pytest.raises(KeyboardInterrupt):
        check()
    assert len(children) == 1 and not os.listdir(tmp_path)
    with pytest.raises(ChildProcessError):
        os.waitpid(children[0], os.WNOHANG)


def test_ctrl_c_tells_a_builder_in_this_process_to_stop(ctrl_c, monkeypatch):
    def step_complete(monitor, *args):
        answers.append(stock(monitor, *args))
        return answers[-1]

    def show(text, is_detail):
        if text.startswith("TensorRT") and not pressed:
            pressed.append(text)
            ctrl_c()  # TensorRT discards what this raises.

    answers, pressed, stock = [], [], Monitor.step_complete
    monkeypatch.setattr(Monitor, "step_complete", step_complete)
    with progress.showing_with(show), pytest.raises(KeyboardInterrupt):
        compile()
    stopped = answers.copy()
    answers.clear()
    compile()
    assert not any(stopped) and all(answers) and len(stopped) < len(answers)


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("--help", 0, "One TensorRT engine for every size."),
        ("check --help", 0, "--save-engine"),
        ("", 2, "required: command"),
        ("check model.pt2 --set nothing", 2, "'nothing' is not NAME=VALUE"),
    ],
)
def test_help_and_bad_usage_do_not_import_torch(words, code, said):
    launch = "import sys, _torchtrt_dyn_launcher as l; sys.exit(l.main())"
    command = [sys.executable, "-X", "importtime", "-c", launch, *words.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code and said in done.stdout + done.stderr
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert "argparse" in imported and not imported & {"torch", "torchtrt_dyn"}
