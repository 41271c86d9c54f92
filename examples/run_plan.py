"""Run a plan with TensorRT-RTX and PyTorch alone: neither the pack nor Torch-TensorRT is needed.

python examples/run_plan.py detr.plan inputs.pt outputs.pt

Both .pt files hold a list of tensors, in the order that the report of `check` gives.
"""

import sys
from pathlib import Path

import tensorrt_rtx as trt
import torch

DTYPES = {
    trt.DataType.FLOAT: torch.float32,
    trt.DataType.HALF: torch.float16,
    trt.DataType.INT32: torch.int32,
    trt.DataType.INT64: torch.int64,
    trt.DataType.BOOL: torch.bool,
}


def run(engine: trt.ICudaEngine, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """For outputs whose sizes do not depend on values. Those need an output allocator."""
    names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
    taken = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
    tensors = {name: x.cuda().contiguous() for name, x in zip(taken, inputs, strict=True)}

    def fits(name: str, profile: int) -> bool:
        low, _, high = engine.get_tensor_profile_shape(name, profile)
        return all(a <= n <= b for a, n, b in zip(low, tensors[name].shape, high, strict=True))

    profiles = range(engine.num_optimization_profiles)
    profile = next((p for p in profiles if all(fits(name, p) for name in taken)), None)
    if profile is None:
        sys.exit("No profile of the plan holds these sizes.")
    context, stream = engine.create_execution_context(), torch.cuda.current_stream()
    context.set_optimization_profile_async(profile, stream.cuda_stream)
    for name in taken:
        context.set_input_shape(name, tuple(tensors[name].shape))
    for name in names:
        if name not in taken:
            shape, dtype = context.get_tensor_shape(name), DTYPES[engine.get_tensor_dtype(name)]
            tensors[name] = torch.empty(tuple(shape), dtype=dtype, device="cuda")
        context.set_tensor_address(name, tensors[name].data_ptr())
    if not context.execute_async_v3(stream.cuda_stream):
        sys.exit("The engine refused these inputs. TensorRT's log above says why.")
    stream.synchronize()
    return [tensors[name].cpu() for name in names if name not in taken]


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    plan, inputs = Path(sys.argv[1]).read_bytes(), torch.load(sys.argv[2])
    if not torch.cuda.is_available():
        sys.exit("Running a plan needs a GPU.")
    runtime = trt.Runtime(trt.Logger(trt.Logger.WARNING))
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        sys.exit("The plan is for another GPU, or for another release of TensorRT-RTX.")
    outputs = run(engine, inputs)
    torch.save(outputs, sys.argv[3])
    print(*(list(x.shape) for x in outputs))
