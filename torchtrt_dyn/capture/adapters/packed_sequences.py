"""Packed sequences. Recurrent layers run on the padded form, which needs no size from values."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn
from torch.utils.weak import WeakIdKeyDictionary

from ..._compat import check_size
from ...operators.checks import RAISES
from .adapter import Adapter

_LAYERS = nn.LSTM, nn.GRU, nn.RNN
_SATURATING = 1e4

_layouts, _padded = WeakIdKeyDictionary(), WeakIdKeyDictionary()


class _Layout(NamedTuple):
    lengths: Tensor
    is_real: Tensor  # For each step and each row.


def of_layers(kinds: Iterable[type]) -> Iterator[Adapter]:
    if used := [kind for kind in _LAYERS if kind in kinds]:
        yield Adapter(torch._VF, "_pack_padded_sequence", pack)
        yield Adapter(torch._VF, "_pad_packed_sequence", pad)
        yield from (Adapter(kind, "forward", partial(_forward, kind.forward)) for kind in used)


def pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    x, lengths = x.transpose(0, 1) if batch_first else x, lengths.to(x.device)
    fit = (
        (lengths > 0)
        & (lengths <= x.shape[0])
        & (lengths <= torch.cat([lengths[:1], lengths[:-1]]))
    )
    message = f"{RAISES}RuntimeError: lengths must fit their sequences, and be sorted."
    torch.ops.aten._assert_async.msg(fit.all(), message)
    is_real = torch.arange(x.shape[0], device=x.device)[:, None] < lengths
    longest: Any = lengths[0].item()
    check_size(longest >= 1)
    check_size(longest <= x.shape[0])
    batch_sizes = is_real.sum(1).narrow(0, 0, longest).cpu()
    _layouts[batch_sizes] = layout = _Layout(lengths, is_real)
    return _packed(x, layout), batch_sizes


def pad(data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, length: Any) -> Any:
    layout = _layouts[batch_sizes]
    x, steps = _unpacked(data, layout), torch.arange(length, device=data.device)
    x = x.index_select(0, steps % x.shape[0])
    is_real = steps[:, None] < layout.lengths
    x = x.where(is_real[(..., *[None] * (x.ndim - 2))], value)
    return x.transpose(0, 1) if batch_first else x, layout.lengths.cpu()


def _packed(x: Tensor, layout: _Layout) -> Tensor:
    data = x[layout.is_real]
    _padded[data] = x, x._version
    return data


def _unpacked(data: Tensor, layout: _Layout) -> Any:
    """Its padding holds anything."""
    x, version = _padded.get(data, (None, None))
    if x is not None and (x._version, data._version) == (version, 0):
        return x
    return data.new_zeros(*layout.is_real.shape, *data.shape[1:]).index_put((layout.is_real,), data)


def _forward(stock: Callable[..., Any], module: Any, input: Any, hx: Any = None) -> Any:
    if not isinstance(input, rnn.PackedSequence) or (module.training and module.dropout):
        return stock(module, input, hx)
    layout, directions = _layouts[input.batch_sizes], 1 + module.bidirectional
    x, count = _unpacked(input.data, layout), module.num_layers * directions
    widths = [module.proj_size or module.hidden_size] + [module.hidden_size] * (
        module.mode == "LSTM"
    )
    first = [x.new_zeros(count, x.shape[1], width) for width in widths]
    if hx is not None:
        hx = module.permute_hidden(hx, input.sorted_indices)
        first = [hx] if isinstance(hx, Tensor) else list(hx)
    lasts = []
    for layer in range(module.num_layers):
        outputs = []
        for number in range(layer * directions, (layer + 1) * directions):
            turn = partial(_turned, layout) if number % directions else lambda x: x
            state = [part[number : number + 1] for part in first]
            y, last = _one_direction(module, turn(x), state, module.all_weights[number], layout)
            outputs.append(turn(y))
            lasts.append(last)
        x = torch.cat(outputs, 2)
    parts = tuple(map(torch.cat, zip(*lasts, strict=True)))
    hidden = module.permute_hidden(parts if parts[1:] else parts[0], input.unsorted_indices)
    return input._replace(data=_packed(x, layout)), hidden


def _turned(layout: _Layout, x: Tensor) -> Tensor:
    """Each row backwards, with its padding still at its end."""
    steps = (layout.lengths - 1 - torch.arange(x.shape[0], device=x.device)[:, None]) % x.shape[0]
    return x.gather(0, steps[..., None].expand(x.shape))


def _one_direction(
    module: Any, x: Tensor, state: list[Tensor], weights: Any, layout: _Layout
) -> Any:
    x, settings = x.where(layout.is_real[..., None], 0), (module.bias, 1, 0.0, False, False, False)
    if module.mode == "LSTM":
        # A further feature shuts the input gate and opens the forget gate: padding keeps the cell.
        gates = weights[0].new_tensor([-_SATURATING, _SATURATING, 0, 0])
        gates = gates[:, None].expand(4, module.hidden_size).reshape(-1, 1)
        x = torch.cat([x, (~layout.is_real)[..., None].to(x.dtype)], 2)
        y, _, *cell = torch.lstm(
            x, state, [torch.cat([weights[0], gates], 1), *weights[1:]], *settings
        )
    else:
        (y, _), cell = getattr(torch, module.mode.lower())(x, state[0], weights, *settings), []
    last = ((layout.lengths - 1) % y.shape[0])[None, :, None].expand(1, *y.shape[1:])
    return y, [y.gather(0, last), *cell]
