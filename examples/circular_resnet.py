"""A pretrained ResNet-18 for panoramas and textures: every convolution wraps around the edges.

It becomes one engine for any batch, height and width. Stock Torch-TensorRT crashes on it.

    pip install ".[rtx,examples]"
    python examples/circular_resnet.py [options of `torchtrt-dyn check`]

The weights are downloaded from huggingface.co on the first run.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
from torch.export import Dim


def export_model() -> torch.export.ExportedProgram:
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.padding_mode = "circular"
    sizes = {
        0: Dim("batch", min=1, max=4),
        2: Dim("height", min=96, max=320),
        3: Dim("width", min=96, max=320),
    }
    return torch.export.export(
        model,
        (torch.randn(2, 3, 224, 224),),
        dynamic_shapes=(sizes,),
        prefer_deferred_runtime_asserts_over_guards=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "circular_resnet.pt2")
        torch.export.save(export_model(), path)
        command = [sys.executable, "-m", "torchtrt_dyn", "check", str(path), *sys.argv[1:]]
        sys.exit(subprocess.call(command))
