"""Chooses the few samples that stand for all, whatever their order."""

import dataclasses
import itertools
from collections.abc import Iterator

import torch
from torch.utils import _pytree as pytree

from ..samples import Sample

# The choice is among the samples that fit into this. The others only pass through.
_MAX_HELD_BYTES = 1 << 30


def _loudness(sample: Sample) -> float:
    reals = (x for x in sample.inputs if isinstance(x, torch.Tensor) and x.is_floating_point())
    return sum(float(x.nan_to_num(neginf=0).double().square().sum()) for x in reals)


def choose_samples(samples: Iterator[Sample], count: int) -> tuple[list[Sample], Iterator[Sample]]:
    """Up to `count` that range from the quietest to the loudest, as does their first quarter, and then the others."""
    held, size = [], 0
    for sample in samples:
        # The user's iterator may fill one tensor again and again.
        held.append(dataclasses.replace(sample, inputs=pytree.tree_map_only(torch.Tensor, torch.clone, sample.inputs)))
        size += sum(x.nbytes for x in sample.inputs if isinstance(x, torch.Tensor))
        if size > _MAX_HELD_BYTES and len(held) >= count:
            break
    if len(held) <= count:
        return held, samples
    held.sort(key=_loudness, reverse=True)
    ranks = [step * (len(held) - 1) // (count - 1) for first in range(4) for step in range(first, count, 4)]
    others = (sample for rank, sample in enumerate(held) if rank not in ranks)
    return [held[rank] for rank in ranks], itertools.chain(others, samples)
