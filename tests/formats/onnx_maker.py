"""Writes small ONNX models by hand, and quantizes float ones with ONNX Runtime."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

IMAGE = [1, 8, 6, 10]
STEP = 0.05


class Maker:
    def __init__(self, opset=21):
        self.random = np.random.default_rng(0)
        self.opset, self.nodes, self.inputs, self.constants = opset, [], [], []

    def input(self, shape, element=TensorProto.FLOAT, name="x"):
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value):
        """Python's floats are float32."""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, op_type, *inputs, outputs=1, domain=None, **attributes):
        """An input that is no name becomes a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = f"/{op_type}_{len(self.nodes)}"
        results = [f"{name}_output_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, name, domain=domain, **attributes))
        return results if outputs > 1 else results[0]

    def rounded(self, x, scale=STEP, zero_point=0):
        parameters = (scale, np.int8(zero_point))
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *parameters), *parameters)

    def noise(self, *shape):
        return self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))

    def weights(self, *shape, axis=0):
        scales = self.random.uniform(0.5, 1, shape[axis]) / 64 / np.sqrt(np.prod(shape) / shape[axis])
        return self.op("DequantizeLinear", self.random.integers(-127, 128, shape, np.int8), scales, axis=axis)

    def returns(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def small_model(shape=IMAGE, opset=21):
    m = Maker(opset)
    return m.returns(m.rounded(m.op("Conv", m.rounded(m.input(shape)), m.weights(4, 8, 3, 3))))


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, names, rows):
        self._rows = iter([dict(zip(names, row, strict=True)) for row in rows])

    def get_next(self):
        return next(self._rows, None)


def quantize(path, rows, **settings):
    """Returns the bytes of the float model at `path`, calibrated on `rows`."""
    names = [port.name for port in onnx.load(path).graph.input]
    quantized = path.with_name("quantized.onnx")
    quantization.quantize_static(path, quantized, _Samples(names, rows), **settings)
    return onnx.load(quantized).SerializeToString()
