"""What one step of a task's decoder computes and moves, counted in the built network."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any
from unittest.mock import patch

import torch

from testbed.cost import measuring
from testbed.rows import DEVICE, ranged
from testbed.zoo.model import Model
from torchtrt_dyn.runtime.cpu import network

from . import onnx_route
from .building import Progress
from .results import Result, Target
from .routes import parsed_onnx

_BATCHES, _LENGTH, _LAYERS, _NEW_TOKENS = (1, 8), 1024, 2, 256
_GROUPS, _HEAD = 3, 64


def _decoder() -> Any:
    """Layers as wide as SmolLM2-135M's."""
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=2048,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=_LAYERS,
        num_attention_heads=9,
        num_key_value_heads=_GROUPS,
        tie_word_embeddings=True,
    )
    return transformers.LlamaForCausalLM(config).eval().requires_grad_(False).to(DEVICE, torch.half)


class _Growing(torch.nn.Module):
    """As it is exported to ONNX: the step returns a cache that is longer by one row."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, *tensors: Any) -> Any:
        import transformers

        cache = transformers.DynamicCache()
        for number in range(_LAYERS):
            cache.update(*tensors[2 * number : 2 * number + 2], number)
        logits = self.model(ids, mask, cache=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


@contextmanager
def _counting() -> Iterator[Counter[str]]:
    """Products read their operands. Joining, and cutting a cache, copy. The rest may fuse."""
    counts, run, caches = Counter[str](), network._run, set()

    def counted(layer: Any, values: Any) -> None:
        run(layer, values)
        kind = getattr(layer, "type_name", "")
        if kind == "KV_CACHE_UPDATE":
            caches.add(layer.outputs[0])
        if kind == "SLICE" and layer.inputs[0] in caches:
            part = values[layer.outputs[0]]
            counts["bytes"] += 2 * part.nbytes * (part.shape != values[layer.inputs[0]].shape)
        if kind not in ("MATRIX_MULTIPLY", "ATTENTION_INPUT", "CONCATENATION"):
            return
        operands = [values[x] for x in layer.inputs if x is not None]
        result = values[layer.outputs[0]]
        counts["bytes"] += sum(x.numel() * x.itemsize for x in (*operands, result))
        if kind == "MATRIX_MULTIPLY":
            counts["multiply-adds"] += result.numel() * operands[0].shape[-1]
        elif kind == "ATTENTION_INPUT":
            counts["multiply-adds"] += 2 * result.numel() * operands[1].shape[2]

    with patch.object(network, "_run", counted):
        yield counts


def _by_pack(eager: Any) -> tuple[Any, Any, int]:
    from torchtrt_dyn.hub.building import build
    from torchtrt_dyn.hub.options import Options

    with measuring() as cost:
        model = build(eager, Options(max(_BATCHES), _LENGTH))

    def step(ids: Any, mask: Any) -> None:
        cache = model.layout.new_cache(len(ids), DEVICE)
        model.bundle.engines["decoder"](**model.layout.step(ids, mask, ids, cache))

    # The log lists each profile's kernels in turn. The second is for a token and a short cache.
    starts = [n for n, name in enumerate(cost.kernel_names) if "ShapeHostToDevice" in name]
    return model, step, starts[2] - starts[1] if starts[2:] else cost.kernels


def _by_onnx(eager: Any) -> tuple[Any, int]:
    batch, rows = (1, 2, max(_BATCHES)), (1, 256, _LENGTH - 1)
    specs = [
        ranged(batch, 1, dtype=torch.int64),
        ranged(batch, tuple(n + 1 for n in rows), dtype=torch.int64),
        *(ranged(batch, _GROUPS, rows, _HEAD, dtype=torch.half) for _ in range(2 * _LAYERS)),
    ]
    with measuring() as cost:
        parsed = parsed_onnx(Model("step", None, several=lambda: specs), _Growing(eager))
        onnx_route.build(parsed, specs)

    def step(ids: Any, mask: Any) -> None:
        past = torch.zeros(len(ids), _GROUPS, mask.shape[1] - 1, _HEAD, dtype=torch.half)
        network.Network(parsed.network, {}).evaluate([ids, mask, *[past] * 2 * _LAYERS])

    return step, cost.kernels


def _tokens_a_second(model: Any, batch: int) -> float:
    ids = torch.ones(batch, 32, dtype=torch.int64, device=DEVICE)
    for _ in range(2):  # The first warms up.
        start = time.perf_counter()
        model.generate(ids, min_new_tokens=_NEW_TOKENS, max_new_tokens=_NEW_TOKENS).cpu()
    return batch * _NEW_TOKENS / (time.perf_counter() - start)


@torch.no_grad()
def steps(on_step: Progress) -> Result:
    on_step("the pack")
    model, *ours = _by_pack(eager := _decoder())
    if DEVICE.type == "cuda":
        rows = [
            {"batch": n, "pack": _tokens_a_second(model, n), "eager": _tokens_a_second(eager, n)}
            for n in _BATCHES
        ]
        least = min(row["pack"] / row["eager"] for row in rows)
        return Result("Tokens a second", rows, [Target("against transformers", least, at_least=2)])
    on_step("ONNX")
    routes = {"pack": ours, "ONNX": _by_onnx(eager)}
    weights, rows = sum(x.nbytes for x in eager.parameters()), []
    for batch, filled, route in product(_BATCHES, (_LENGTH // 10, _LENGTH), routes):
        (step, kernels), ids = routes[route], torch.ones(batch, 1, dtype=torch.int64)
        with _counting() as counts:
            step(ids, ids.expand(-1, filled).contiguous())
        least = weights + batch * filled * 2 * _LAYERS * _GROUPS * _HEAD * torch.half.itemsize
        figures = {"kernels": kernels, **counts, "over the least": counts["bytes"] / least}
        rows.append({"batch": batch, "rows": filled, "route": route} | figures)
    worst = max(row["over the least"] for row in rows if row["route"] == "pack")
    return Result("A step of a decoder", rows, [Target("bytes, over the least", worst, 1.2)])
