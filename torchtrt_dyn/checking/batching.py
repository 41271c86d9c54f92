"""Whether a server may put the calls of several clients into one batch."""

import torch
from torch.export import ExportedProgram

from ..capture.calls import Call
from ..capture.comparison import Verdict, compare, tensors_in
from ..capture.values import Values
from ..graph.nodes import expression_of, traced
from ..shapes.guards.programs import sizes_and_metadata
from ..shapes.input_sizes import Point
from .reference import Reference
from .samples import Samples

_ROWS = 3


def largest_batch(
    program: ExportedProgram,
    samples: Samples,
    eager: Reference,
    device: torch.device,
    point: Point,
    tolerance: float,
) -> int:
    """0 unless every tensor has the batch first, and eager answers each row as if alone."""
    sizes, _ = sizes_and_metadata(program)
    tensors = [traced(x) for x in (*sizes.inputs, *program.graph.output_node().all_input_nodes)]
    shapes = [list(map(expression_of, getattr(x, "shape", ()))) for x in tensors]
    if not (shapes and all(shapes) and (batch := shapes[0][0]) in sizes.spans):
        return 0
    is_only_first = all(
        first == batch and not any(n.has(batch) for n in rest) for first, *rest in shapes
    )
    # A server takes the batch to be anything from 1 up, and does not ask which profile holds it.
    spans = {profile[batch][::2] for profile in sizes.profiles}
    if not is_only_first or len(spans) > 1 or sizes.spans[batch].min > 1:
        return 0
    rows = min(_ROWS, sizes.spans[batch].max)
    whole = samples.inputs({**point, batch: rows}, Values.PLAIN)

    def results(call: Call) -> list[torch.Tensor]:
        call = call.copied_to(device)
        return tensors_in(eager(*call.args, **call.kwargs))

    try:
        alone = [
            results(whole.with_leaves(x[i : i + 1] for x in whole.leaves)) for i in range(rows)
        ]
        outcome = compare(list(map(torch.cat, zip(*alone, strict=True))), results(whole), tolerance)
    except Exception:  # Then nothing has been seen.
        return 0
    return sizes.spans[batch].max if outcome.verdict is Verdict.AGREES else 0
