"""Run a plan with TensorRT and PyTorch alone: neither the pack nor Torch-TensorRT is needed.

python examples/run_plan.py detr.plan inputs.pt outputs.pt

Both .pt files hold a dict of tensors, under the names that the report of `check` gives.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

# A plan loads only in the one that built it.
trt = import_module("tensorrt_rtx" if find_spec("tensorrt_rtx") else "tensorrt")

DTYPES = {
    trt.DataType.FLOAT: torch.float32,
    trt.DataType.HALF: torch.float16,
    trt.DataType.BF16: torch.bfloat16,
    trt.DataType.FP8: torch.float8_e4m3fn,
    trt.DataType.INT64: torch.int64,
    trt.DataType.INT32: torch.int32,
    trt.DataType.INT8: torch.int8,
    trt.DataType.UINT8: torch.uint8,
    trt.DataType.BOOL: torch.bool,
}


class Outputs(trt.IOutputAllocator):
    """The engine asks for each output's memory once it knows the size, which values may decide."""

    def __init__(self, device: str = "cuda") -> None:
        super().__init__()
        self.device, self.memory, self.shapes = device, {}, {}

    def reallocate_output_async(self, name, memory, size, alignment, stream) -> int:
        self.memory[name] = torch.empty(max(size, 8), dtype=torch.uint8, device=self.device)
        return self.memory[name].data_ptr()

    def notify_shape(self, name, shape) -> None:
        self.shapes[name] = torch.Size(tuple(shape))

    def read(self, name: str, dtype: torch.dtype) -> torch.Tensor:
        size = self.shapes[name].numel() * dtype.itemsize
        return self.memory[name][:size].view(dtype).reshape(self.shapes[name]).cpu()


def check_inputs(inputs: object, dtypes: dict[str, torch.dtype]) -> None:
    if not isinstance(inputs, dict) or inputs.keys() != dtypes.keys():
        sys.exit(f"The inputs must be a dict with the keys {list(dtypes)}.")
    for name, dtype in dtypes.items():
        if inputs[name].dtype != dtype:
            sys.exit(f"The input {name} must be {dtype}, not {inputs[name].dtype}.")


def profile_for(engine, inputs: dict[str, torch.Tensor]) -> int:
    def fits(name: str, profile: int) -> bool:
        if engine.is_shape_inference_io(name):  # An integer that sizes are computed from.
            low, _, high = engine.get_tensor_profile_values(profile, name)
            given = inputs[name].flatten().tolist()
        else:
            (low, _, high), given = (
                engine.get_tensor_profile_shape(name, profile),
                inputs[name].shape,
            )
        return len(given) == len(low) and all(low[i] <= n <= high[i] for i, n in enumerate(given))

    for profile in range(engine.num_optimization_profiles):
        if all(fits(name, profile) for name in inputs):
            return profile
    sys.exit("No profile of the plan holds these sizes.")


def run(engine, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
    dtypes = {name: DTYPES[engine.get_tensor_dtype(name)] for name in names}
    taken = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
    check_inputs(inputs, {name: dtypes[name] for name in taken})
    context, stream, outputs = engine.create_execution_context(), torch.cuda.Stream(), Outputs()
    context.set_optimization_profile_async(profile_for(engine, inputs), stream.cuda_stream)
    with torch.cuda.stream(stream):
        held = {}
        for name, x in inputs.items():
            is_on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
            # An empty tensor has no address, and TensorRT needs one.
            held[name] = (x if x.numel() else x.new_zeros(1)).to("cpu" if is_on_host else "cuda")
            held[name] = held[name].contiguous()
            if not is_on_host:
                context.set_input_shape(name, tuple(x.shape))
            context.set_tensor_address(name, held[name].data_ptr())
        results = {}
        for name in (name for name in names if name not in taken):
            # A cache that the engine updates in place is an input and an output at one address.
            if cache := engine.get_aliased_input_tensor(name):
                context.set_tensor_address(name, held[cache].data_ptr())
            else:
                context.set_output_allocator(name, outputs)
            results[name] = held.get(cache)
        if not context.execute_async_v3(stream.cuda_stream):
            sys.exit("The engine refused these inputs. TensorRT's log above says why.")
    stream.synchronize()
    return {n: outputs.read(n, dtypes[n]) if x is None else x.cpu() for n, x in results.items()}


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    plan, inputs = Path(sys.argv[1]).read_bytes(), torch.load(sys.argv[2])
    if not torch.cuda.is_available():
        sys.exit("Running a plan needs a GPU.")
    logger = trt.Logger(trt.Logger.WARNING)
    if trt.__name__ == "tensorrt":
        trt.init_libnvinfer_plugins(logger, "")
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        sys.exit(f"The plan is not for this GPU, or not for {trt.__name__} {trt.__version__}.")
    outputs = run(engine, inputs)
    if not outputs.pop("checks_passed", torch.tensor(True)).all():
        sys.exit("These values fail a check of the model's. torchtrt_dyn.load says which.")
    torch.save(outputs, sys.argv[3])
    print(*(f"{name} {list(x.shape)}" for name, x in outputs.items()), sep="\n")
