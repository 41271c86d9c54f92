"""Idioms and checks that several test files share."""

import torch
import torch.nn.functional as F


def to_multiple(x, size, mode):
    return F.pad(x, (0, -x.shape[-1] % size, 0, -x.shape[-2] % size), mode)


def rois_from(raw, batch, reach=4):
    """Rows of (image, x1, y1, x2, y2) from normal noise. Some are tiny, and some reach outside."""
    image = (raw[:, :1].abs() * 3).floor().clamp(max=batch - 1)
    corner = raw[:, 1:3] * reach + reach
    return torch.cat([image, corner, corner + raw[:, 3:].abs() * 4 * reach], 1)


class Spectrogram(torch.nn.Module):
    """A centred STFT of windows and a matrix product, as real and imaginary halves."""

    def __init__(self, size=64, hop=16):
        super().__init__()
        self.size, self.hop = size, hop
        angles = torch.outer(torch.arange(size), torch.arange(size)) * (2 * torch.pi / size)
        self.register_buffer("basis", torch.cat([angles.cos(), -angles.sin()], 1))
        self.register_buffer("window", torch.hann_window(size))

    def forward(self, x):
        x = F.pad(x[:, None], (self.size // 2,) * 2, "reflect")[:, 0]
        return (x.unfold(-1, self.size, self.hop) * self.window) @ self.basis


class SpectralGate(Spectrogram):
    """To the spectrum, and back by overlap and add."""

    def forward(self, x):
        frames = F.softshrink(super().forward(x), 0.1) @ self.basis.T / self.size * self.window
        length = (frames.shape[1] - 1) * self.hop + self.size

        def added(frames):
            signal = F.fold(frames.mT, (1, length), (1, self.size), stride=(1, self.hop))
            return signal[:, 0, 0, self.size // 2 : self.size // 2 + x.shape[1]]

        return added(frames) / added(self.window.square().expand_as(frames))
