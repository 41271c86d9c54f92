"""One graph for all the traces of a model."""

from collections.abc import Sequence
from dataclasses import replace

import sympy
from torch.fx import GraphModule

from ...capture.steps import Reader
from ...shapes.guards.specializations import Specialization
from ...shapes.regions import Region, in_short
from ..passes.scalars import give_each_user_its_own_scalars
from .merging import Merger
from .writing import Writer


def union(first: GraphModule, traces: Sequence[Specialization]) -> GraphModule:
    """At each size it takes the first of `traces` that is right there. Raises `CannotShare`."""
    sizes = traces[0].sizes
    traces = [replace(trace, region=in_short(trace.region, sizes)) for trace in traces]
    reader = Reader(sizes)
    *earlier, steps = map(reader.read, traces)
    for number in reversed(range(len(earlier))):
        later = sympy.Or(*(trace.region for trace in traces[number + 1 :]))
        merger = Merger(number, Region(traces[number].region, sizes), Region(later, sizes))
        steps = merger.merge(earlier[number], steps)
    module = Writer(first, traces, steps).module(reader.inputs)
    give_each_user_its_own_scalars(module.graph)
    return module
