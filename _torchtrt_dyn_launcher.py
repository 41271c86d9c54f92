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
    _add_build(commands.add_parser("build", help="make verified engines of a transformers model"))
    _add_run(commands.add_parser("run", help="give a text, an image or audio to what was built"))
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


def _add_build(build: argparse.ArgumentParser) -> None:
    build.epilog = "Exits with 0 when verified, 1 when not, 2 on bad usage or an unknown model."
    build.add_argument("model", help="its name on the Hugging Face Hub, or its folder")
    build.add_argument("-o", "--output", type=_path, required=True, metavar="FOLDER")
    build.add_argument("--max-batch-size", type=_count, metavar="N", help="beams included")
    build.add_argument("--max-length", type=_count, metavar="N", help="in tokens, with new ones")
    build.add_argument("--dtype", help="float32, float16 or bfloat16; by default the model's")
    build.add_argument("--quantize", metavar="KIND", help="int8 or int4, for the weights")
    build.add_argument(
        "--gpu", action="append", metavar="SM", help="build for this GPU, such as sm_89; may repeat"
    )
    _add_trust(build)


def _add_run(run: argparse.ArgumentParser) -> None:
    run.add_argument("folder", type=_path, help="from build")
    run.add_argument("input", nargs="+", help="a text, a pair of texts, or an image or audio file")
    run.add_argument("--max-new-tokens", type=_count, metavar="N", help="by default up to 256")
    _add_trust(run)


def _add_trust(command: argparse.ArgumentParser) -> None:
    trust = "let code from the model's repository run"
    command.add_argument("--trust-remote-code", action="store_true", help=trust)
    command.add_argument("--verbose", action="store_true", help="show the libraries' warnings")


def _count(text: str) -> int:
    if not (text.strip().isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number of at least 1")
    return int(text)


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
