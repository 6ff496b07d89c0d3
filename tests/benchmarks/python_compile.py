"""Times neutron_forge.compile() beside ExecuTorch's to_edge_transform_and_lower, on one quantized MobileNetV2.

PATH=bazel-bin/server:$PATH PYTHONPATH=client/python python -m tests.benchmarks.python_compile

NXP's partitioner runs beside a module that only describes the target, and neither side runs the converter.
"""

import statistics
import time

import torch
import torchvision

import neutron_forge as nf
from tests.benchmarks.peer import Lowering


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main():
    torch.manual_seed(0)
    model, image = torchvision.models.mobilenet_v2(), torch.randn(1, 3, 224, 224)
    program = nf.quantize(model, image)
    first = seconds(lambda: nf.compile(program, cache="skip"))
    ours = statistics.median(seconds(lambda: nf.compile(program, cache="skip")) for _ in range(11))

    lowering = Lowering()
    theirs = seconds(lambda: lowering.run(program))
    print(f"to_edge_transform_and_lower: {theirs:.1f} s, {lowering.partitions} partitions")
    print(f"compile(): {1000 * ours:.0f} ms, {theirs / ours:.0f} times faster")
    print(f"with the daemon's start and the upload: {1000 * first:.0f} ms, {theirs / first:.0f} times faster")


if __name__ == "__main__":
    main()
