"""Times the Python package on one MobileNetV2, beside torch.export and ExecuTorch's to_edge_transform_and_lower.

NXP's partitioner runs beside a module that only describes the target, and neither side runs the converter.
"""

import statistics
import time

import torch
import torchvision

import neutron_forge as nf


def seconds(function, runs=1):
    def once():
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(runs))


def python(_folder):
    # It installs its stand-in for the SDK on import.
    from tests.benchmarks.peer import Lowering

    yield "Call", "Time", "Beside", "Its time"
    torch.manual_seed(0)
    model, images = torchvision.models.mobilenet_v2(), list(torch.randn(9, 1, 3, 224, 224))
    torch.optim.swa_utils.update_bn([torch.cat(images)], model)
    program = nf.quantize(model.eval(), images[:1])
    export = seconds(lambda: torch.export.export(model, (images[0],)), 3)
    quantize = seconds(lambda: nf.quantize(model, images[:1]), 3)
    yield "`quantize()`, on one sample", f"{quantize:.1f} s", "`torch.export.export`", f"{export:.1f} s"

    first = seconds(lambda: nf.compile(program, cache="skip"))
    later = seconds(lambda: nf.compile(program, cache="skip"), 11)
    theirs = seconds(lambda: Lowering().run(program))
    yield "`compile()`", f"{1000 * later:.0f} ms", "`to_edge_transform_and_lower`", f"{theirs:.1f} s"
    yield "The first `compile()`, which starts a daemon", f"{1000 * first:.0f} ms", "", ""

    result = nf.compile(program)
    one, nine = (seconds(lambda count=count: nf.verify(program, images[:count], result), 3) for count in (1, 9))
    yield "`verify()`, on one sample", f"{one:.2f} s", "", ""
    yield "`verify()`, for each further sample", f"{(nine - one) / 8:.2f} s", "", ""
