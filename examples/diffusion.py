"""Put an engine into a pipeline of diffusers, which then runs by its own `__call__`.

    pip install ".[rtx,examples]"
    python examples/diffusion.py

The weights are downloaded from huggingface.co on the first run. Where there is no GPU, the engine
is evaluated on the CPU.
"""

import diffusers
import torch

import torchtrt_dyn

device = "cuda" if torch.cuda.is_available() else "cpu"
pipeline = diffusers.DDIMPipeline.from_pretrained("google/ddpm-cifar10-32").to(device)


def draw(count: int) -> torch.Tensor:
    seeded = torch.Generator().manual_seed(0)
    return torch.tensor(pipeline(count, seeded, num_inference_steps=10, output_type="np").images)


with torchtrt_dyn.recording(pipeline.unet) as samples:
    draw(1)
    draw(3)
expected = draw(2)

report = torchtrt_dyn.check(pipeline.unet, samples=samples)
print(report)
if not report.ok:
    raise SystemExit(1)

# The pipeline still reads the module's configuration, so only its `forward` is replaced.
pipeline.unet.forward = report.run
torch.testing.assert_close(draw(2), expected, atol=1 / 255, rtol=0)
print("With the engine, the pipeline draws eager's images.")
