"""torchvision's Faster R-CNN as one engine, from an image of any size to boxes, labels and scores.

Resizing, proposals, box pooling and both suppressions are inside. The weights are random.

    pip install ".[rtx,examples]"
    python examples/faster_rcnn.py
"""

import sys

import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import torchtrt_dyn

from torch_tensorrt import Input  # isort: skip (with no GPU, it imports only after the pack)

if __name__ == "__main__":
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    model = FasterRCNN(
        backbone, num_classes=5, min_size=160, max_size=256, rpn_post_nms_top_n_test=100
    )
    image = Input(min_shape=(3, 96, 96), opt_shape=(3, 240, 320), max_shape=(3, 480, 480))
    report = torchtrt_dyn.check(model.eval(), inputs=[[image]])  # It takes a list of images.
    print(report)
    sys.exit(not report.ok)
