"""Forms of transformers' recurrences that use `scan`, where its own loop over the length."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...operators.loops import SCAN
from .adapter import Adapter, function_behind


def of_layers(kinds: Iterable[type]) -> Iterator[Adapter]:
    """Each family of models has its own copy of the function."""
    own = [kind for kind in kinds if kind.__module__.startswith("transformers.")]
    for owner in [*own, *{sys.modules[kind.__module__] for kind in own}]:
        for name, replacement in _FORMS.items():
            if function_behind(vars(owner).get(name)):
                yield Adapter(owner, name, replacement)


def _scan(
    step: Callable[..., Any], state: Sequence[Tensor], rows: Sequence[Tensor], *others: Tensor
) -> Any:
    """The last state, and then each trip's result. The operator itself spares a trace by Dynamo."""
    with torch.no_grad():
        return SCAN(step, [x.contiguous() for x in state], [x.contiguous() for x in rows], others)


def _selective_scan(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    **_: object,
) -> Any:
    """Mamba's. No tensor holds the state of every position."""

    def step(state: Tensor, x: Tensor, dt: Tensor, b: Tensor, c: Tensor, a: Tensor) -> Any:
        state = (a * dt[..., None]).exp() * state + (dt * x)[..., None] * b[:, None]
        return [state, (state * c[:, None]).sum(-1)]

    dt = dt if delta_bias is None else dt + delta_bias.to(dt.dtype)[:, None]
    dt = F.softplus(dt) if delta_softplus else dt
    rows = [x.float().permute(2, 0, 1) for x in (hidden_states, dt, B, C)]
    state, y = _scan(step, [rows[0].new_zeros(hidden_states.shape[0], *A.shape)], rows, A.float())
    y = y.permute(1, 2, 0).to(hidden_states.dtype)
    y = y if D is None else y + hidden_states * D[:, None]
    y = y if z is None else y * F.silu(z)
    return (y, state) if return_last_state else y


def _delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    chunk_size: int = 64,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **_: object,
) -> tuple[Tensor, Tensor | None]:
    """The gated delta rule, a chunk for each trip. `g` decays a head, or each of its channels."""
    batch, length, heads, width = value.shape
    q, k = (x.float().repeat_interleave(heads // x.shape[2], 2) for x in (query, key))
    if use_qk_l2norm_in_kernel:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    # A position past the end repeats the last, with a rate and a decay of 0 to keep the state.
    chunks = (length + chunk_size - 1) // chunk_size
    at = torch.arange(chunks, device=q.device)[:, None] * chunk_size
    at = at + torch.arange(chunk_size, device=q.device)
    is_real = (at < length)[:, None, None, :, None]
    parts = q * q.shape[-1] ** -0.5, k, value, g if g.ndim == 4 else g[..., None], beta[..., None]
    q, k, v, g, beta = (
        x.float()[:, at.clamp(max=length - 1)].permute(1, 0, 3, 2, 4) for x in parts
    )
    rows = q, k, v, g.where(is_real, 0).cumsum(3), beta.where(is_real, 0)
    if initial_state is None:
        initial_state = q.new_zeros(batch, heads, q.shape[-1], width)
    state, y = _scan(_delta_chunk, [initial_state.float()], rows)
    here = torch.arange(length, device=q.device)
    y = y[here // chunk_size, :, :, here % chunk_size].transpose(0, 1)
    return y.to(query.dtype).contiguous(), state if output_final_state else None


def _delta_chunk(state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Any:
    """`g` is the logarithm of the decay since the chunk began."""
    at = torch.arange(q.shape[2], device=q.device)
    is_past = (at <= at[:, None])[..., None]
    decays = (g[:, :, :, None] - g[:, :, None]).where(is_past, -torch.inf).exp()

    def scores(x: Tensor) -> Tensor:
        if g.shape[-1] == 1:
            return x @ k.mT * decays[..., 0]
        return (x[:, :, :, None] * k[:, :, None] * decays).sum(-1)

    # Each position writes what the state and the positions before it do not already predict.
    errors = beta * (v - k * g.exp() @ state)
    writes = torch.linalg.solve_triangular(
        beta * scores(k), errors, upper=False, unitriangular=True
    )
    y, last = q * g.exp() @ state + scores(q) @ writes, g[:, :, -1:]
    return [state * last.exp().mT + (k * (last - g).exp()).mT @ writes, y]


def _gated_scan(
    _: object,
    hidden_states: Tensor,
    recurrent_gate: Tensor,
    reset: Tensor,
    recurrent_states: Tensor | None,
    acc_dtype: torch.dtype = torch.float32,
) -> tuple[Tensor, Tensor]:
    """RecurrentGemma's."""

    def step(state: Tensor, x: Tensor, gate: Tensor) -> Any:
        state = gate * state + x
        return [state, state.clone()]

    rows = [x.to(acc_dtype).transpose(0, 1) for x in (hidden_states, recurrent_gate * ~reset)]
    first = torch.zeros_like(rows[0][0]) if recurrent_states is None else recurrent_states
    state, y = _scan(step, [first.to(acc_dtype)], rows)
    return y.transpose(0, 1).to(hidden_states.dtype), state


def _weighted_keys(
    time_decay: Tensor,
    time_first: Tensor,
    key: Tensor,
    value: Tensor,
    state: Any = None,
    return_state: bool = False,
) -> tuple[Tensor, Any]:
    """RWKV's. The state is a weighted sum, the sum of its weights, and their largest logarithm."""

    def merged(total: Tensor, weight: Tensor, top: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
        larger = torch.maximum(top, k)
        old, new = (top - larger).exp(), (k - larger).exp()
        return [old * total + new * v, old * weight + new, larger]

    def step(total: Tensor, weight: Tensor, top: Tensor, *given: Tensor) -> Any:
        k, v, decay, bonus = given
        above, below, _ = merged(total, weight, top, k + bonus, v)
        return [*merged(total, weight, top + decay, k, v), above / below]

    rows = [x.float().transpose(0, 1) for x in (key, value)]
    first = state or [torch.full_like(rows[0][0], fill) for fill in (0, 0, -1e38)]
    *last, y = _scan(step, [x.float() for x in first], rows, -time_decay.exp(), time_first)
    return y.transpose(0, 1).to(key.dtype), last if return_state or state else None


_FORMS: dict[str, Callable[..., Any]] = {
    "mamba_selective_scan": _selective_scan,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
    "_rnn_scan": _gated_scan,
    "rwkv_linear_attention_cpu": _weighted_keys,
}
