"""Trains a small network that hears which telephone key is pressed, in noise.

It saves the float model as dial_tones.onnx, and samples to calibrate on as dial_tones.npz. It needs torch, onnx and
onnxscript, and takes some seconds.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

RATE = 8000
# A key sounds its row's and its column's frequency.
ROWS, COLUMNS = torch.tensor([697.0, 770, 852, 941]), torch.tensor([1209.0, 1336, 1477])
KEYS = len(ROWS) * len(COLUMNS)


def record(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Spectrograms of 8 frames and 32 frequencies, and their keys."""
    keys = torch.randint(KEYS, [count])
    hertz = torch.stack([ROWS[keys // len(COLUMNS)], COLUMNS[keys % len(COLUMNS)]], 1)[..., None]
    phases = hertz * torch.arange(7 * 96 + 192) / RATE + torch.rand(count, 2, 1)
    tones = (torch.sin(2 * torch.pi * phases) * (0.3 + torch.rand(count, 2, 1))).sum(1)
    sound = tones + 2 * torch.rand(count, 1) * torch.randn_like(tones)
    spectra = torch.stft(sound, 192, 96, window=torch.hann_window(192), center=False, return_complex=True)
    return spectra[:, None, 10:42].abs().log1p().transpose(2, 3), keys


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, (2, 1), 1), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3, 1, 1, groups=8), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.AvgPool2d((4, 1)), nn.Flatten(), nn.Linear(8 * 32, KEYS)),
    )


def main(folder: Path) -> None:
    torch.manual_seed(0)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(300):
        spectrograms, keys = record(64)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(spectrograms), keys))
        optimizer.step()
    spectrograms, keys = record(1000)
    print(f"{(model.eval()(spectrograms).argmax(1) == keys).float().mean():.1%} of new recordings are heard right")

    program = torch.onnx.export(
        model, (spectrograms[:1],), input_names=["spectrogram"], output_names=["scores"], verbose=False
    )
    assert program is not None
    # The file is committed, so it must not hold this computer's paths.
    for node in program.model.graph:
        node.metadata_props.clear()
    program.save(folder / "dial_tones.onnx")
    np.savez(folder / "dial_tones.npz", spectrogram=spectrograms[:64].numpy().astype(np.float16))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent)
