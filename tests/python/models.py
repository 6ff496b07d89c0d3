import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import neutron_forge as nf
from neutron_forge.programs.exporting import copy_model
from tests.support.pte import load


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


def run_in_sequence(call, inputs):
    """The first output of each call."""
    with torch.no_grad():
        return torch.stack([tree_leaves(call(*(x.clone() for x in sample)))[0].clone() for sample in inputs])


def deployed_error(model, program, inputs, part=...):
    """Against the float model: of the .pte for the CPU alone, and of the one whose partitions run on LiteRT."""
    expected = run_in_sequence(copy_model(model).eval(), inputs)[part]
    runs = load(nf.compile(program, target="cpu").pte), nf.compile(program).run
    return max(relative_error(run_in_sequence(run, inputs)[part], expected) for run in runs)


def samples(*shapes, count=4):
    return [tuple(torch.randn(shape) for shape in shapes) for _ in range(count)]


def assert_only_rounding_differs(verification):
    """An untrained network magnifies single steps so much that verify() does not let its outputs pass."""
    assert verification.first_divergence is None, verification
    assert all(verification.agrees(x) or x.relative <= 2 * x.noise for x in verification.outputs), verification
