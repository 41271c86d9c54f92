"""While `check` compiles, TensorRT's builder runs in a process of its own, because it can die."""

import faulthandler
import os
import pickle
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import BufferingHandler
from typing import Any, NoReturn

import torch

from ..._compat import TENSORRT_LOG
from ...errors import EngineError


def build_apart(builder: Any, *args: Any) -> Any:
    """A network cannot be pickled, so it takes a fork. CUDA does not survive one."""
    if not hasattr(os, "fork") or torch.cuda.is_initialized():
        return builder.build_serialized_network(*args)
    reader, writer = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The other thread only draws progress.
        child = os.fork()
    if not child:
        os.close(reader)
        _build_and_exit(lambda: builder.build_serialized_network(*args), writer)
    os.close(writer)
    try:
        with open(reader, "rb") as pipe:
            answer = pipe.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        code = 0
        with suppress(ChildProcessError):  # A program may have its children reaped for it.
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code or not answer:
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        raise EngineError(f"TensorRT's builder died on this network: {cause}.")
    plan, messages = pickle.loads(answer)
    for level, message in messages:
        TENSORRT_LOG.log(level, "%s", message)
    return plan


def _build_and_exit(build: Callable[[], Any], writer: int) -> NoReturn:
    try:
        faulthandler.disable()
        log = BufferingHandler(capacity=10**9)
        TENSORRT_LOG.handlers, TENSORRT_LOG.propagate = [log], False
        plan = build()
        messages = [(record.levelno, record.getMessage()) for record in log.buffer]
        with open(writer, "wb") as pipe:
            pickle.dump((None if plan is None else bytes(plan), messages), pipe)
        os._exit(0)
    finally:
        os._exit(1)
