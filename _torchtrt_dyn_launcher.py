"""Reads the arguments of the `torchtrt-dyn` command, and starts it.

It stands outside the package because that takes seconds to import, and may lack Torch-TensorRT.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

SOUND, FINDINGS, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130


def main() -> int:
    parse(words := sys.argv[1:])
    try:
        from torchtrt_dyn.cli import commands
    except ImportError as error:
        print(f"torchtrt-dyn: {error}", file=sys.stderr)
        print_failure(words, str(error))
        return BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
    return commands.main(words)


def print_failure(words: Sequence[str], message: str) -> None:
    if any(len(word) > 2 and "--json".startswith(word) for word in words):
        print(json.dumps({"ok": False, "error": message}, indent=2))


def parse(words: Sequence[str]) -> argparse.Namespace:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            print_failure(words, message)
            super().error(message)

    parser = Parser(prog="torchtrt-dyn", description="One TensorRT engine for every size.")
    parser.add_argument("--version", action="version", version=version("torchtrt-dyn"))
    parser.set_defaults(verbose=False)
    commands = parser.add_subparsers(required=True, dest="command")
    _add_check(
        commands.add_parser(
            "check",
            help="compile an exported program and compare it with eager PyTorch",
            epilog="Exits with 0 when sound, 1 on findings, 2 on bad usage or an unreadable file.",
        )
    )
    commands.add_parser("demo", help="compile SqueezeNet, with the pack and with stock")
    commands.add_parser("ops", help="list the operators that are covered")
    return parser.parse_args(words)


def _add_check(check: argparse.ArgumentParser) -> None:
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


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _setting(text: str) -> tuple[str, str]:
    name, is_set, value = (part.strip() for part in text.partition("="))
    if not (name and is_set and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.lower().replace("-", "_"), value
