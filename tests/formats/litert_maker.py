"""Writes small .tflite files by hand, as TensorFlow's converter would."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
QUANT = (0.05, 3)


class Maker:
    def __init__(self):
        self.random = np.random.default_rng(0)
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.begin_subgraph()

    def begin_subgraph(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.model.subgraphs.append(self.graph)

    def buffer(self, data):
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(data, np.uint8)
        return len(self.model.buffers) - 1

    def tensor(self, shape, dtype="int8", quant=QUANT, name=None, axis=0):
        tensor = schema.TensorT()
        tensor.shape, tensor.type = list(shape), getattr(schema.TensorType, dtype.upper())
        tensor.name = (name or f"t{len(self.graph.tensors)}").encode()
        if quant and dtype not in ("float32", "bool", "resource"):
            tensor.quantization = q = schema.QuantizationParametersT()
            q.scale = np.atleast_1d(quant[0]).astype(np.float32)
            q.zeroPoint, q.quantizedDimension = np.broadcast_to(quant[1], q.scale.shape).astype(np.int64), axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *arguments, **keywords):
        self.graph.inputs.append(self.tensor(*arguments, **keywords))
        return self.graph.inputs[-1]

    def constant(self, values, quant=None, axis=0):
        values = values if isinstance(values, np.ndarray) else np.array(values, np.int32)
        index = self.tensor(values.shape, values.dtype.name, quant, axis=axis)
        self.graph.tensors[index].buffer = self.buffer(values.tobytes())
        return index

    def noise(self, shape, quant=QUANT, axis=0):
        return self.constant(self.random.integers(-127, 128, shape, np.int8), quant, axis)

    def filter(self, x, shape, axis=0, per_channel=True):
        """Weights and a bias, small enough for a result of QUANT."""
        depth = np.prod(shape) / shape[axis]
        scales = (self.random.uniform(0.5, 1, shape[axis] if per_channel else 1) / 100 / depth**0.5).astype(np.float32)
        product = scales * self.graph.tensors[x].quantization.scale[0]
        bias = self.random.integers(-3000, 3000, shape[axis], np.int32)
        return self.noise(shape, (scales, 0), axis), self.constant(bias, (product, 0))

    def add(self, kind, inputs, outputs, options=None, **fields):
        code, op = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = kind.encode() if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
        op.opcodeIndex, op.inputs, op.outputs = len(self.model.operatorCodes), list(inputs), list(outputs)
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            op.builtinOptions = getattr(schema, f"{options}OptionsT")()
            for field, value in fields.items():
                assert hasattr(op.builtinOptions, field), field
                setattr(op.builtinOptions, field, value)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(op)
        return op

    def op(self, kind, inputs, shape, options=None, dtype="int8", quant=QUANT, name=None, **fields):
        result = self.tensor(shape, dtype, quant, name)
        self.add(kind, inputs, [result], options, **fields)
        return result

    def shape(self, x):
        return list(self.graph.tensors[x].shape)

    def conv(self, x, channels=8, **keywords):
        """A 1 x 1 convolution, which gives a partition something to do."""
        *positions, depth = self.shape(x)
        inputs = [x, *self.filter(x, [channels, 1, 1, depth])]
        return self.op("CONV_2D", inputs, [*positions, channels], "Conv2D", strideH=1, strideW=1, **keywords)

    def returns(self, *outputs):
        self.model.subgraphs[0].outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
