"""Cases in which values decide a branch, a check or a length."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical, Normal
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .computing import fixed
from .rows import Case, layer

# letter: (min, example, max)
RANGES = {"b": (1, 2, 4), "t": (2, 9, 20), "n": (3, 12, 40), "h": (4, 7, 12), "w": (4, 9, 14)}
VALUES = []
MIX = fixed(4, 4)


def case(name, fn, *inputs):
    VALUES.append(Case(name, fn, inputs, ranges=RANGES, tolerance=1e-4, integers=(0, 100)))


def row(kind, *inputs):
    return lambda fn: case(f"{kind}/{fn.__name__}", fn, *inputs) or fn


@row("branch", "n")
def best_five(x):
    positive = x[x > 0]
    return positive.topk(5).values if positive.numel() > 5 else positive


@row("branch", "n,4")
def none_found(rows):
    found = rows[rows[:, 0] > 1]
    if len(found) == 0:
        return rows.new_zeros(1, 4)
    return found.mean(0, keepdim=True)


@row("branch", "t,4")
def scaled_if_large(x):
    if x.abs().max() > 2.5:
        x = x / x.abs().max()
    return x @ MIX


@row("branch", "t,4")
def early_exit(x):
    for _ in range(4):
        x = (x @ MIX).tanh()
        if x.abs().mean() < 0.3:
            break
    return x


@row("branch", "t,4")
def in_each_of_24_layers(x):
    for _ in range(24):
        x = x @ MIX + 0.5
        if x.abs().max() > 3:
            largest = x.abs().max()
            x = x / largest
    return x


@row("branch", "n")
def largest_if_any(x):
    is_large = x > 1.5
    return x - x[is_large].max() if is_large.any() else x


@row("branch", "n")
def filled_or_cut(x):
    kept = x[x > 0]
    count = kept.shape[0]
    if count < 6:  # noqa: SIM108
        kept = torch.cat([kept, kept.new_zeros(6 - count)])
    else:
        kept = kept[:6]
    return kept * 2


@row("branch", "t,4")
def write_on_one_side(x):
    y = x * 2
    column = y[:, 0]
    if x.sum() > 0:
        y[0] += 1
    else:
        column.zero_()
    return y, column + 1


@row("branch", "t,4")
def write_after_a_choice(x):
    y = x * 2
    z = y
    if x.sum() > 0:
        z = y + 1
    z.add_(3)
    return y, z


@row("branch", "t,4")
def flags_that_meet_later(x):
    first, second = bool(x[0, 0] > 0), bool(x[1, 0] > 0)
    x = x.sin()
    return -x if first and second else x


@row("branch", "t,4")
def nested_with_a_list(x):
    parts = [x.cos()]
    if x[0, 0] > 0:
        parts.append(x + 1 if x[0, 1] > 0 else x - 1)
    elif x[0, 2].item() > 0.1:
        parts.append(x * 3)
    else:
        parts += [x.log()]
    return torch.stack(parts).nan_to_num()


@row("branch", "t,4", "b:long")
def index_only_if_inside(x, at):
    if at.max() < x.shape[0] * 8:
        return x[at // 8].sum(0)
    return x[0]


@row("branch", "t,4")
def on_a_size_and_a_value(x):
    x = x[1:] if x.shape[0] % 2 else x.flip(0)
    return x.exp() if x.mean() > 0 else x


@row("check", "t,4")
def asserted(x):
    weights = x.softmax(1)
    assert (weights >= 0).all(), "negative weights"
    return weights @ MIX


@row("check", "t,4")
def only_on_the_other_side(x):
    if x.min() > -1.5:
        assert (x > -1.5).all()
        torch._check(x.min().item() > -2)
        return (x + 1.5).log()
    return x


# Any use of torch.compile turns the default validation off, for the whole process.
case("check/distribution", lambda x: Categorical(logits=x, validate_args=True).entropy(), "t,4")
case("check/normal", lambda x: Normal(x, x.exp(), validate_args=True).log_prob(x * 2), "t,4")


def stretched(layers, x, durations):
    frames = x.repeat_interleave(durations % 3 + 1, 0)
    return layers[1](layers[0](frames[None])[0].mT)


def packed(rnn, x, lengths):
    lengths = lengths % x.shape[1] + 1
    steps, last = rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    return pad_packed_sequence(steps, batch_first=True, total_length=x.shape[1])[0], last


def packed_to_the_longest(rnn, x, lengths):
    lengths = (lengths % x.shape[0] + 1).sort(descending=True).values
    steps, last = rnn(pack_padded_sequence(x, lengths.cpu()))
    return pad_packed_sequence(steps, padding_value=-1)[0], steps.data, last


def of_those_found(module, x):
    found = torch.cat([x[:1], x[x[:, 0] > 0]])
    return module(found.T[None])


@row("length", "b,2,h,w")
def sizes_in_a_table(x):
    levels = x, x[..., ::2, ::2]
    sizes = torch.as_tensor([list(level.shape[2:]) for level in levels])
    flat = torch.cat([level.flatten(2) for level in levels], 2)
    pairs = zip(flat.split(sizes.prod(1).tolist(), 2), sizes, strict=True)
    return [F.avg_pool2d(part.unflatten(2, (int(h), int(w))), 2) for part, (h, w) in pairs]


@row("length", "n,4")
def masked_twice(x):
    found = x[x[:, 0] > -1]
    distances = (found[:, None] - found[None]).abs().sum(-1)
    return found[distances.sum(1) > 3] * x[:1]


_LAYERS = nn.ModuleList([nn.GRU(4, 8, batch_first=True), nn.GroupNorm(2, 8)])
_DEEP = nn.LSTM(4, 6, 2, bidirectional=True)
case("length/stretched", layer(_LAYERS, stretched), "t,4", "t:long")
case("length/packed", layer(nn.GRU(4, 8, batch_first=True), packed), "b,t,4", "b:long")
case("length/packed_lstm", layer(_DEEP, packed_to_the_longest), "t,b,4", "b:long")
for _module in (
    nn.Conv1d(4, 3, 3, padding=1),
    nn.ConvTranspose1d(4, 3, 4, 2, 1),
    nn.BatchNorm1d(4),
    nn.MaxPool1d(3, 2, 1),
    nn.Upsample(scale_factor=2),
    nn.AdaptiveAvgPool1d(1),
):
    case(f"length/{type(_module).__name__}", layer(_module, of_those_found), "n,4")
