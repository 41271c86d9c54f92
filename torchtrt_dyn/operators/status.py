"""A mark in a graph for the end of an engine's run. It has a converter, and no kernel."""

import torch

# The `number` of the call, or 0 unless every condition of the engine holds.
torch.library.define("torchtrt_dyn::status", "(Tensor number) -> Tensor")

status = torch.ops.torchtrt_dyn.status.default
