"""Branches of transformers that only skip work which would change nothing. It is always done."""

import sys
from collections.abc import Iterable, Iterator

from .adapter import Branch, function_behind

_SHORT_CUTS = "select_indexer_tokens", "make_padding_mask"


def of_layers(kinds: Iterable[type]) -> Iterator[Branch]:
    names = {kind.__module__ for kind in kinds if kind.__module__.startswith("transformers.")}
    for module in (sys.modules[name] for name in names):
        for name in _SHORT_CUTS:
            if function := function_behind(vars(module).get(name)):
                yield Branch(function, True)
