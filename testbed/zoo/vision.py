"""Models of images and video."""

import diffusers
import timm
import torch
import torchvision
import transformers
from spandrel.architectures import ESRGAN, NAFNet, SwinIR
from torchvision.models import segmentation, swin_transformer

from .model import BATCH, Calling, Model, images, in_steps_of, logits


def swin_block() -> torch.nn.Module:
    return swin_transformer.SwinTransformerBlock(16, 2, window_size=[4, 4], shift_size=[2, 2])


def swinir() -> torch.nn.Module:
    return SwinIR.SwinIR(
        img_size=16,
        embed_dim=12,
        depths=[2],
        num_heads=[2],
        window_size=4,
        upscale=2,
        upsampler="pixelshuffle",
    )


def segformer() -> torch.nn.Module:
    config = transformers.SegformerConfig(
        depths=[1, 1, 1, 1], hidden_sizes=[8, 16, 20, 32], decoder_hidden_size=16
    )
    return logits(transformers.SegformerForSemanticSegmentation(config))


def upernet() -> torch.nn.Module:
    backbone = transformers.ConvNextConfig(
        depths=[1, 1, 1, 1],
        hidden_sizes=[8, 16, 24, 32],
        out_features=[f"stage{i}" for i in range(1, 5)],
    )
    config = transformers.UperNetConfig(
        backbone_config=backbone, hidden_size=16, use_auxiliary_head=False
    )
    return logits(transformers.UperNetForSemanticSegmentation(config))


def video_vae() -> torch.nn.Module:
    vae = diffusers.AutoencoderKLCogVideoX(
        block_out_channels=(8, 8, 8, 8), latent_channels=4, layers_per_block=1, norm_num_groups=2
    )
    return Calling(vae, lambda vae, x: vae.decode(vae.encode(x).latent_dist.mode()).sample)


def unet() -> torch.nn.Module:
    model = diffusers.UNet2DModel(
        block_out_channels=(8, 16),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        downsample_padding=0,
    )
    return Calling(model, lambda model, x: model(x, 10).sample)


def depth_anything() -> torch.nn.Module:
    backbone = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        image_size=518,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=16,
        neck_hidden_sizes=[8, 8, 16, 16],
        fusion_hidden_size=8,
        head_hidden_size=8,
        initializer_range=0.2,
    )
    model = transformers.DepthAnythingForDepthEstimation(config)
    return Calling(model, lambda model, x: model(x).predicted_depth)


def swin_v2() -> torch.nn.Module:
    config = transformers.Swinv2Config(embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4)
    return Calling(transformers.Swinv2Model(config), lambda model, x: model(x).last_hidden_state)


def hiera() -> torch.nn.Module:
    model = timm.create_model("sam2_hiera_tiny", embed_dim=8)
    return Calling(model, lambda model, x: model.forward_features(x))


def sd3() -> torch.nn.Module:
    model = diffusers.SD3Transformer2DModel(
        sample_size=16,
        in_channels=4,
        out_channels=4,
        num_layers=2,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=8,
        caption_projection_dim=16,
        pooled_projection_dim=8,
        pos_embed_max_size=24,
    )

    def call(model: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
        text = x[:, :, :2, :4].flatten(2)
        return model(x, text, text[:, 0], x[:, 0, 0, 0]).sample

    return Calling(model, call)


def from_timm(name: str, *axes: int | tuple[int, int, int], **options: object) -> Model:
    return Model(f"timm {name}", lambda: timm.create_model(name, **options), axes)


MODELS = [
    from_timm("tf_efficientnet_b0", *images(33, 64, 160)),
    Model("torchvision Swin block", swin_block, (BATCH, (5, 10, 30), (5, 14, 30), 16)),
    Model(
        "torchvision LR-ASPP",
        lambda: segmentation.lraspp_mobilenet_v3_large(weights_backbone=None),
        images(33, 64, 160),
    ),
    Model("spandrel SwinIR", swinir, (1, *images(8, 18, 40)[1:])),
    Model("transformers Segformer", segformer, images(64, 96, 160)),
    Model("transformers UperNet", upernet, images(64, 96, 256)),
    Model("diffusers CogVideoX VAE", video_vae, ((1, 1, 2), 3, 5, (16, 24, 48), (16, 32, 48))),
    Model(
        "spandrel ESRGAN with unshuffle",
        lambda: ESRGAN.ESRGAN(in_nc=12, num_filters=8, num_blocks=1, shuffle_factor=2),
        images(8, 17, 40),  # Its `if pad:` must be traced at a size that pads.
    ),
    Model(
        "spandrel NAFNet",
        lambda: NAFNet.NAFNet(width=8, enc_blk_nums=[1, 1], dec_blk_nums=[1, 1]),
        images(9, 32, 64),
    ),
    Model("diffusers UNet", unet, images(8, 16, 32), in_steps_of(2)),
    Model("torchvision ShuffleNet V2", torchvision.models.shufflenet_v2_x0_5, images(33, 64, 160)),
    Model("torchvision SqueezeNet", torchvision.models.squeezenet1_1, images(48, 64, 160)),
    from_timm("resnetblur18", *images(64, 96, 160)),
    from_timm("dm_nfnet_f0", *images(33, 64, 128)),
    from_timm("volo_d1_224", BATCH, 3, 224, 224),
    from_timm(
        "vit_tiny_patch16_224",
        *images(32, 64, 128),
        depth=2,
        dynamic_img_size=True,
        dynamic_img_pad=True,
    ),
    Model("transformers Depth Anything", depth_anything, images(56, 98, 168), in_steps_of(14)),
    Model("transformers Swin v2", swin_v2, images(64, 96, 160), in_steps_of(32)),
    Model("timm SAM 2 Hiera", hiera, images(64, 96, 160), in_steps_of(32)),
    Model("diffusers SD3 transformer", sd3, (BATCH, 4, (8, 16, 32), (8, 12, 32)), in_steps_of(2)),
]
