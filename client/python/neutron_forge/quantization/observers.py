"""Observers of weights that leave room for the bias."""

from typing import Any

import torch
from torchao.quantization import pt2e

# The other half of an int32 accumulator is for the products.
_MAX_BIAS_STEPS = 2**30
# For weights that are all zero.
_DEFAULT_SCALE = 2**-18
# Low enough to lose nothing, and high enough for the product of two scales to be a normal float32.
LEAST_SCALE = 2**-56


class LeavesRoomForBias:
    """Raises a channel's scale until its bias fits in int32. Beside such a bias its weights are negligible."""

    # The observer of the input, and the bias, of each layer that has these weights.
    biases: tuple[tuple[Any, torch.Tensor], ...] = ()

    def calculate_qparams(self) -> tuple[torch.Tensor, torch.Tensor]:
        scale, zero_point = super().calculate_qparams()  # type: ignore[misc]
        is_zero = scale <= LEAST_SCALE
        scale = torch.where(is_zero, _DEFAULT_SCALE if is_zero.all() else scale[~is_zero].min(), scale)
        for observer, bias in self.biases:
            least = bias.detach().abs().flatten() / observer.calculate_qparams()[0] / _MAX_BIAS_STEPS
            scale = torch.maximum(scale, least if least.shape == scale.shape else least.max())
        return scale, zero_point


# PT2E looks for "PerChannel" in an observer's name.
class PerChannelWeightObserver(LeavesRoomForBias, pt2e.PerChannelMinMaxObserver):  # type: ignore[misc]
    pass


class WeightObserver(LeavesRoomForBias, pt2e.MinMaxObserver):  # type: ignore[misc]
    pass


class MovingPerChannelWeightObserver(LeavesRoomForBias, pt2e.MovingAveragePerChannelMinMaxObserver):  # type: ignore[misc]
    pass


class MovingWeightObserver(LeavesRoomForBias, pt2e.MovingAverageMinMaxObserver):  # type: ignore[misc]
    pass


def range_finder(module: Any) -> Any:
    """A fake quantize has its observer inside it."""
    return getattr(module, "activation_post_process", module)
