"""TensorRT as a backend of `transformers.exporters`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers.exporters.base import HfExporter
from transformers.exporters.configs import ExportConfigMixin
from transformers.exporters.metadata import ExportMetadata
from transformers.exporters.runners.base import ModelRunner

from .._compat import pytree
from ..checking.check import check
from ..checking.report import Report
from ..errors import UnsoundError, UsageError
from ..runtime import plans
from ..runtime.gpus import default_device
from .modules import OneCall, nested


@dataclass
class TensorRTConfig(ExportConfigMixin):
    """`samples` are further calls. With the exporter's own, they span the engine's ranges."""

    export_format: Any = "tensorrt"
    samples: Sequence[Mapping[str, torch.Tensor]] = ()
    gpus: Any = None
    quantizer: Any = None

    def to_json_string(self) -> str:
        return '{"export_format": "tensorrt"}'


class TensorRTExporter(HfExporter):
    """A program is the report of `check`, or a loaded plan."""

    export_format, config_class, program_suffix = "tensorrt", TensorRTConfig, ".plan"

    def export_program(self, model: Any, sample_inputs: Any, config: Any) -> tuple[Any, Any]:
        if config.quantizer or not all(map(torch.is_tensor, sample_inputs.values())):
            raise UsageError(
                "This backend takes only tensors, and no quantizer. For a model that generates, "
                "and for quantized weights, call torchtrt_dyn.from_pretrained."
            )
        module, samples = OneCall(model, None), [dict(x) for x in (sample_inputs, *config.samples)]
        report = check(module.train(model.training), samples=samples, gpus=config.gpus)
        if not report.ok or report.state:
            raise UnsoundError(f"{type(model).__name__} is not sound, or has state.\n{report}")
        with torch.no_grad():
            outputs = pytree.tree_structure(module.outputs(**sample_inputs))
        return report, ExportMetadata(
            architecture=type(model).__name__,
            export_dtype=str(model.dtype).removeprefix("torch."),
            kwargs={name: {} for name in sample_inputs},
            out_spec=pytree.treespec_dumps(outputs),
        )

    @classmethod
    def save_program(cls, program: Any, path: str | Path) -> None:
        if isinstance(program, Report):
            program.save_engine(path)
        else:
            Path(path).write_bytes(program.engine.serialized_engine)

    @classmethod
    def load_program(cls, path: str | Path) -> Any:
        return plans.load(path)


class TensorRTRunner(ModelRunner):
    program: Any

    @property
    def device(self) -> torch.device:
        is_evaluated = isinstance(self.program, Report) and not self.program.gpu
        return torch.device("cpu") if is_evaluated else default_device()

    @classmethod
    def from_program(cls, program: Any, metadata: Any, device: Any = None) -> "TensorRTRunner":
        runner = cls(metadata)
        runner.program = program
        if device is not None and torch.device(device).type != runner.device.type:
            raise UsageError(f"This engine runs on {runner.device}, and not on {device}.")
        return runner

    def __call__(
        self, share_inputs: bool = True, share_outputs: bool = False, **inputs: Any
    ) -> Any:
        inputs = {name: x.to(self.device) for name, x in inputs.items()}
        run = (
            self.program.run if isinstance(self.program, Report) else self.program.with_those_needed
        )
        return nested(run(**inputs), self.out_spec)
