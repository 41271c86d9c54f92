"""Results that are ranked by a score. Two scores that differ only by rounding may swap places."""

import torch
from torch import Tensor
from torch.export import ExportedProgram

from ..capture.comparison import scale_of
from ..graph.nodes import operator_name
from ..graph.programs import every_node

_RANKING = {"topk", "sort", "argsort", "nms", "batched_nms", "padded_nms"}


def ranks(program: ExportedProgram) -> bool:
    names = (operator_name(node.target).split(".") for node in every_node(program.graph))
    return any(_RANKING.intersection(parts) for parts in names)


def in_eagers_order(ours: list[Tensor], eagers: list[Tensor], allowed: float) -> list[Tensor]:
    """`ours`, with each row where eager has it, if the scores beside it allow the swap."""
    if [x.shape for x in ours] != [x.shape for x in eagers]:
        return ours
    ours = list(ours)
    for lead in {x.shape[:rank] for x in eagers for rank in (1, 2) if x.ndim >= rank and x.numel()}:
        group = [i for i, x in enumerate(eagers) if x.shape[: len(lead)] == lead and x.numel()]
        if any(eagers[i].is_complex() for i in group):
            continue
        got, want = (_table([side[i] for i in group], lead) for side in (ours, eagers))
        slack = torch.cat([_slack(eagers[i], lead, allowed) for i in group])
        order = torch.stack([_order(*pair, slack) for pair in zip(got, want, strict=True)])
        for i in group:
            rows = ours[i].reshape(*order.shape, -1)
            ours[i] = rows.take_along_dim(order[..., None], 1).reshape(ours[i].shape)
    return ours


def _table(tensors: list[Tensor], lead: torch.Size) -> Tensor:
    """Images, rows, columns."""
    return torch.cat([x.double().reshape(lead[:-1].numel(), lead[-1], -1) for x in tensors], 2)


def _slack(x: Tensor, lead: torch.Size, allowed: float) -> Tensor:
    slack = allowed * scale_of(x) if x.is_floating_point() else 0.0
    return torch.full((x.numel() // lead.numel(),), slack, dtype=torch.float64, device="cpu")


def _order(got: Tensor, want: Tensor, slack: Tensor) -> Tensor:
    order, agrees = torch.arange(len(got), device="cpu"), (got - want).abs() <= slack
    steps = want.diff(dim=0)
    is_sorted = (steps <= 0).all(0) | (steps >= 0).all(0)
    if not (is_sorted & agrees.all(0) & (slack > 0)).any():
        return order
    # The score agrees in place, so only a row with a score as good as equal can match.
    moved = left = order[~agrees.all(1)]
    for row in moved:
        matches = left[((got[left] - want[row]).abs() <= slack).all(1)]
        if not len(matches):
            return torch.arange(len(got), device="cpu")
        order[row], left = matches[0], left[left != matches[0]]
    return order
