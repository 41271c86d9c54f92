"""A real TensorRT network with no model around it, for tests of single layers."""

import torch

from torchtrt_dyn._compat import ConversionContext, torch_tensorrt, trt
from torchtrt_dyn._importing import answering_device_queries
from torchtrt_dyn.network.dtypes import TO_TENSORRT
from torchtrt_dyn.network.layers import Layers
from torchtrt_dyn.runtime.cpu.context import refuse_misfits
from torchtrt_dyn.runtime.cpu.network import Network

BUILDER = trt.Builder(torch_tensorrt.logging.TRT_LOGGER)


class Bare(Layers):
    def __init__(self):
        flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        with answering_device_queries():
            self.ctx = ConversionContext(BUILDER.create_network(flags))
        self.ctx.current_node = torch.fx.Graph().placeholder("bare")
        self.specs = []
        super().__init__(self.ctx)

    def input(self, low, high, dtype=torch.float32):
        self.specs.append(torch_tensorrt.Input(min_shape=low, opt_shape=low, max_shape=high))
        shape = [a if a == b else -1 for a, b in zip(low, high, strict=True)]
        return self.ctx.net.add_input(f"x{len(self.specs)}", TO_TENSORRT[dtype], shape)

    def integers(self, values):
        return self.constant(torch.tensor(values))

    def evaluated(self, tensor, *inputs):
        """What the CPU evaluation computes for `tensor`."""
        self.ctx.net.mark_output(self.add("identity", tensor))
        network = Network(self.ctx.net, self.ctx.weight_refit_map)
        refuse_misfits(network.inputs, self.specs, inputs)
        return network.evaluate(inputs)[-1]

    def computed_by_tensorrt(self, tensor, offset=2**30):
        """What TensorRT computes for a shape tensor: given as a size, it shows in a shape."""
        (count,) = tensor.shape
        size = self.add(
            "elementwise", tensor, self.integers([offset]), trt.ElementWiseOperation.SUM
        )
        values = []
        for i in range(count):
            one = self.add("slice", size, (i,), (1,), (1,))
            probe = self.add("slice", self.integers([0]), (0,), (0,), (0,), inputs={2: one})
            assert probe.shape[0] >= 0, "TensorRT did not compute the value"
            values.append(probe.shape[0] - offset)
        return values
