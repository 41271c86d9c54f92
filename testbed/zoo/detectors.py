"""Models that find boxes."""

import torch
import transformers

from testbed import detectors

from .model import Calling, Model, images, in_steps_of


def detr() -> torch.nn.Module:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Calling(model, lambda model, x: model(x)[:2])


def rt_detr() -> torch.nn.Module:
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[16, 24, 32],
        encoder_hidden_dim=16,
        encoder_ffn_dim=32,
        encoder_attention_heads=2,
        d_model=16,
        decoder_in_channels=[16] * 3,
        decoder_ffn_dim=32,
        decoder_layers=2,
        decoder_attention_heads=2,
        num_queries=10,
        num_labels=3,
        initializer_range=0.2,
    )
    return Calling(transformers.RTDetrForObjectDetection(config), lambda model, x: model(x)[:2])


_IMAGE = 3, (40, 61, 120), (40, 83, 120)

MODELS = [
    Model(
        "facebook/detr-resnet-50", detr, ((1, 1, 2), *images(64, 160, 320)[1:]), is_pretrained=True
    ),
    Model(
        "transformers RT-DETR",
        rt_detr,
        images(64, 96, 160),
        in_steps_of(32),
        settings={"truncate_double": True},  # It computes its positions in float64.
    ),
    Model("YOLO-style head", detectors.TopCandidates, images(16, 48, 96)),
    Model("torchvision RetinaNet", detectors.retinanet, _IMAGE),
    Model("torchvision Faster R-CNN", detectors.faster_rcnn, _IMAGE),
]
