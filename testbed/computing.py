"""The acceptance cases beyond data movement."""

import torch
import torch.nn.functional as F
from torch import nn
from torchvision import ops

from .rows import DEVICE, Case, layer

# letter: (min, example, max)
RANGES = {
    "b": (1, 2, 4),
    "h": (6, 11, 20),
    "w": (6, 13, 24),
    "t": (3, 9, 30),
    "n": (1, 12, 40),
    "m": (2, 5, 9),
    "l": (40, 75, 160),
    "v": (66000, 70000, 80000),
}
COMPUTING = []


def case(name, fn, *inputs, **options):
    tolerance = 2e-3 if "half" in name else 1e-4
    options |= {"ranges": RANGES, "tolerance": tolerance, "integers": (0, 100)}
    COMPUTING.append(Case(name, fn, inputs, **options))


def fixed(*shape):
    return torch.arange(float(torch.Size(shape).numel())).cos().reshape(shape).to(DEVICE)


TABLE, KERNEL, BANDS = fixed(100, 5), fixed(4, 2, 3, 3), fixed(6, 17).abs()
WINDOW, PHASES = (
    torch.hann_window(32, device=DEVICE),
    torch.polar(torch.ones(40, 3, device=DEVICE), fixed(40, 3)),
)


# Wrong, or right only at the example size.
case(
    "wrong/grid",
    lambda x: x + (torch.arange(x.shape[1], device=x.device) + 0.5) / x.shape[1],
    "b,t",
)
case("wrong/integer_scaled", lambda i: (i * 0.1, i / 3, 0.5 - i), "b,t:long")
case("wrong/integer_compared", lambda i: i % 4 < 1.5, "b,l:int")
case("wrong/half_mean", lambda x: x.abs().clamp(max=0.5).sum(1) / x.shape[1], "1,v:half")
case("wrong/softplus", lambda x: F.softplus(x, beta=3, threshold=1), "b,t")
case("wrong/log_softmax", lambda x: F.log_softmax(x * 100, 1), "b,t")
case("wrong/output_padding", layer(nn.ConvTranspose2d(2, 3, 2, 3, output_padding=2)), "b,2,h,w")
case("wrong/variance", lambda x: x.var(2), "b,3,t")
case("wrong/standardise", lambda x: (x - x.mean(1, True)) / x.std(1, keepdim=True), "b,t")
case(
    "wrong/complex_table",
    lambda x: torch.view_as_real(torch.view_as_complex(x) * PHASES[: x.shape[1]]),
    "b,t,3,2",
)
case("wrong/always_empty", lambda x: x[:, 50:] + 1, "2,t")

# Reductions and order.
case("reduce/max_and_index", lambda x: tuple(x.max(1)), "b,t,3")
case("reduce/argmin", lambda x: (x.argmin(), x.argmax(1, keepdim=True)), "b,t")
case("reduce/all", lambda x: (x > -1).all(1), "b,t")
case("reduce/std_mean", lambda x: torch.std_mean(x, (2, 3)), "b,2,h,w")
case("reduce/cumprod", lambda x: x.sigmoid().cumprod(1), "b,t")
case("reduce/top_of_few", lambda x: tuple(x.topk(min(20, x.shape[1]))), "b,n")
case("reduce/sort", lambda x: tuple(x.sort(1, descending=True)), "b,t")
case("reduce/sort_long", lambda x: x.sort(1).values, "1,v")
case("reduce/median", lambda x: x.median(1).values, "b,t")
case(
    "reduce/elementwise",
    lambda x: (x.abs().log1p(), x.exp2(), x.hypot(x + 1), F.logsigmoid(x), x.erfc()),
    "b,t",
)
case("reduce/batch_norm_1d", layer(nn.Sequential(nn.BatchNorm1d(3), nn.Conv1d(3, 2, 1))), "b,3,t")
case("reduce/glu", lambda x: F.glu(x, 1), "b,2*m")


# Reading and writing at computed positions.
def zero_outliers(x):
    x = x.clone()
    x[x.abs() > 1] = 0
    return x


def pool_and_restore(x):
    y, where = F.max_pool2d(x, 2, return_indices=True)
    return F.max_unpool2d(y + 1, where, 2)


case("index/add_rows", lambda x, i: TABLE[:7].index_add(0, i % 7, x), "n,5", "n:long")
case("index/scatter_add", lambda x, i, v: x.scatter_add(1, i % 3, v), "b,t", "b,n:long", "b,n")
case(
    "index/scatter_max",
    lambda x, i, v: x.scatter_reduce(0, i % 3, v, "amax", include_self=False),
    "t",
    "n:long",
    "n",
)
case("index/mask_assign", zero_outliers, "b,t")
case("index/bags", lambda i: F.embedding_bag(i, TABLE, mode="sum"), "b,t:long")
case(
    "index/buckets", lambda x: torch.bucketize(x, torch.linspace(-1, 1, 9, device=x.device)), "b,t"
)
case("index/unpool", pool_and_restore, "b,2,2*m,8")

# Sampling.
case(
    "sample/affine",
    lambda x, a: F.grid_sample(x, F.affine_grid(a, x.shape, True), align_corners=True),
    "b,1,h,w",
    "b,2,3",
)
case(
    "sample/volume",
    lambda x, g: F.grid_sample(x, g, padding_mode="border", align_corners=False),
    "b,2,m,h,w",
    "b,2,3,t,3",
    needs_torch="2.14",
)
case(
    "sample/deformable",
    lambda x, o: ops.deform_conv2d(x, o[:, :18], KERNEL, padding=1, mask=o[:, 18:].sigmoid()),
    "b,2,h,w",
    "b,27,h,w",
)
case(
    "sample/deconv_to_size",
    layer(nn.ConvTranspose1d(2, 2, 3, 2, 1), lambda m, x: m(x[..., ::2], output_size=x.shape[2:])),
    "b,2,t",
)


# Sequences and spectra.
def stft(x):
    return torch.stft(x, 32, 8, window=WINDOW, return_complex=True)


case("sequence/lstm", layer(nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)), "b,t,3")
case("sequence/gru_state", layer(nn.GRU(3, 4)), "t,b,3", "1,b,4")
case("sequence/mel", lambda x: (BANDS @ stft(x).abs().square()).clamp(min=1e-2).log(), "b,l")
case(
    "sequence/istft",
    lambda x: torch.istft(stft(x) * 0.5, 32, 8, window=WINDOW, length=x.shape[1]),
    "b,l",
)
case(
    "sequence/fourier_unit",
    lambda x: torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho") * 2, x.shape[2:], norm="ortho"),
    "b,2,h,w",
)
case("sequence/cond", lambda x: torch.cond(x.mean() > 0, torch.tanh, torch.exp, (x,)), "b,t")

# Python's own conversions of a size.
case(
    "builtin/int",
    lambda x: F.interpolate(x, size=(int(x.shape[2] * 1.5), int(x.shape[3]))),
    "b,2,h,w",
)
case("builtin/len", lambda x: x.reshape(len(x), -1) * 2, "b,t,3")
case("builtin/float", lambda x: x / float(x.shape[1]), "b,t")


# Sizes that depend on values.
def boxes(x):
    return torch.cat([x[:, :2], x[:, :2] + x[:, 2:4].abs() + 1], 1)


def detect(x, labels):
    sure = x[:, 4] > 0
    x, labels = x[sure], labels[sure] % 3
    keep = ops.batched_nms(boxes(x), x[:, 4], labels, 0.3)[:5]
    return boxes(x)[keep], labels[keep]


case("valued/nonzero", lambda x: (x > 1).nonzero(), "b,h,w")
case("valued/nothing_found", lambda x: x[x > 99] * 2, "b,t")
case("valued/rows_then_layer", lambda x: x[x[:, 0] > 0] @ TABLE[:4], "n,4")
case("valued/write_rows", lambda x: x.index_put(((x[:, 0] > 0),), x[x[:, 0] > 0].tanh()), "n,4")
case("valued/nms", lambda x: ops.nms(boxes(x), x[:, 4], 0.3), "n,5")
case("valued/detect", detect, "n,5", "n:long")
case("valued/durations", lambda x, d: x.repeat_interleave(d % 4, 1), "2,t,3", "t:long")
case("valued/longest", lambda n: torch.arange(n.max(), device=n.device) < n[:, None], "b:long")
case(
    "valued/size_in_a_tensor",
    lambda x: F.pad(x, (0, (torch.tensor(4) - x.shape[1] % 4).item())),
    "b,t",
)
