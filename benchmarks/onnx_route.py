"""The peer that most users take: `torch.onnx.export`, then NVIDIA's parser."""

from dataclasses import dataclass
from typing import Any

import torch

from torchtrt_dyn._compat import torch_tensorrt, trt
from torchtrt_dyn.capture.comparison import Verdict, compare, tensors_in
from torchtrt_dyn.capture.request import DynamicSize, Request
from torchtrt_dyn.errors import NotVerifiedError
from torchtrt_dyn.runtime.cpu.network import Network
from torchtrt_dyn.shapes.input_sizes import profiles_of

_LOGGER = torch_tensorrt.logging.TRT_LOGGER


@dataclass
class Parsed:
    builder: Any
    network: Any
    parser: Any  # It owns the weights.

    def differs(self, inputs: list[torch.Tensor], expected: Any) -> bool:
        """By the CPU evaluation. Where that cannot judge, only the outputs' fixed sizes count."""
        try:
            actual = Network(self.network, {}).evaluate([x.cpu() for x in inputs])
        except NotVerifiedError:
            return self.fixes_another_size(expected)
        return compare(actual, expected, 1e-3).verdict is Verdict.DIFFERS

    def fixes_another_size(self, expected: Any) -> bool:
        return any(
            fixed not in (-1, n)
            for index, x in enumerate(tensors_in(expected))
            for fixed, n in zip(self.network.get_output(index).shape, x.shape, strict=True)
        )


def parse(model: bytes) -> Parsed:
    builder = trt.Builder(_LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _LOGGER)
    if not parser.parse(model):
        raise RuntimeError(f"the parser fails: {parser.get_error(0).desc()}")
    return Parsed(builder, network, parser)


def export(model: torch.nn.Module, request: Request) -> Parsed:
    device = next((x.device for x in model.state_dict().values()), torch.device("cpu"))
    args, _, shapes = request.examples(device, DynamicSize.at_opt)
    dynamic = shapes.dynamic_shapes(model, args)
    program = torch.onnx.export(model, args, dynamic_shapes=dynamic, verbose=False)
    return parse(program.model_proto.SerializeToString())


def build(parsed: Parsed, specs: list[Any]) -> bytes:
    config = parsed.builder.create_builder_config()
    for ranges in zip(*map(profiles_of, specs), strict=True):
        profile = parsed.builder.create_optimization_profile()
        for index, spans in enumerate(ranges):
            profile.set_shape(parsed.network.get_input(index).name, *zip(*spans, strict=True))
        config.add_optimization_profile(profile)
    if (plan := parsed.builder.build_serialized_network(parsed.network, config)) is None:
        raise RuntimeError("the builder fails")
    return bytes(plan)
