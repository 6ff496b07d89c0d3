"""Finds tensors that share memory."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch._subclasses.fake_tensor import FakeTensor


def find_overlaps(tensors: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """For each tensor that has an element in common with another, the name of such a one."""
    by_storage = defaultdict(list)
    for name, tensor in tensors.items():
        if isinstance(tensor, torch.Tensor) and not isinstance(tensor, FakeTensor) and tensor.numel():
            by_storage[tensor.untyped_storage().data_ptr()].append(name)
    overlaps: dict[str, str] = {}
    for names in by_storage.values():
        if len(names) < 2:
            continue
        # For each element of the storage, the last tensor that has it.
        size = tensors[names[0]].untyped_storage().nbytes() // min(tensors[name].itemsize for name in names)
        owners = torch.full([size], -1, dtype=torch.int32)
        for index, name in enumerate(names):
            tensor = tensors[name]
            own = owners.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            for other in torch.unique(own[own >= 0]).tolist():
                overlaps |= {name: names[other], names[other]: name}
            own.fill_(index)
    return overlaps
