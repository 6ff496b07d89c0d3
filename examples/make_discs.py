"""Trains a tiny detector of bright discs, and writes discs.onnx and discs.npz beside this file.

Like many published detectors, it takes normalized channels-first floats, and ends with its decoding and suppression.
"""

from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn
from torch.nn import functional

SIZE, STRIDE = 64, 8
CELLS = SIZE // STRIDE


def draw(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Channels-last uint8 images, each with two discs, and for each disc its x, y and radius."""
    discs = torch.cat([torch.rand(count, 2, 2) * 48 + 8, torch.rand(count, 2, 1) * 4 + 4], 2)
    rows, columns = torch.meshgrid(torch.arange(SIZE) + 0.5, torch.arange(SIZE) + 0.5, indexing="ij")
    images = (torch.rand(count, 1, 1, 3) * 100).repeat(1, SIZE, SIZE, 1)
    for x, y, radius in discs.permute(1, 2, 0)[..., None, None]:
        is_inside = (columns - x) ** 2 + (rows - y) ** 2 < radius**2
        images = torch.where(is_inside[..., None], torch.rand(count, 1, 1, 3) * 105 + 150, images)
    return images.to(torch.uint8), discs


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, stride in [(3, 8, 2), (8, 16, 2), (16, 24, 2), (24, 24, 1)]:
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        # For each cell: a score, and a disc's x, y and radius in cells.
        self.body, self.head = nn.Sequential(*layers), nn.Conv2d(24, 4, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        score, x, y, radius = self.head(self.body(image))[0].unbind()
        x, y = x + torch.arange(CELLS), y + torch.arange(CELLS)[:, None]
        boxes = STRIDE * torch.stack([x - radius, y - radius, x + radius, y + radius], -1).flatten(0, 1)
        scores = score.sigmoid().flatten()
        kept = torchvision.ops.nms(boxes, scores, 0.3)
        return torch.cat([boxes[kept], scores[kept, None]], 1)


def train(model: Detector) -> None:
    optimizer, steps = torch.optim.Adam(model.parameters()), 500
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(steps):
        images, discs = draw(32)
        cells = model.head(model.body((images.permute(0, 3, 1, 2) - 128.0) / 64))
        wanted = discs / STRIDE
        batch, column, row = torch.arange(32)[:, None], wanted[..., 0].long(), wanted[..., 1].long()
        wanted[..., :2] %= 1
        has_disc = torch.zeros(32, CELLS, CELLS).index_put((batch, row, column), torch.ones(()))
        loss = 10 * functional.binary_cross_entropy_with_logits(cells[:, 0], has_disc * 0.99 + 0.002)
        loss += functional.l1_loss(cells[batch, 1:, row, column], wanted)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()


def main() -> None:
    torch.manual_seed(0)
    model, folder = Detector(), Path(__file__).parent
    train(model)
    images, discs = draw(32)
    np.savez_compressed(folder / "discs.npz", image=images.numpy(), discs=discs.numpy())
    example = (torch.zeros(1, 3, SIZE, SIZE),)
    torch.onnx.export(
        model.eval(), example, folder / "discs.onnx", input_names=["image"], output_names=["found"], dynamo=False
    )


if __name__ == "__main__":
    main()
