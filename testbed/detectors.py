"""torchvision's detectors, unmodified, on a backbone that is small enough for a test."""

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.ssd import SSD
from torchvision.ops import MultiScaleRoIAlign


class Pyramid(nn.Module):
    out_channels = 8

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 3, 2, 1)

    def forward(self, x):
        fine = self.fine(x)
        return {"0": fine, "1": self.coarse(fine.relu())}


class OneImage(nn.Module):
    """With weights that spread the scores: as torchvision sets them, nearly all would tie."""

    def __init__(self, detector):
        super().__init__()
        self.detector = detector
        for layer in detector.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, a=0.5)

    def forward(self, image):
        return self.detector([image])[0]


def settings():
    anchors = AnchorGenerator(((16,), (40,)), ((0.5, 2.0),) * 2)
    return {"min_size": 64, "max_size": 96}, anchors


def retinanet():
    sizes, anchors = settings()
    options = {"score_thresh": 0.02, "topk_candidates": 60, "detections_per_img": 20}
    return OneImage(detection.RetinaNet(Pyramid(), 3, anchor_generator=anchors, **sizes, **options))


def faster_rcnn(kind=detection.FasterRCNN, **options):
    sizes, anchors = settings()
    model = kind(
        Pyramid(),
        rpn_anchor_generator=anchors,
        rpn_pre_nms_top_n_test=50,
        rpn_post_nms_top_n_test=30,
        box_roi_pool=MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=32),
        box_head=TwoMLPHead(8 * 9, 16),
        box_predictor=FastRCNNPredictor(16, 3),
        box_detections_per_img=20,
        **sizes,
        **options,
    )
    return OneImage(model)


def mask_rcnn():
    return faster_rcnn(
        detection.MaskRCNN,
        mask_roi_pool=MultiScaleRoIAlign(["0", "1"], 4, 2, canonical_scale=32),
        mask_head=MaskRCNNHeads(8, (8,), 1),
        mask_predictor=MaskRCNNPredictor(8, 8, 3),
    )


def ssd():
    backbone, anchors = Pyramid(), DefaultBoxGenerator([[2], [2]])
    backbone.out_channels = [8, 8]
    return OneImage(SSD(backbone, anchors, (64, 64), 3, topk_candidates=30, detections_per_img=20))


class TopCandidates(nn.Module):
    """The head of a YOLO that needs no suppression: its best boxes, however few the cells are."""

    def __init__(self, most=50, classes=3):
        super().__init__()
        self.most, self.classes = most, classes
        self.body = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.SiLU(), nn.Conv2d(8, 4 + classes, 1))

    def forward(self, x):
        cells = self.body(x)
        steps = (torch.arange(n, device=x.device) + 0.5 for n in cells.shape[2:])
        centres = torch.stack(torch.meshgrid(*steps, indexing="ij")[::-1], -1).flatten(0, 1)
        before, after, scores = cells.flatten(2).mT.split([2, 2, self.classes], -1)
        boxes = torch.cat([centres - before.exp(), centres + after.exp()], -1) * 8
        scores = scores.sigmoid().flatten(1)
        scores, places = scores.topk(min(self.most, scores.shape[1]))
        chosen = (places // self.classes)[..., None].expand(-1, -1, 4)
        return boxes.gather(1, chosen), scores, places % self.classes
