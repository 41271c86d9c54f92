"""Signals that must end in an exception."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

HAVE_COME: set[signal.Signals] = set()  # Those whose exception is on its way.


@contextmanager
def raising_on(number: signal.Signals, error: BaseException) -> Iterator[None]:
    """Even inside a callback from TensorRT, which discards errors. A user's handler stays."""
    before = signal.getsignal(number)
    is_default = before in (signal.SIG_DFL, signal.default_int_handler)
    if not (is_default and threading.current_thread() is threading.main_thread()):
        yield
        return

    def handle(*_: object) -> None:
        HAVE_COME.add(number)
        raise error

    signal.signal(number, handle)
    try:
        yield
    finally:
        signal.signal(number, before)
        if number in HAVE_COME:
            HAVE_COME.remove(number)
            raise error
