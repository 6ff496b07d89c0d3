"""Reads and runs a LiteRT model with LiteRT itself."""

from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}

# What NXP's converter is known to take, by what each operator asks of its quantization.
KEEPS_QUANTIZATION = frozenset(
    {
        "AVERAGE_POOL_2D",
        "CONCATENATION",
        "MAXIMUM",
        "MAX_POOL_2D",
        "MEAN",
        "MINIMUM",
        "MIRROR_PAD",
        "PAD",
        "PADV2",
        "REDUCE_MAX",
        "REDUCE_MIN",
        "RESHAPE",
        "RESIZE_BILINEAR",
        "RESIZE_NEAREST_NEIGHBOR",
        "SLICE",
        "SUM",
        "TRANSPOSE",
    }
)
RESCALES = frozenset(
    {
        "ABS",
        "ADD",
        "BATCH_MATMUL",
        "CONV_2D",
        "DEPTHWISE_CONV_2D",
        "EXP",
        "FULLY_CONNECTED",
        "HARD_SWISH",
        "LEAKY_RELU",
        "LOG",
        "LOGISTIC",
        "MUL",
        "PRELU",
        "RELU",
        "RELU6",
        "RELU_0_TO_1",
        "RELU_N1_TO_1",
        "RSQRT",
        "SOFTMAX",
        "SUB",
        "TANH",
        "TRANSPOSE_CONV",
    }
)


@dataclass
class Operator:
    name: str
    inputs: list
    output: schema.TensorT
    options: object


def _parameters(tensor):
    return list(tensor.quantization.scale), list(tensor.quantization.zeroPoint)


class Model:
    def __init__(self, data):
        self.data = data
        self.model = schema.ModelT.InitFromPackedBuf(data, 0)
        (self.graph,) = self.model.subgraphs
        tensors, codes = self.graph.tensors, self.model.operatorCodes
        self.operators = [
            Operator(
                _NAMES[max(codes[op.opcodeIndex].builtinCode, codes[op.opcodeIndex].deprecatedBuiltinCode)],
                [tensors[i] for i in op.inputs],
                tensors[op.outputs[0]],
                op.builtinOptions,
            )
            for op in self.graph.operators
        ]
        self.names = [op.name for op in self.operators]

    def check_acceptable(self):
        ports = [self.graph.tensors[i].name for i in [*self.graph.inputs, *self.graph.outputs]]
        assert len(set(ports)) == len(ports), f"ports share names: {ports}"
        for op in self.operators:
            assert op.name in KEEPS_QUANTIZATION | RESCALES, op.name
            assert op.output.type == schema.TensorType.INT8
            assert op.name == "RESHAPE" or len(op.output.shape) <= 6, f"{op.name} has rank {len(op.output.shape)}"
            for tensor in op.inputs if op.name in KEEPS_QUANTIZATION else []:
                assert tensor.type != schema.TensorType.INT8 or _parameters(tensor) == _parameters(op.output), (
                    f"{op.name} rescales"
                )

    def transposed_elements(self):
        total = 0
        for op in self.operators:
            if op.name == "TRANSPOSE":
                order = self.model.buffers[op.inputs[1].buffer].data.view(np.int32)
                moved = [axis for axis in order if op.inputs[0].shape[axis] > 1]
                total += int(np.prod(op.output.shape)) * (moved != sorted(moved))
        return total

    def run(self, inputs, kernels=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        interpreter = Interpreter(model_content=self.data, experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        for index, value in zip(self.graph.inputs, inputs, strict=True):
            interpreter.set_tensor(index, np.ascontiguousarray(value))
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self.graph.outputs]

    def run_ports(self, partition, inputs, **options):
        """Takes and returns the graph's tensors, by converting as the manifest's ports say."""

        def into_model(port, value):
            value = (value.astype(int) - 128 * (port["data_type"] == "uint8")).astype(np.int8)
            return np.moveaxis(value, 1, -1) if port["channels_last"] else np.atleast_1d(value)

        def out_of_model(port, value):
            value = np.moveaxis(value, -1, 1) if port["channels_last"] else value
            assert list(value.shape) == (port["shape"] or [1]), f"{port['node']} has shape {value.shape}"
            return (
                (value.astype(int) + 128 * (port["data_type"] == "uint8"))
                .astype(port["data_type"])
                .reshape(port["shape"])
            )

        results = self.run([into_model(*pair) for pair in zip(partition["inputs"], inputs, strict=True)], **options)
        return [out_of_model(*pair) for pair in zip(partition["outputs"], results, strict=True)]
