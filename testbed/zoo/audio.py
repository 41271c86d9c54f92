"""Models of sound."""

import torch
import torch.nn.functional as F
import transformers

from testbed.models import SpectralGate, Spectrogram

from .model import BATCH, Calling, Model, logits

AUDIO = BATCH, (400, 1000, 4000)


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


class Whisper(torch.nn.Module):
    """Its encoder takes 30 seconds, to which the front end pads or cuts the audio."""

    def __init__(self, name: str = "openai/whisper-tiny") -> None:
        super().__init__()
        self.encoder = transformers.WhisperModel.from_pretrained(name).encoder
        filters = transformers.WhisperFeatureExtractor.from_pretrained(name).mel_filters
        self.register_buffer("filters", torch.tensor(filters.T, dtype=torch.float32))
        self.register_buffer("window", torch.hann_window(400))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = F.pad(x, (0, 480_000 - x.shape[1]))
        power = torch.stft(x, 400, 160, window=self.window, return_complex=True).abs().square()
        levels = (self.filters @ power[..., :-1]).clamp(min=1e-10).log10()
        levels = torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8)
        return self.encoder((levels + 4) / 4).last_hidden_state


def conformer() -> torch.nn.Module:
    config = transformers.Wav2Vec2ConformerConfig(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        conv_dim=(8, 8),
        conv_stride=(5, 4),
        conv_kernel=(10, 4),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        vocab_size=12,
    )
    return logits(transformers.Wav2Vec2ConformerForCTC(config))


def encodec() -> torch.nn.Module:
    config = transformers.EncodecConfig(num_filters=4, hidden_size=16, codebook_size=16)
    return transformers.EncodecModel(config).encoder


MODELS = [
    Model("STFT by unfold", Spectrogram, AUDIO),
    Model("STFT and its inverse by fold", SpectralGate, AUDIO),
    Model(
        "facebook/wav2vec2-base-960h",
        wav2vec2,
        ((1, 1, 2), (4000, 16000, 32000)),
        is_pretrained=True,
    ),
    Model("transformers DAC", dac, (BATCH, 1, AUDIO[1])),
    Model("transformers HiFi-GAN", hifigan, (BATCH, (4, 20, 100), 8)),
    Model(
        "openai/whisper-tiny encoder",
        Whisper,
        (1, (400, 80_000, 600_000)),
        is_pretrained=True,
        options={"tensor_domain": (-1, 1)},
    ),
    Model("transformers Wav2Vec2-Conformer", conformer, AUDIO),
    Model("transformers EnCodec encoder", encodec, (BATCH, 1, (1, 4001, 9000))),
]
