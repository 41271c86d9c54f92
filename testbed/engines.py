"""Watching what Torch-TensorRT builds, through any of its entry points."""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

from torchtrt_dyn import switch
from torchtrt_dyn._compat import backends, compiler
from torchtrt_dyn.checking.parts import Parts, building_on
from torchtrt_dyn.compiler import driver


@contextmanager
def compiling(device, gpus=()):
    """To watch stock, enter `disabled()` first."""
    parts = Parts()

    def watched(compile_module, *args, **kwargs):
        parts.add(module := compile_module(*args, **kwargs))
        return module

    with building_on(device, gpus), ExitStack() as stack:
        for caller in [driver] if switch.is_on() else [compiler, backends]:
            stack.enter_context(
                patch.object(caller, "compile_module", partial(watched, caller.compile_module))
            )
        yield parts
