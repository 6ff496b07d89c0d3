"""python -m tests.benchmarks.models NAME FILE: quantizes a model with random weights, and saves it."""

import sys

import torch
import torchvision
from executorch.examples.models import mlperf_tiny
from executorch.examples.nxp.experimental.cifar_net.cifar_net import CifarNetModel
from torch import nn

import neutron_forge as nf


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Conv2d(8, 8, 3, padding=1) for _ in range(2))

    def forward(self, x):
        return x + self.second(self.first(x).relu())


IMAGE = (1, 3, 224, 224)
MODELS = {
    "cifarnet": (CifarNetModel, (1, 3, 32, 32)),
    "tiny_anomaly": (mlperf_tiny.DeepAutoEncoder, (1, 640)),
    "tiny_kws": (mlperf_tiny.DSCNNKWS, (1, 1, 49, 10)),
    "tiny_resnet8": (mlperf_tiny.ResNet8, (1, 3, 32, 32)),
    "tiny_vww": (mlperf_tiny.MobileNetV1025, (1, 3, 96, 96)),
    "mobilenet_v2": (torchvision.models.mobilenet_v2, IMAGE),
    "efficientnet_b0": (torchvision.models.efficientnet_b0, IMAGE),
    "mobilenet_v3_small": (torchvision.models.mobilenet_v3_small, IMAGE),
    "resnet18": (torchvision.models.resnet18, IMAGE),
    "deep_40": (lambda: nn.Sequential(*(Residual() for _ in range(40))), (1, 8, 16, 16)),
    "deep_400": (lambda: nn.Sequential(*(Residual() for _ in range(400))), (1, 8, 16, 16)),
}


def save(name, file):
    torch.manual_seed(0)
    make, shape = MODELS[name]
    model = make()
    # Or an untrained network's signal would die out, and its ranges with it.
    torch.optim.swa_utils.update_bn([torch.randn(2, *shape[1:])], model)
    torch.export.save(nf.quantize(model, torch.randn(shape)), file)


if __name__ == "__main__":
    save(*sys.argv[1:])
