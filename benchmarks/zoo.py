"""Unmodified library models. Most are small configurations with seeded random weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import diffusers
import timm
import torch
import torchvision
import transformers
from spandrel.architectures import ESRGAN, NAFNet, SwinIR
from torch.export import ExportedProgram
from torchvision.models import segmentation, swin_transformer

import torchtrt_dyn
from testbed.models import SpectralGate, Spectrogram
from testbed.rows import DEVICE, ranged

from .attempts import Pair, attempt_both

BATCH = (1, 2, 4)


@dataclass
class Model:
    name: str
    make: Callable[[], torch.nn.Module]
    axes: tuple[int | tuple[int, int, int], ...]
    multiple_of: dict[str, int] = field(default_factory=dict)
    is_pretrained: bool = False

    def load(self) -> torch.nn.Module:
        torch.manual_seed(0)
        model = self.make().eval().requires_grad_(False)
        for weight in [] if self.is_pretrained else model.parameters():
            # A branch that starts switched off would hide its errors.
            if weight.abs().max() < 1e-3:
                weight.normal_(std=0.1)
        return model.to(DEVICE)

    def export(self, model: torch.nn.Module) -> ExportedProgram:
        return torchtrt_dyn.export(model, [ranged(*self.axes)], multiple_of=self.multiple_of)


class Calling(torch.nn.Module):
    """A model with one tensor in and plain tensors out."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., object]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x: torch.Tensor) -> object:
        return self.call(self.model, x)


def logits(model: torch.nn.Module) -> Calling:
    return Calling(model, lambda model, x: model(x).logits)


def images(low: int, opt: int, high: int) -> tuple[int | tuple[int, int, int], ...]:
    return BATCH, 3, (low, opt, high), (low, opt, high)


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


def detr() -> torch.nn.Module:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Calling(model, lambda model, x: model(x)[:2])


def wav2vec2() -> torch.nn.Module:
    return logits(transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"))


def dac() -> torch.nn.Module:
    config = transformers.DacConfig(
        encoder_hidden_size=4, downsampling_ratios=[2, 4], decoder_hidden_size=16
    )
    return Calling(transformers.DacModel(config), lambda dac, x: dac.decoder(dac.encoder(x)))


def hifigan() -> torch.nn.Module:
    config = transformers.SpeechT5HifiGanConfig(
        model_in_dim=8,
        upsample_initial_channel=16,
        upsample_rates=[4, 2],
        upsample_kernel_sizes=[8, 4],
        initializer_range=0.2,
        normalize_before=False,
    )
    return transformers.SpeechT5HifiGan(config)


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


def from_timm(name: str, *axes: int | tuple[int, int, int], **options: object) -> Model:
    return Model(f"timm {name}", lambda: timm.create_model(name, **options), axes)


AUDIO = BATCH, (400, 1000, 4000)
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
    Model("STFT by unfold", Spectrogram, AUDIO),
    Model("STFT and its inverse by fold", SpectralGate, AUDIO),
    Model(
        "facebook/detr-resnet-50", detr, ((1, 1, 2), *images(64, 160, 320)[1:]), is_pretrained=True
    ),
    Model(
        "facebook/wav2vec2-base-960h",
        wav2vec2,
        ((1, 1, 2), (4000, 16000, 32000)),
        is_pretrained=True,
    ),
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
    Model("transformers DAC", dac, (BATCH, 1, AUDIO[1])),
    Model("transformers HiFi-GAN", hifigan, (BATCH, (4, 20, 100), 8)),
    Model(
        "diffusers UNet", unet, images(8, 16, 32), multiple_of={"x.shape[2]": 2, "x.shape[3]": 2}
    ),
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
]


def attempt_models(on_step: Callable[[str], None]) -> dict[str, Pair]:
    pairs = {}
    for model in MODELS:
        on_step(model.name)
        eager = model.load()
        pairs[model.name] = attempt_both(partial(model.export, eager), eager)
    return pairs
