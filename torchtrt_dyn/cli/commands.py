"""The `torchtrt-dyn` command: arguments, output and exit codes."""

import argparse
import ast
import json
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

import torch

from .._compat import torch_tensorrt
from ..about import VERSION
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
from . import demo
from .loading import load_program

SOUND, FINDINGS, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        options = _parser(words).parse_args(words)
        with nullcontext() if options.verbose else quiet():
            code: int = options.run(options)
            return code
    except KeyboardInterrupt:
        _print_failure(words, "interrupted")
        return INTERRUPTED
    except UsageError as error:
        display.console(stderr=True).print(f"torchtrt-dyn: {error}", soft_wrap=True)
        _print_failure(words, str(error))
        return BAD_USAGE
    except Exception as error:
        _print_failure(words, summary(error))
        raise


def _print_failure(words: Sequence[str], message: str) -> None:
    if any(len(word) > 2 and "--json".startswith(word) for word in words):
        print(json.dumps({"ok": False, "error": message}, indent=2))


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            _print_failure(words, message)
            super().error(message)

    parser = Parser(prog="torchtrt-dyn", description="One TensorRT engine for every size.")
    parser.add_argument("--version", action="version", version=VERSION)
    parser.set_defaults(verbose=False)
    commands = parser.add_subparsers(required=True, metavar="{demo,check,ops}")

    demo = commands.add_parser("demo", help="compile SqueezeNet, with the pack and with stock")
    demo.set_defaults(run=_demo)

    check = commands.add_parser(
        "check",
        help="compile an exported program and compare it with eager PyTorch",
        epilog="Exits with 0 when sound, 1 on findings, 2 on bad usage or an unreadable file.",
    )
    check.add_argument(
        "model",
        type=_path,
        metavar="MODEL.pt2",
        help="from torch.export.save; loading it can run code, so it must be one you trust",
    )
    check.add_argument("--save-engine", type=_path, metavar="FILE", help="write the TensorRT plan")
    check.add_argument(
        "--save-triton", type=_path, metavar="FOLDER", help="write a model folder for Triton"
    )
    check.add_argument(
        "--tolerance",
        type=float,
        metavar="SHARE",
        help="how far an output may be off, such as 0.01",
    )
    check.add_argument(
        "--gpu", action="append", metavar="SM", help="build for this GPU, such as sm_89; may repeat"
    )
    check.add_argument(
        "--set",
        action="append",
        type=_setting,
        default=[],
        metavar="NAME=VALUE",
        help="a setting of Torch-TensorRT, such as truncate_double=True; may repeat",
    )
    check.add_argument("--json", action="store_true", help="print the report as JSON")
    check.add_argument("--verbose", action="store_true", help="show the libraries' warnings")
    check.set_defaults(run=_check)

    commands.add_parser("ops", help="list the operators that are covered").set_defaults(run=_ops)
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _setting(text: str) -> tuple[str, Any]:
    name, is_set, value = (part.strip() for part in text.partition("="))
    if not (name and is_set and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    name = name.lower().replace("-", "_")
    parsed: Any = getattr(torch, value.removeprefix("torch."), None)
    if not isinstance(parsed, torch.dtype):
        try:
            parsed = ast.literal_eval(value.title() if value.isalpha() else value)
        except (ValueError, SyntaxError):
            parsed = value
    default = getattr(torch_tensorrt.dynamo.CompilationSettings, name, None)
    if isinstance(default, int) and not isinstance(parsed, int):
        kind = "True or False" if isinstance(default, bool) else "a whole number"
        raise argparse.ArgumentTypeError(f"{name} takes {kind}, not {value!r}")
    return name, parsed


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
    with display.progress() as on_step:
        on_step("Compiling with torchtrt_dyn")
        ours = check_program(demo.export(model), eager=model)
        on_step("Compiling with stock Torch-TensorRT")
        with disabled():
            stock = check_program(demo.export(model), eager=model)

    out = display.console()
    out.print(demo.TITLE)
    for title, report in {"With torchtrt_dyn": ours, "Stock Torch-TensorRT": stock}.items():
        out.print(f"\n{title}", style="bold")
        display.show(report)
    return SOUND if ours.ok else FINDINGS


def _check(options: argparse.Namespace) -> int:
    settings, targets = dict(options.set), gpus.parse(options.gpu)
    refuse_unknown(settings)
    tolerance, program = Tolerance.given(options.tolerance), load_program(options.model)
    if options.save_triton:
        files.check_new_folder(options.save_triton)
    if options.save_engine:
        files.check_destination(options.save_engine, options.model)
    # Some settings print, and only the report belongs on stdout.
    with display.progress() as on_step, redirect_stdout(sys.stderr):
        report = check_program(program, on_step, gpus=targets, tolerance=tolerance, **settings)

    savers: dict[str, Any] = {"engine": report.save_engine, "triton": report.save_triton}
    wanted = {kind: path for kind in savers if (path := getattr(options, f"save_{kind}"))}
    saved = {} if report.objection else wanted
    for kind, path in saved.items():
        savers[kind](path)
    if options.json:
        paths = {f"saved_{kind}": str(saved[kind]) if kind in saved else None for kind in savers}
        print(json.dumps(report.as_json() | paths, indent=2))
    else:
        out = display.console()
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
    display.console().print(operators)
    return SOUND
