"""The `torchtrt-dyn` command: what each of its subcommands does and prints."""

import argparse
import ast
import json
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

import torch

from _torchtrt_dyn_launcher import BAD_USAGE, FINDINGS, INTERRUPTED, SOUND, parse, print_failure

from .. import progress
from .._compat import torch_tensorrt
from ..checking import display, files
from ..checking.check import check_program
from ..checking.tolerance import Tolerance
from ..compiler.known_settings import refuse_unknown
from ..dispatch.registry import CONVERTERS, REWRITTEN
from ..errors import UsageError, summary
from ..graph.nodes import operator_name
from ..runtime import gpus
from ..runtime.gpus import default_device
from ..switch import disabled
from . import demo, tasks
from .loading import load_program


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        options = parse(words)
        with nullcontext() if options.verbose else quiet():
            return _COMMANDS[options.command](options)
    except KeyboardInterrupt:
        print_failure(words, "interrupted")
        return INTERRUPTED
    except UsageError as error:
        progress.console(stderr=True).print(f"torchtrt-dyn: {error}", soft_wrap=True)
        print_failure(words, str(error))
        return BAD_USAGE
    except Exception as error:
        print_failure(words, summary(error))
        raise


def _value_of(name: str, text: str) -> Any:
    parsed: Any = getattr(torch, text.removeprefix("torch."), None)
    if not isinstance(parsed, torch.dtype):
        try:
            parsed = ast.literal_eval(text.title() if text.isalpha() else text)
        except (ValueError, SyntaxError):
            parsed = text
    default = getattr(torch_tensorrt.dynamo.CompilationSettings, name, None)
    if isinstance(default, int) and not isinstance(parsed, int):
        kind = "True or False" if isinstance(default, bool) else "a whole number"
        raise UsageError(f"{name} takes {kind}, not {text!r}.")
    return parsed


@contextmanager
def quiet() -> Iterator[None]:
    """What matters in the libraries' logs is in the report."""
    root, silence = logging.getLogger(), logging.NullHandler()
    root.addHandler(silence)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)
        root.removeHandler(silence)


def _demo(options: argparse.Namespace) -> int:
    model = demo.make_model().to(default_device())
    with progress.showing(also_in_a_log=True):
        progress.step("Compiling with torchtrt_dyn")
        ours = check_program(demo.export(model), eager=model)
        progress.step("Compiling with stock Torch-TensorRT")
        with disabled():
            stock = check_program(demo.export(model), eager=model)

    out = progress.console()
    out.print(demo.TITLE)
    for title, report in {"With torchtrt_dyn": ours, "Stock Torch-TensorRT": stock}.items():
        out.print(f"\n{title}", style="bold")
        display.show(report)
    return SOUND if ours.ok else FINDINGS


def _check(options: argparse.Namespace) -> int:
    settings = {name: _value_of(name, text) for name, text in options.set}
    targets = gpus.parse(options.gpu)
    refuse_unknown(settings)
    tolerance, program = Tolerance.given(options.tolerance), load_program(options.model)
    if options.save_triton:
        files.check_new_folder(options.save_triton)
    if options.save_engine:
        files.check_destination(options.save_engine, options.model)
    # Some settings print, and only the report belongs on stdout.
    with progress.showing(also_in_a_log=True), redirect_stdout(sys.stderr):
        report = check_program(program, gpus=targets, tolerance=tolerance, **settings)

    savers: dict[str, Any] = {"engine": report.save_engine, "triton": report.save_triton}
    wanted = {kind: path for kind in savers if (path := getattr(options, f"save_{kind}"))}
    saved = {} if report.objection else wanted
    for kind, path in saved.items():
        savers[kind](path)
    if options.json:
        paths = {f"saved_{kind}": str(saved[kind]) if kind in saved else None for kind in savers}
        print(json.dumps(report.as_json() | paths, indent=2))
    else:
        out = progress.console()
        display.show(report)
        for path in saved.values():
            out.print(f"Wrote {str(path)!r}.", soft_wrap=True)
        if wanted and not saved:
            out.print(f"No plan was written: {report.objection}.")
    return SOUND if report.ok else FINDINGS


def _ops(options: argparse.Namespace) -> int:
    operators = display.table("operator", "covers")
    operators.columns[0].no_wrap = True
    for target, covers in [*((c.target, c.covers) for c in CONVERTERS), *REWRITTEN.items()]:
        operators.add_row(operator_name(target), covers)
    progress.console().print(operators)
    return SOUND


_COMMANDS = {"check": _check, "demo": _demo, "ops": _ops, "build": tasks.build, "run": tasks.run}
