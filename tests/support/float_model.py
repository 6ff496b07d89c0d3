"""A float ONNX model whose quantization takes as long as a test needs."""

import io

import numpy as np

from tests.formats.onnx_maker import Maker


def float_model(count, seed=0):
    """Its bytes, and those of `count` samples. Each sample takes about 15 ms of a core."""
    m = Maker()
    m.random = np.random.default_rng(seed)
    x = m.input([1, 3, 64, 64])
    for channels in (3, 48, 48, 48):
        x = m.op("Relu", m.op("Conv", x, m.noise(48, channels, 3, 3), pads=[1] * 4))
    samples = io.BytesIO()
    np.save(samples, m.random.standard_normal([count, 3, 64, 64], np.float32))
    return m.returns(x).SerializeToString(), samples.getvalue()
