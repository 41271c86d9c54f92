"""The `torchtrt-dyn` command: arguments, output and exit codes."""

import argparse
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path

from ..checking import display, files
from ..checking.check import check_program
from ..checking.comparison import Verdict
from ..checking.report import Report
from ..conversion.registry import CONVERTERS
from ..errors import UsageError
from ..graph.nodes import operator_name
from ..releases import default_device
from ..switch import disabled
from . import demo
from .loading import load_program

SOUND, FINDINGS, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        with nullcontext() if options.verbose else quiet():
            code: int = options.run(options)
            return code
    except UsageError as error:
        display.console(stderr=True).print(f"torchtrt-dyn: {error}", soft_wrap=True)
        return BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torchtrt-dyn", description="One TensorRT engine for every size."
    )
    parser.add_argument("--version", action="version", version=version("torchtrt-dyn"))
    parser.set_defaults(verbose=False)
    commands = parser.add_subparsers(required=True, metavar="{demo,check,ops}")

    demo = commands.add_parser("demo", help="compile a small model, with the pack and with stock")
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
    check.add_argument("--json", action="store_true", help="print the report as JSON")
    check.add_argument("--verbose", action="store_true", help="show the libraries' warnings")
    check.set_defaults(run=_check)

    commands.add_parser("ops", help="list the operators that are covered").set_defaults(run=_ops)
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()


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
    out.print("Super-resolution: pad to a multiple, circular convolution, tile, pixel shuffle.")
    for title, report in {"With torchtrt_dyn": ours, "Stock Torch-TensorRT": stock}.items():
        out.print(f"\n{title}", style="bold")
        display.show(report)
    return SOUND if ours.ok else FINDINGS


def _check(options: argparse.Namespace) -> int:
    program = load_program(options.model)
    if options.save_engine:
        files.check_destination(options.save_engine, options.model)
    with display.progress() as on_step:
        report = check_program(program, on_step)

    saved = options.save_engine if _is_worth_saving(report) else None
    if saved:
        files.write_whole(saved, report.plans[0])
    if options.json:
        print(json.dumps(report.as_json() | {"saved_engine": saved and str(saved)}, indent=2))
    else:
        out = display.console()
        display.show(report)
        if saved:
            out.print(f"Wrote {str(saved)!r}.", soft_wrap=True)
        elif options.save_engine:
            out.print("No plan was written: no single engine gives this model's answers.")
    return SOUND if report.ok else FINDINGS


def _is_worth_saving(report: Report) -> bool:
    is_whole = not {"operator", "crash", "guard", "range"} & {b.kind for b in report.blockers}
    return len(report.plans) == 1 and is_whole and Verdict.DIFFERS not in report.verdicts


def _ops(options: argparse.Namespace) -> int:
    operators = display.table("operator", "covers")
    for entry in CONVERTERS:
        operators.add_row(operator_name(entry.target), entry.covers)
    display.console().print(operators)
    return SOUND
