import torch
from torch import nn


class Lambda(nn.Module):
    """`function` gets this module, which has the layers as attributes, and the inputs."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def with_statistics(model):
    """A new batch norm changes nothing, so folding it wrongly would not show."""
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return model.eval()


def relative_error(actual, expected):
    return float((actual - expected).pow(2).mean().sqrt() / expected.std())


def samples(*shapes, count=4):
    return [tuple(torch.randn(shape) for shape in shapes) for _ in range(count)]
