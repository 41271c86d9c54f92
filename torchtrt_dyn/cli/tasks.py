"""The subcommands `build` and `run`."""

import argparse
import sys
from contextlib import redirect_stdout

from _torchtrt_dyn_launcher import FINDINGS, SOUND

from .. import progress
from ..checking import display
from ..errors import UnsoundError, UsageError
from ..tasks import needing_the_extra


@needing_the_extra()
def build(given: argparse.Namespace) -> int:
    from ..hub import folders
    from ..hub.building import build_from
    from ..hub.options import Options
    from ..hub.pretrained import is_built
    from ..hub.source import Source

    _silence_transformers(given.verbose)
    asked = given.max_batch_size, given.max_length, given.dtype, given.quantize, given.gpu
    options, is_replaced = Options.read(*asked), folders.check_destination(given.output)
    source = Source.find(given.model, given.trust_remote_code)
    if is_replaced and is_built(given.output, source, options):
        display.show(f"{str(given.output)!r} is up to date.")
        return SOUND
    try:
        with progress.showing(also_in_a_log=True), redirect_stdout(sys.stderr):
            model = build_from(source, options)
    except UnsoundError as error:
        display.show(f"{error}\nNothing was written.")
        return FINDINGS
    model.save_pretrained(given.output)
    for role, report in model.bundle.reports.items():
        display.show(f"The {role}: {report.summary()}")
    layout = model.layout
    if "decoder" in model.bundle.reports:
        display.show("A padded batch has eager's logits at each step.")
        if not layout.layers:
            display.show(
                "The model has no cache that an engine can fill: a step reads all the text."
            )
    limits = f"a batch of {layout.max_batch_size}"
    limits += f" and {layout.max_length} tokens" * (
        "input_ids" in layout.inputs or not layout.outputs
    )
    display.show(f"Wrote {str(given.output)!r}, in {layout.dtype}, for up to {limits}.")
    return SOUND


@needing_the_extra()
def run(given: argparse.Namespace) -> int:
    from ..hub import folders, running
    from ..hub.loading import load
    from ..hub.source import Source

    _silence_transformers(given.verbose)
    if not folders.is_a_task(given.folder):
        raise UsageError(f"{str(given.folder)!r} is no folder from `torchtrt-dyn build`.")
    manifest = folders.read(given.folder)
    # Before the engines are loaded, which takes longer.
    processor = Source(str(given.folder), "", given.trust_remote_code).processor()
    first, generates = (
        next(iter(manifest["layout"]["inputs"]), "input_ids"),
        "decoder" in manifest["parts"],
    )
    inputs = running.read(first, processor, given.input, generates)
    with progress.showing(), redirect_stdout(sys.stderr):
        model = load(given.folder, manifest, given.trust_remote_code)
        if model.device.type == "cpu":
            print("Values come from the CPU evaluation of the built network; no GPU ran it.")
        progress.step("Running")
        answer = running.answer(model, inputs, given.max_new_tokens)
    print(answer)
    return SOUND


def _silence_transformers(is_verbose: bool) -> None:
    from transformers.utils import logging

    if not is_verbose:
        logging.disable_progress_bar()
