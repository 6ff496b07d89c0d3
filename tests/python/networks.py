"""Whole networks, untrained, with the shape of each one's input."""

import timm
import torch
import torchvision
from torch import nn


def convolution(inputs, outputs, size=3, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2), nn.BatchNorm2d(outputs), nn.SiLU())


class Detector(nn.Module):
    """A small backbone under a head in YOLOv8's style: a softmax over 16 bins for each side of 2,100 boxes."""

    def __init__(self, classes=80, bins=16):
        super().__init__()
        self.classes, self.bins = classes, bins
        self.stem = nn.Sequential(convolution(3, 16, stride=2), convolution(16, 32, stride=2))
        self.stages = nn.ModuleList(convolution(32, 32, stride=2) for _ in range(3))
        self.boxes, self.scores = (
            nn.ModuleList(nn.Sequential(convolution(32, 32), nn.Conv2d(32, outputs, 1)) for _ in range(3))
            for outputs in (4 * bins, classes)
        )
        self.expectation = nn.Conv2d(bins, 1, 1, bias=False).requires_grad_(False)
        self.expectation.weight[:] = torch.arange(bins).view(1, bins, 1, 1)

    def forward(self, x):
        size, x = x.shape[-1], self.stem(x)
        levels, anchors, strides = [], [], []
        for stage, boxes, scores in zip(self.stages, self.boxes, self.scores, strict=True):
            x = stage(x)
            levels.append(torch.cat([boxes(x), scores(x)], 1).flatten(2))
            centres = torch.arange(x.shape[-1]) + 0.5
            anchors.append(torch.stack(torch.meshgrid(centres, centres, indexing="xy")).flatten(1))
            strides.append(torch.full([x.shape[-1] ** 2], size / x.shape[-1]))
        sides, scores = torch.cat(levels, 2).split([4 * self.bins, self.classes], 1)
        sides = self.expectation(sides.unflatten(1, (4, self.bins)).transpose(1, 2).softmax(1)).flatten(1, 2)
        before, after = sides.chunk(2, 1)
        first, last = torch.cat(anchors, 1) - before, torch.cat(anchors, 1) + after
        return torch.cat([(first + last) / 2, last - first], 1) * torch.cat(strides), scores.sigmoid()


class UNet(nn.Module):
    def __init__(self, widths=(8, 16, 32, 64)):
        super().__init__()

        def block(inputs, outputs):
            layers = [nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 3, padding=1)]
            return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU())

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skipped = []
        for block in self.down[:-1]:
            skipped.append(block(x))
            x = nn.functional.max_pool2d(skipped[-1], 2)
        x = self.down[-1](x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skipped.pop(), up(x)], 1))
        return self.head(x)


def network(name):
    torch.manual_seed(0)
    if name == "detector":
        model, size = Detector(), 320
    elif name == "unet":
        model, size = UNet(), 128
    elif name in ("mobilenet_v2", "mnasnet1_0", "resnet18"):
        model, size = torchvision.models.get_model(name), 224
    elif name.startswith(("deeplab", "lraspp", "fcn")):
        model, size = torchvision.models.get_model(name, weights_backbone=None, num_classes=5), 129
    else:
        model = timm.create_model(name)
        size = model.default_cfg["input_size"][-1]
        # Some start with a head of zeros.
        nn.init.normal_(model.get_classifier().weight, std=0.02)
    images = [torch.randn(1, 3, size, size) for _ in range(3)]
    # Untrained, its signal would die out.
    torch.optim.swa_utils.update_bn([torch.cat(images)], model)
    return model.eval(), images
