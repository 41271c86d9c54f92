"""torchvision's Faster R-CNN as one engine: backbone, feature pyramid, box pooling and box head.

The image size and the number of proposals are dynamic. Proposals are an input, and non-maximum
suppression stays outside. The weights are random.

    pip install ".[rtx,examples]"
    python examples/faster_rcnn.py
"""

import sys

import torch
from torchvision.models.detection import fasterrcnn_resnet50_fpn

import torchtrt_dyn
from torchtrt_dyn.functional import multiscale_roi_align

from torch_tensorrt import Input  # isort: skip (with no GPU, it imports only after the pack)


class Detector(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)

    def forward(self, image: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """A box is two opposite corners (x, y, x, y) in pixels."""
        pyramid = self.model.backbone(image)
        corners = (
            torch.minimum(boxes[:, :2], boxes[:, 2:]),
            torch.maximum(boxes[:, :2], boxes[:, 2:]),
        )
        rois = torch.cat([torch.zeros_like(boxes[:, :1]), *corners], 1)
        pooled = multiscale_roi_align(
            [pyramid[level] for level in "0123"], rois, 7, [1 / 4, 1 / 8, 1 / 16, 1 / 32]
        )
        heads = self.model.roi_heads
        return heads.box_predictor(heads.box_head(pooled))


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = [
        Input(min_shape=(1, 3, 96, 96), opt_shape=(1, 3, 224, 320), max_shape=(1, 3, 480, 640)),
        Input(min_shape=(1, 4), opt_shape=(100, 4), max_shape=(300, 4), tensor_domain=(0, 480)),
    ]
    report = torchtrt_dyn.check(Detector().eval(), inputs=inputs)
    print(report)
    sys.exit(not report.ok)
