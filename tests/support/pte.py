"""Runs a .pte: on ExecuTorch's runtime or, for a preview, step by step in its own planned memory."""

import functools
import json
from pathlib import Path

import executorch.exir.passes.dim_order_ops_registry
import executorch.kernels.quantized  # noqa: F401  Both register kernels.
import numpy as np
import torch
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.tensor import get_scalar_type
from executorch.runtime import Runtime, Verification

from .compiled import nforge
from .litert import Model


def compile_program(path, out, *flags):
    """Returns the .pte's bytes and the manifest."""
    run = nforge("compile", path, "--out", out, *flags)
    assert run.returncode == 0, run.stderr
    return Path(out, "model.pte").read_bytes(), json.loads(Path(out, "manifest.json").read_text())


def as_tensor(value, dim_order=()):
    order = list(dim_order) or list(range(np.ndim(value)))
    return torch.from_numpy(np.array(np.transpose(value, order), order="C")).permute(np.argsort(order).tolist())


def load(pte):
    """The method as a function, which keeps its state from call to call."""
    program = Runtime.get().load_program(pte, verification=Verification.InternalConsistency)
    method = program.load_method("forward")
    return lambda *inputs, _keep=(pte, program): method.execute(list(inputs))


class Preview:
    """ExecuTorch's reader parses the file. Kernels are PyTorch's own, and delegates run on LiteRT."""

    def __init__(self, pte, after_delegate=lambda index, outputs: None, method="forward"):
        self.after_delegate = after_delegate
        self.file = deserialize_pte_binary(pte)
        (self.plan,) = (plan for plan in self.file.program.execution_plan if plan.name == method)
        # Not zeros, so that reading what was never written shows.
        self.memory = torch.full([self.plan.non_const_buffer_sizes[1]], 0x55, dtype=torch.uint8)
        self.value = functools.cache(self._value)
        for index, value in enumerate(self.plan.values):
            if isinstance(value.val, schema.Tensor) and value.val.allocation_info and value.val.data_buffer_idx:
                self.value(index).copy_(
                    self._tensor(value.val, self.file.mutable_data[value.val.data_buffer_idx].storage)
                )

    def _tensor(self, tensor, data):
        dtype = get_scalar_type(tensor.scalar_type)
        size = int(np.prod(tensor.sizes)) * dtype.itemsize
        raw = data if isinstance(data, torch.Tensor) else torch.from_numpy(np.frombuffer(data, np.uint8).copy())
        return (
            raw[:size]
            .view(dtype)
            .view([tensor.sizes[axis] for axis in tensor.dim_order])
            .permute(np.argsort(tensor.dim_order).tolist())
        )

    def _value(self, index):
        match self.plan.values[index].val:
            case schema.Tensor(allocation_info=None) as tensor:
                return self._tensor(tensor, self.file.program.constant_buffer[tensor.data_buffer_idx].storage)
            case schema.Tensor(allocation_info=place) as tensor:
                assert (place.memory_id, place.memory_offset % 16) == (1, 0)
                return self._tensor(tensor, self.memory[place.memory_offset :])
            case schema.IntList(items=items) | schema.TensorList(items=items):
                return [self.value(item) for item in items]
            case other:
                return next(iter(vars(other).values()), None)

    def _call_kernel(self, operator, arguments):
        namespace, name = operator.name.split("::")
        packet = getattr(getattr(torch.ops, namespace), name)
        parameters = getattr(packet, operator.overload or "default")._schema.arguments
        given, outputs = {}, []
        for parameter, value in zip(parameters, arguments[:-1], strict=True):
            if parameter.is_out:
                outputs += value if isinstance(value, list) else [value]
            elif "dtype" in parameter.name and value is not None:
                given[parameter.name] = get_scalar_type(schema.ScalarType(value))
            else:
                given[parameter.name] = value
        if name in ("full", "arange", "_to_copy"):
            given["dtype"] = outputs[0].dtype
        positional = [given.pop(parameter.name) for parameter in parameters if not parameter.kwarg_only]
        # The Python form of this operator knows two dim orders only, and `output` already has the right one.
        results = positional[0] if name == "_to_dim_order_copy" else packet(*positional, **given)
        # A kernel may write anywhere in its outputs before it has read its inputs.
        inputs = [
            t
            for v in arguments[: len(parameters)]
            for t in (v if isinstance(v, list) else [v])
            if isinstance(t, torch.Tensor)
        ]
        assert all(a is b or not _overlap(a, b) for a in outputs for b in inputs), f"{name} overwrites an operand"
        for output, result in zip(
            outputs, results if isinstance(results, tuple | list) else [results], strict=bool(outputs)
        ):
            output.copy_(result)

    def _call_delegate(self, delegate, arguments):
        data = bytes(self.file.program.backend_delegate_data[delegate.processed.index].data)
        if delegate.id == "NeutronBackend":
            data, arguments, flags = _unpack_stand_in(data, arguments)
        else:
            assert delegate.id == "NeutronLiteRtPreview"
            (flags,) = (spec.value for spec in delegate.compile_specs if spec.key == "channels_last")
        model = Model(data)
        ports = [
            t.permute(0, 2, 3, 1) if flag else torch.atleast_1d(t) for t, flag in zip(arguments, flags, strict=True)
        ]
        assert all(flag or t.is_contiguous() for t, flag in zip(arguments, flags, strict=True))
        count = len(model.graph.inputs)
        assert not any(_overlap(a, b) for i, a in enumerate(ports[count:], count) for b in ports[:i])
        for port, result in zip(ports[count:], model.run([t.numpy() for t in ports[:count]]), strict=True):
            port.copy_(torch.from_numpy(result))
        return count

    def __call__(self, *inputs):
        for index, value in zip(self.plan.inputs, inputs, strict=True):
            self.value(index).copy_(value)
        for instruction in self.plan.chains[0].instructions:
            call = instruction.instr_args
            arguments = [self.value(index) for index in call.args]
            if isinstance(call, schema.KernelCall):
                self._call_kernel(self.plan.operators[call.op_index], arguments)
            else:
                count = self._call_delegate(self.plan.delegates[call.delegate_index], arguments)
                self.after_delegate(call.delegate_index, arguments[count:])
        return [self.value(index).clone() for index in self.plan.outputs]


def _overlap(a, b):
    return a.numel() and b.numel() and a.data_ptr() < b.data_ptr() + b.nbytes and b.data_ptr() < a.data_ptr() + a.nbytes


def _unpack_stand_in(payload, arguments):
    """Binds a payload's ports as ExecuTorch's runtime does, and returns them in the order of the model inside it."""
    inputs, outputs, input_arguments = payload[:3]
    count = inputs + outputs
    flags, positions = payload[3 : 3 + count], payload[3 + count : 3 + 2 * count]
    bound = [arguments[position + input_arguments * (port >= inputs)] for port, position in enumerate(positions)]

    def after(start, size):
        return start + size + -size % 16

    microcode_at = after(0, 4 + 2 * count)
    words = np.frombuffer(payload, "<u4", 8, microcode_at).tolist()
    model_at = after(microcode_at, words[6])
    input_order, output_order = json.loads(payload[after(model_at, words[7]) :].rstrip(b"\0"))
    ports = np.argsort(input_order + [inputs + position for position in output_order])
    return payload[model_at : model_at + words[7]], [bound[port] for port in ports], [flags[port] for port in ports]
