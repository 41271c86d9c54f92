"""In which precision a network multiplies, and what its weights weigh."""

from collections import Counter
from typing import Any

from ..network.dtypes import TO_TORCH

_MATMULS = {"MATRIX_MULTIPLY", "EINSUM", "CONVOLUTION", "DECONVOLUTION", "ATTENTION_INPUT"}
_MOVES = {"SHUFFLE", "IDENTITY", "SQUEEZE", "UNSQUEEZE", "SLICE"}


def matmuls_of(interpreter: Any) -> Counter[str]:
    """The number of matrix products and convolutions of each kind, such as `float16 x int8`."""
    net = interpreter.ctx.net
    layers = list(map(net.get_layer, range(net.num_layers)))
    producers = {layer.get_output(0): layer for layer in layers if layer.num_outputs}

    def precision(tensor: Any) -> str:
        source = producers.get(tensor)
        while source and source.type.name in _MOVES:
            source = producers.get(source.get_input(0))
        if source and "look_up_fp8" in source.name:
            return "float8"
        dtype = (
            source.get_input(0) if source and source.type.name == "DEQUANTIZE" else tensor
        ).dtype
        return str(TO_TORCH.get(dtype, dtype.name.lower())).removeprefix("torch.").split("_")[0]

    def kind(layer: Any) -> str:
        factors = filter(None, map(layer.get_input, range(min(layer.num_inputs, 2))))
        return " x ".join(dict.fromkeys(map(precision, factors)))

    return Counter(kind(layer) for layer in layers if layer.type.name in _MATMULS)


def weight_bytes(interpreter: Any) -> int:
    """Tied weights count once."""
    weights = interpreter.ctx.weight_refit_map.values()
    return sum(size for _, size in {(weight.data_ptr(), weight.nbytes) for weight in weights})
