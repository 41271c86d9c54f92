"""`torch.autocast("cuda")` for a model on the CPU, where PyTorch would switch it off.

The casts that CUDA's autocast would make are made in plain sight, so a trace records them.
"""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from .._compat import RELEASE, pytree
from ..compile_lock import compile_lock
from ..intercepting import Args, Func, Intercepting, Kwargs

# What CUDA's autocast does with each function. A test holds these to PyTorch's own.
_IN_HALF = """
addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d
conv_transpose2d conv_transpose3d convolution einsum gru gru_cell linalg_multi_dot linalg_vecdot
linalg_matmul linear lstm lstm_cell matmul mm multi_head_attention_forward mv prelu rmatmul
rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell scaled_dot_product_attention
"""
_IN_FLOAT32 = """
acos asin binary_cross_entropy_with_logits cdist cosh cosine_similarity cross_entropy cumprod cumsum
dist erfinv exp expm1 group_norm interpolate kl_div layer_norm linalg_matrix_norm linalg_norm
linalg_vector_norm log log10 log1p log2 log_softmax logsumexp norm normalize nuclear_norm pdist pow
prod rdiv reciprocal renorm rpow rsqrt rtruediv sinh softmax softmin softplus square sum
tan l1_loss mse_loss nll_loss smooth_l1_loss huber_loss
"""
_IN_THE_WIDEST = """
addcdiv addcmul atan2 bilinear cross dot grid_sample index_put scatter_add tensordot vdot
"""
_POLICIES = {n: names for names in (_IN_HALF, _IN_FLOAT32, _IN_THE_WIDEST) for n in names.split()}
if RELEASE >= (2, 14):
    _POLICIES["rms_norm"] = _IN_FLOAT32

_IS_ASKED_FOR = "torchtrt_dyn_is_asked_for"
_FLOATS = torch.float32, torch.float16, torch.bfloat16
_DEVICES = "cuda", "cpu"  # A model that asks about its tensors' device means the GPU too.


@contextmanager
def _autocast_state(is_enabled: bool, dtype: torch.dtype) -> Iterator[None]:
    before = [(torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in _DEVICES]

    def switch(states: Sequence[tuple[bool, torch.dtype]]) -> None:
        for device, (is_enabled, dtype) in zip(_DEVICES, states, strict=True):
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)

    switch([(is_enabled, dtype)] * len(_DEVICES))
    try:
        yield
    finally:
        switch(before)


class _Casting(Intercepting):
    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        half = torch.get_autocast_dtype("cuda")
        if not torch.is_autocast_enabled("cuda") or kwargs.get("out") is not None:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        name = name[2:-2] if name.startswith("__") else name
        with _autocast_state(False, half):  # The CPU's own rules are not to apply.
            if dtype := _dtype_for(name, half, pytree.tree_leaves((args, kwargs))):
                args, kwargs = pytree.tree_map_only(
                    Tensor, lambda x: x.to(dtype) if x.dtype in _FLOATS else x, (args, kwargs)
                )
            result = func(*args, **kwargs)
            if name == "multi_head_attention_forward" and result[1] is not None:
                return result[0], result[1].float()
            return result


def _dtype_for(name: str, half: torch.dtype, arguments: list[Any]) -> torch.dtype | None:
    if (policy := _POLICIES.get(name)) is _IN_HALF:
        return half
    if policy is _IN_FLOAT32:
        return None if any(isinstance(x, torch.dtype) for x in arguments) else torch.float32
    dtypes = [x.dtype for x in arguments if isinstance(x, Tensor) and x.dtype in _FLOATS]
    return reduce(torch.promote_types, dtypes) if policy and dtypes else None


@contextmanager
def autocasting_as_on_cuda() -> Iterator[None]:
    thread, blocks = threading.get_ident(), list[ExitStack | None]()
    enter, leave = (vars(torch.autocast)[name] for name in ("__enter__", "__exit__"))

    def on_enter(self: Any) -> Any:
        if threading.get_ident() != thread:
            return enter(self)
        is_asked_for = vars(self).get(_IS_ASKED_FOR, self._enabled)
        if not (any(blocks) or (self.device == "cuda" and is_asked_for)):
            blocks.append(None)
            return enter(self)
        block = ExitStack()
        block.enter_context(_autocast_state(is_asked_for, self.fast_dtype))
        if not any(blocks):
            block.enter_context(_Casting())
        blocks.append(block)
        return self

    def on_leave(self: Any, *error: Any) -> Any:
        block = blocks.pop() if threading.get_ident() == thread else None
        return block.close() if block else leave(self, *error)

    changes = {"__enter__": on_enter, "__exit__": on_leave}
    with compile_lock(), patch.multiple(torch.autocast, **changes), warnings.catch_warnings():  # type: ignore[call-overload]
        warnings.filterwarnings("ignore", ".*CUDA is not available")
        yield


def note_what_is_asked_for(
    stock: Any,
    self: Any,
    device_type: str,
    dtype: Any = None,
    enabled: bool = True,
    *more: Any,
    **named: Any,
) -> None:
    """With no GPU, `torch.autocast("cuda")` switches itself off when it is made."""
    stock(self, device_type, dtype, enabled, *more, **named)
    vars(self)[_IS_ASKED_FOR] = enabled
