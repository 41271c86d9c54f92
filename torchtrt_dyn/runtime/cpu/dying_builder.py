"""While `check` compiles, TensorRT's builder runs in a process of its own, because it can die.

Its plan goes to a temporary file, and takes no memory here.
"""

import faulthandler
import mmap
import os
import signal
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import BufferingHandler
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import IO, Any, NoReturn

import torch

from ... import progress
from ..._compat import TENSORRT_LOG
from ...errors import EngineError, UsageError


def build_apart(builder: Any, *args: Any) -> Any:
    """A network cannot be pickled, so it takes a fork. CUDA does not survive one."""
    if not hasattr(os, "fork") or torch.cuda.is_initialized():
        return builder.build_serialized_network(*args)
    reader, writer = Pipe(duplex=False)
    with tempfile.TemporaryFile() as file, reader:
        with writer, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # The other thread draws progress.
            if not (child := os.fork()):
                _build_and_exit(lambda: builder.build_serialized_network(*args), file, writer)
        size, messages = _answer(child, reader)
        if isinstance(size, OSError):
            raise UsageError(
                f"Cannot keep the plan in {tempfile.gettempdir()!r}: {size.strerror}. "
                "Set TMPDIR to a folder with room for it."
            )
        for level, message in messages:
            TENSORRT_LOG.log(level, "%s", message)
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else None


def _answer(child: int, reader: Connection) -> Any:
    answer = None
    try:
        with suppress(EOFError):
            while isinstance(news := reader.recv(), str):
                progress.step(news, is_detail=True)
            answer = news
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
    return answer


def _build_and_exit(build: Callable[[], Any], file: IO[bytes], writer: Connection) -> NoReturn:
    try:
        faulthandler.disable()
        log = BufferingHandler(capacity=10**9)
        TENSORRT_LOG.handlers, TENSORRT_LOG.propagate = [log], False
        with progress.showing_with(lambda text, _: writer.send(text)):
            plan = build()
        try:
            size: object = 0 if plan is None else file.write(plan)
            file.flush()
        except OSError as error:
            size = error
        writer.send((size, [(record.levelno, record.getMessage()) for record in log.buffer]))
        os._exit(0)
    finally:
        os._exit(1)
