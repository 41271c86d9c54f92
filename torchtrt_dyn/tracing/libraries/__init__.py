"""Other libraries' functions that cannot be traced, replaced only for a model that uses them."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from traceback import FrameSummary, extract_tb

import torch
from torch.export import ExportedProgram

from ...graph.programs import shape_env_of
from ...guards.record import Record
from . import codecs, detectors, packed_images, recurrences, same_padding, short_cuts, whole_patches

_FAMILIES = codecs, detectors, packed_images, recurrences, same_padding, short_cuts, whole_patches


class Libraries:
    def __init__(self, model: torch.nn.Module) -> None:
        kinds = {kind for module in model.modules() for kind in type(module).__mro__}
        self._stand_ins = [stand_in for family in _FAMILIES for stand_in in family.of_layers(kinds)]

    def traced(self, export: Callable[[], ExportedProgram]) -> ExportedProgram:
        """That a model calls a plain function shows only when its trace stumbles there."""
        try:
            with ExitStack() as stack:
                for stand_in in self._stand_ins:
                    stack.enter_context(stand_in.applied())
                program = export()
        except Exception as error:
            if not self._learns_from(extract_tb(error.__traceback__)):
                raise
        else:
            guards = Record.of(env).guards.values() if (env := shape_env_of(program)) else ()
            if not self._learns_from(guard.frame for guard in guards if guard.frame):
                return program
        return self.traced(export)

    def _learns_from(self, frames: Iterable[FrameSummary]) -> bool:
        news = [found for found in detectors.of_calls(frames) if found not in self._stand_ins]
        self._stand_ins += news
        return bool(news)
