"""Patches to Torch-TensorRT's interpreter, which turns a graph into a network."""

import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

from .._compat import TRTInterpreter
from ..conversion.bridge import Bridge


def finishing_networks() -> AbstractContextManager[object]:
    stock = TRTInterpreter.output

    def output(interpreter: Any, target: str, args: Any, kwargs: Any) -> Any:
        node = interpreter.ctx.current_node = interpreter.module.graph.output_node()
        return stock(interpreter, target, Bridge.of(interpreter.ctx).finish(node, args), kwargs)

    return patch.object(TRTInterpreter, "output", output)


@contextmanager
def describing_scalars_quietly() -> Iterator[None]:
    """Stock warns of each float or condition that it cannot put into a layer's description."""

    def is_news(record: logging.LogRecord) -> bool:
        return not re.search(r"unparsable type.*torch\.Sym(Bool|Float)", record.getMessage())

    log = logging.getLogger("torch_tensorrt.dynamo.conversion.converter_utils")
    log.addFilter(is_news)
    try:
        yield
    finally:
        log.removeFilter(is_news)
