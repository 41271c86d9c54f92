"""A model's task, and each engine that it takes: its module, its ranges and its samples."""

import inspect
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from .._compat import RELEASE, pytree, torch_tensorrt
from ..about import PACKAGE
from ..capture.calls import Call, tiled
from ..capture.comparison import Verdict, compare
from ..capture.inferred import relations_in
from ..errors import UsageError, summary
from ..shapes.input_sizes import profiles_of
from .caches import has_only_keys_and_values, tensors_of
from .inputs import BATCH, Ranges, part_of, ranges_of, spec_of, token_ids
from .layout import Layout
from .modules import SOURCE_MASK, Decode, Encode, OneCall, WithWeightsAsInputs, arguments_of
from .options import Options
from .pooling import Pooling

_LENGTH = 1024  # By default, unless the model has fewer positions.
_CHUNK = 256  # A longer prompt takes several calls, which bounds the engine's memory.
_POSITIONS = "max_position_embeddings", "max_target_positions", "max_seq_len"


@dataclass
class Part:
    module: torch.nn.Module
    inputs: dict[str, Any]
    samples: list[dict[str, Tensor]]
    equal: list[list[str]]

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of `check` and `compile`."""
        return {"kwarg_inputs": self.inputs, "samples": self.samples, "equal": self.equal}


@dataclass
class Design:
    layout: Layout
    parts: dict[str, Part]
    weights: dict[str, Tensor] = field(default_factory=dict)  # Inputs of several parts.


def designs_for(model: Any, processor: Any, pooling: Any, options: Options) -> Iterator[Design]:
    """The fastest first."""
    length, dtype = _max_length(model, processor, pooling, options), str(model.dtype)
    layout = Layout(options.max_batch_size or BATCH, length, dtype.removeprefix("torch."))
    module = model.get_encoder() if _has_an_encoder(model) else model
    ranges = None
    if module is not model or not model.can_generate():
        ranges = ranges_of(module, model, processor, options.max_batch_size, length)
        limits = {name: _ends(spec) for name, spec in ranges.inputs().items()}
        layout = replace(layout, max_batch_size=ranges.batch, inputs=limits, ignored=ranges.ignored)
    if ranges and module is model:
        yield _one_call(OneCall(model, pooling), ranges, layout)
        return
    decoder = _Decoder(model, processor, ranges, layout)
    if with_a_cache := decoder.design_with_a_cache():
        yield with_a_cache
    yield decoder.design(None)


def _has_an_encoder(model: Any) -> bool:
    return bool(model.can_generate() and model.config.is_encoder_decoder)


def _max_length(model: Any, processor: Any, pooling: Pooling | None, options: Options) -> int:
    config = model.config.get_text_config(decoder=True)
    counts = [
        n for name in _POSITIONS if isinstance(n := getattr(config, name, None), int) and n > 0
    ]
    # Some number their positions from behind the padding's index.
    tables = (m for n, m in model.named_modules() if n.endswith("position_embeddings"))
    skipped = [i + 1 for m in tables if (i := getattr(m, "padding_idx", None)) is not None]
    most = min(counts) - max(skipped, default=0) if counts else None
    if options.max_length and most and options.max_length > most:
        raise UsageError(f"max_length is {options.max_length}, but the model has {most} positions.")
    usual = getattr(part_of(processor, "tokenizer"), "model_max_length", None)
    usual = pooling.max_length or usual if pooling else usual
    return options.max_length or min(filter(None, [most, usual, _LENGTH]))


def _ends(spec: Any) -> dict[str, Any]:
    low, _, high = zip(*profiles_of(spec)[0], strict=True)
    return {"min": list(low), "max": list(high)}


def _one_call(module: OneCall, ranges: Ranges, layout: Layout) -> Design:
    outputs = pytree.treespec_dumps(pytree.tree_structure(module.outputs(**ranges.sample(1))))
    part = Part(module, ranges.inputs(), ranges.samples(), ranges.equal())
    return Design(replace(layout, outputs=outputs), {"model": part})


class _Decoder:
    def __init__(self, model: Any, processor: Any, ranges: Ranges | None, layout: Layout) -> None:
        self._model, self._ranges, self._layout = model, ranges, layout
        config = model.config.get_text_config(decoder=True)
        self._ids = token_ids(config, processor, min(8, layout.max_length - 1)).to(model.device)
        self._source = ranges.sample(1) if ranges else {}
        self._encoded = model.get_encoder()(**self._source, return_dict=True) if ranges else None
        (name,) = arguments_of(model, {"position_ids": None})
        self._takes_positions = name in inspect.signature(model.forward).parameters

    def _run(self, use_cache: bool, **inputs: Tensor) -> Any:
        encoded = {"encoder_outputs": self._encoded} if self._ranges else {}
        given = arguments_of(self._model, inputs) | encoded
        return self._model(**given, use_cache=use_cache, return_dict=True)

    def design_with_a_cache(self) -> Design | None:
        """None unless the model has only keys and values, and takes a cache of fixed size."""
        try:
            cache = self._run(True, input_ids=self._ids[:, :1]).cache
            own = cache.self_attention_cache if self._ranges else cache
            return self.design(own) if has_only_keys_and_values(own, 1) else None
        except Exception as error:
            logging.getLogger(PACKAGE).info("The model takes no such cache: %s", summary(error))
            return None

    def _counts_positions(self) -> bool:
        """Whether the model, given none, numbers them from 0, padding or not."""
        count = self._ids.shape[1]
        positions = torch.arange(count, device=self._ids.device)[None]
        given = {"input_ids": self._ids, "attention_mask": (positions > 0).long()}
        ours, own = (
            self._run(False, **given, **x).logits for x in ({"position_ids": positions}, {})
        )
        return compare(ours, own, 0).verdict is Verdict.AGREES

    def design(self, cache: Any) -> Design:
        length, tensors = self._layout.max_length, tensors_of(cache) if cache else {}
        layout = replace(
            self._layout,
            layers=len(cache) if cache else 0,
            cache={name: [x.shape[1], length, x.shape[3]] for name, x in tensors.items()},
            chunk=min(_CHUNK, length) if cache else length,
            has_token_profile=bool(cache) and RELEASE >= (2, 14),
            takes_positions=self._takes_positions,
            counts_positions=self._takes_positions and self._counts_positions(),
        )
        kind = type(self._encoded) if self._ranges else None
        decode = Decode(self._model, layout, kind)
        if not self._ranges:
            alone = {"decoder": self._decoding(decode, layout, {}, [])}
            return _sharing_weights(Design(layout, alone), self._model)
        encode = Encode(self._model, bool(cache))
        encoder = Part(encode, self._ranges.inputs(), self._ranges.samples(), self._ranges.equal())
        parts = {"encoder": encoder, "decoder": self._decoding(decode, layout, *self._of(encode))}
        return _sharing_weights(Design(layout, parts), self._model)

    def _of(self, encode: Encode) -> tuple[dict[str, Tensor], list[dict[str, Tensor]]]:
        """What the decoder takes from the encoder: a typical row, and rows that span the range."""
        assert self._ranges
        rows = [
            encode(**row)
            | ({SOURCE_MASK: row["attention_mask"]} if "attention_mask" in row else {})
            for row in self._ranges.rows
        ]
        return rows[0], rows

    def _decoding(self, module: Decode, layout: Layout, usual: Any, rows: list[Any]) -> Part:
        most, length, dtype = layout.max_batch_size, layout.max_length, self._model.dtype
        batch, chunk = (1, min(2, most), most), layout.chunk
        usual_new, long = min(32, chunk), (chunk, chunk, length)
        profiles = [((1, usual_new, chunk), long if layout.layers else (1, usual_new, chunk))]
        if layout.has_token_profile:
            short = layout.longest_window
            windows = [(length,) * 3, *[(1, min(chunk, short), short)] * bool(short)]
            profiles = [*(((1, 1, 1), x) for x in windows), ((2, usual_new, chunk), long)]

        def per_profile(axis: int, domain: tuple[float, float]) -> Any:
            specs = [spec_of([batch, spans[axis]], torch.int64, domain) for spans in profiles]
            ends = [
                dict(zip(_ENDS, zip(*profiles_of(x)[0], strict=True), strict=True)) for x in specs
            ]
            several = {"profiles": ends, "dtype": torch.int64, "tensor_domain": domain}
            is_static = all(len(set(spans[axis])) == 1 == most for spans in profiles)
            return torch_tensorrt.Input(**several) if specs[1:] and not is_static else specs[-1]

        inputs = {"input_ids": per_profile(0, (0, int(self._ids.max()) + 1))}
        inputs["attention_mask"] = per_profile(1, (0, 2))
        inputs |= {"position_ids": per_profile(0, (0, length))} if layout.takes_positions else {}
        inputs |= {"start": spec_of([1], torch.int64, (0, length))} if layout.layers else {}
        inputs |= {name: spec_of([batch, *x], dtype, (-1, 1)) for name, x in layout.cache.items()}
        for name, x in usual.items():
            axes = zip(*(row[name].shape[1:] for row in rows), strict=True)
            spans = [batch, *((min(n), n[0], max(n)) for n in axes)]
            inputs[name] = spec_of(spans, x.dtype, (0, 2) if name == SOURCE_MASK else (-1, 1))

        batched = [f"{name}.shape[0]" for name in inputs if name != "start"]
        alike = ["position_ids"] * layout.takes_positions + ["attention_mask"] * (not layout.layers)
        equal = [batched] * (most > 1) + [[f"{n}.shape[1]" for n in ["input_ids", *alike]]]
        equal += relations_in([Call((), row) for row in rows], usual) if rows else ()
        return Part(module, inputs, self._steps(module, layout, usual), equal)

    def _steps(self, module: Decode, layout: Layout, encoded: Mapping[str, Tensor]) -> list[Any]:
        """A padded prompt, and the token after it."""
        rows, count = min(2, layout.max_batch_size), self._ids.shape[1]
        ids, source = (
            self._ids.repeat(rows, 1),
            {n: tiled(x, (rows, *x.shape[1:])) for n, x in encoded.items()},
        )
        mask = ids.new_ones(rows, count + 1)
        mask[1:, : count // 2] = 0
        positions, cache = (mask.cumsum(1) - 1).clamp(min=0), layout.new_cache(rows, ids.device)
        prompt = layout.step(ids, mask[:, :count], positions[:, :count], cache) | source
        if not layout.layers:
            return [prompt]
        first = pytree.tree_map(torch.clone, prompt)
        module(**prompt)
        return [first, layout.step(ids[:, :1], mask, positions[:, count:], cache) | source]


_ENDS = "min_shape", "opt_shape", "max_shape"


def _sharing_weights(design: Design, model: Any) -> Design:
    """Those that the plans would hold twice become inputs."""
    named = list(model.named_parameters(remove_duplicate=False))
    # The builder pads a product's weight to a multiple of 8 rows, beside the table that it is too.
    uses = Counter(id(x) for _, x in named)
    shared = {id(x): (n, x) for n, x in named if uses[id(x)] > 1 and x.ndim == 2 and len(x) % 8}
    if "encoder" in design.parts:
        encoder = model.get_encoder()
        prefix = next(f"{name}." for name, module in model.named_modules() if module is encoder)
        own = set(map(id, encoder.parameters()))
        shared |= {id(x): (n, x) for n, x in named if id(x) in own and not n.startswith(prefix)}
    weights = {path.replace(".", "_"): x.detach() for path, x in shared.values()}
    paths = {path.replace(".", "_"): f"model.{path}" for path, _ in shared.values()}
    spreads = {name: float(x.float().std()) for name, x in weights.items()}
    specs = {n: spec_of(x.shape, x.dtype, (-spreads[n], spreads[n])) for n, x in weights.items()}
    for part in design.parts.values() if weights else ():
        part.module, part.inputs = WithWeightsAsInputs(part.module, paths), part.inputs | specs
        part.samples = [sample | weights for sample in part.samples]
    return replace(design, weights=weights)
