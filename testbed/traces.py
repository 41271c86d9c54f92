"""What PyTorch traces for a GPU, beside what `check` traces with none.

`python -m testbed.traces [PATTERN]` compares the two over the benchmark's models. It needs no GPU.
"""

import copy
import sys
from collections import Counter
from functools import partial

import torch
from torch._subclasses import FakeTensorMode

from torchtrt_dyn._compat import torch_tensorrt
from torchtrt_dyn.capture.as_on_cuda import traced_as_on_cuda

# They compute nothing, and depend on how a kernel lays out its result.
_IDLE = ("getitem", "clone", "assert", "alias", "detach")


def traced_for_cuda(model, inputs):
    """With fake CUDA tensors, which need no driver."""
    mode, model = FakeTensorMode(allow_non_fake_inputs=True), copy.deepcopy(model)

    def fake(x):
        with mode:
            return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda")

    for module in model.modules():
        for held in (module._parameters, module._buffers, vars(module)):
            for name, x in held.items():
                if isinstance(x, torch.nn.Parameter):
                    held[name] = torch.nn.Parameter(fake(x), requires_grad=False)
                elif isinstance(x, torch.Tensor):
                    held[name] = fake(x)
    return torch.export.export(model, tuple(map(fake, inputs)))


def lowered_operators(program):
    graph = program.run_decompositions(torch_tensorrt.dynamo.lowering.get_decompositions()).graph
    calls = (node for node in graph.nodes if node.op == "call_function")
    names = (f"{n.target} {getattr(n.meta.get('val'), 'dtype', '')}" for n in calls)
    return Counter(name for name in names if not any(word in name for word in _IDLE))


def main(pattern=""):
    from testbed import zoo

    differing = 0
    for model in zoo.matching(pattern):
        eager, inputs = model.load().cpu(), tuple(x.cpu() for x in model.tensors("opt"))
        try:
            theirs = lowered_operators(traced_for_cuda(eager, inputs))
        except Exception as error:
            print(f"{model.name}: PyTorch cannot trace it for fake CUDA tensors: {error!r:.120}")
            continue
        program = traced_as_on_cuda(eager, partial(torch.export.export, eager, inputs))
        ours = lowered_operators(program)
        differing += ours != theirs
        news = f"only for CUDA {dict(theirs - ours)}, only here {dict(ours - theirs)}"
        print(f"{model.name}: {'the same' if ours == theirs else news}", flush=True)
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
