"""Runs a .pte on ExecuTorch's runtime, which has no backend for its delegates.

The kernel calls between two delegates become a method whose one input and output is the whole planned buffer. So the
real kernels run at the addresses that they have on the board, and the caller does the delegates' work in that buffer.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import executorch.kernels.quantized  # noqa: F401  It registers its kernels.
import torch
from executorch.exir import schema
from executorch.exir._serialize._program import PTEFile, deserialize_pte_binary, serialize_pte_binary
from executorch.exir.tensor import get_scalar_type
from executorch.runtime import Runtime, Verification

# Gets a delegate's index and its arguments, and writes to those that are outputs.
Delegate = Callable[[int, list[torch.Tensor]], None]

_LISTS = (schema.IntList, schema.TensorList, schema.OptionalTensorList)


def _bytes(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _as_method(plan: Any, name: str, instructions: Sequence[Any]) -> Any:
    size = plan.non_const_buffer_sizes[1]
    buffer = schema.Tensor(
        scalar_type=schema.ScalarType.BYTE,
        storage_offset=0,
        sizes=[size],
        dim_order=[0],
        requires_grad=False,
        layout=0,
        data_buffer_idx=0,
        allocation_info=schema.AllocationDetails(memory_id=1, memory_offset_low=0, memory_offset_high=0),
        shape_dynamism=schema.TensorShapeDynamism.STATIC,
    )
    values = [schema.EValue(buffer)]
    # -1 stands for None in a list.
    numbers = {-1: -1}

    def renumber(index: int) -> int:
        if index not in numbers:
            value = plan.values[index].val
            if isinstance(value, _LISTS):
                value = type(value)([renumber(item) for item in value.items])
            elif isinstance(value, schema.Tensor) and value.allocation_info:
                # A state's first value is in the buffer already.
                value = dataclasses.replace(value, data_buffer_idx=0)
            numbers[index] = len(values)
            values.append(schema.EValue(value))
        return numbers[index]

    calls = [
        schema.Instruction(schema.KernelCall(call.op_index, [renumber(index) for index in call.args]))
        for call in instructions
    ]
    chain = schema.Chain(inputs=[0], outputs=[0], instructions=calls, stacktrace=None)
    return dataclasses.replace(plan, name=name, values=values, inputs=[0], outputs=[0], chains=[chain], delegates=[])


class PteRunner:
    def __init__(self, pte: bytes, delegate: Delegate) -> None:
        self._delegate = delegate
        self._file = deserialize_pte_binary(pte)
        (self._plan,) = self._file.program.execution_plan
        # Each is a delegate call, or the name of a method.
        self._steps: list[Any] = []
        methods: list[Any] = []
        calls = (instruction.instr_args for instruction in self._plan.chains[0].instructions)
        for is_kernel, group in itertools.groupby(calls, lambda call: isinstance(call, schema.KernelCall)):
            steps = list(group)
            if is_kernel:
                methods.append(_as_method(self._plan, f"part_{len(methods)}", steps))
            self._steps += [methods[-1].name] if is_kernel else steps
        self._methods = {}
        if methods:
            program = dataclasses.replace(self._file.program, execution_plan=methods, backend_delegate_data=[])
            # The runtime reads constants from these bytes, and does not keep them alive.
            self._bytes = bytes(serialize_pte_binary(PTEFile(program)))
            self._program = Runtime.get().load_program(self._bytes, verification=Verification.Minimal)
            self._methods = {method.name: self._program.load_method(method.name) for method in methods}
        self.reset()

    def reset(self) -> None:
        # Not zeros, so that reading what was never written shows.
        self._memory = torch.full([self._plan.non_const_buffer_sizes[1]], 0x55, dtype=torch.uint8)
        for value in self._plan.values:
            if isinstance(value.val, schema.Tensor) and value.val.allocation_info and value.val.data_buffer_idx:
                data, offset = self._file.mutable_data[value.val.data_buffer_idx].storage, self._offset(value.val)
                size = math.prod(value.val.sizes) * get_scalar_type(value.val.scalar_type).itemsize
                self._memory[offset : offset + size] = _bytes(data)[:size]

    @staticmethod
    def _offset(tensor: Any) -> int:
        return int(tensor.allocation_info.memory_offset)

    def _tensor(self, index: int) -> torch.Tensor:
        tensor = self._plan.values[index].val
        dtype = get_scalar_type(tensor.scalar_type)
        if tensor.allocation_info:
            data = self._memory[self._offset(tensor) :]
        else:
            data = _bytes(self._file.program.constant_buffer[tensor.data_buffer_idx].storage + bytes(16))
        stored = data[: math.prod(tensor.sizes) * dtype.itemsize].view(dtype)
        order = list(tensor.dim_order)
        return stored.view([tensor.sizes[axis] for axis in order]).permute(sorted(order, key=order.__getitem__))

    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        for index, value in zip(self._plan.inputs, inputs, strict=True):
            self._tensor(index).copy_(value)
        for step in self._steps:
            if isinstance(step, str):
                (self._memory,) = self._methods[step].execute([self._memory])
            else:
                self._delegate(step.delegate_index, [self._tensor(index) for index in step.args])
        return [self._tensor(index).clone() for index in self._plan.outputs]
