"""The benchmark's parts for docs/memory.md."""

import re
import subprocess
import time

import torch

from tests.benchmarks.vela import vela
from tests.formats.runtimes import compile_whole, micro_arena
from tests.python.test_fitting import quantized
from tests.support.builder import CHANNELS_LAST, Builder

VELA_FLAGS = (
    "--optimise=Size",
    "--accelerator-config=ethos-u55-128",
    "--config=Arm/vela.ini",
    "--system-config=Ethos_U55_High_End_Embedded",
    "--memory-mode=Shared_Sram",
)
BUDGETS_IN_KIB = {"mobilenet_v2": 300, "mnasnet1_0": 300, "resnet18": 400, "unet": 256, "vit_tiny_patch16_224": 360}


def timed(model, folder, *flags):
    start = time.perf_counter()
    return *compile_whole(model, folder, "--quantized-io", "--no-cache", *flags), time.perf_counter() - start


def sram_of_vela(model, folder):
    (folder / "model.tflite").write_bytes(model)
    command = [vela(folder), "model.tflite", *VELA_FLAGS]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        return f"exit {run.returncode}"
    on_cpu = int(re.search(r"CPU operators = (\d+)", run.stdout)[1])
    size = float(re.search(r"Total SRAM used +([\d.]+) KiB", run.stdout)[1])
    return f"{size:,.0f}" + (f", with {on_cpu} operators on the CPU" if on_cpu else "")


def chain(blocks):
    b = Builder()
    x = b.input([1, 4, 32, 32], dim_order=CHANNELS_LAST)
    for _ in range(blocks):
        wide = b.quantized(b.conv(b.quantized(b.conv(x, 32, (1, 1))), 32, padding=1, groups=32))
        x = b.quantized(b.conv(wide, 4, (1, 1)))
    return b.returns(x).proto()


def memory(folder):
    yield "Model", "As it is", "Budget", "In strips", "Added MACs", "Added operators", "Compile", "Vela"
    for name, budget in BUDGETS_IN_KIB.items():
        file = folder / f"{name}-channels-last.pt2"
        if not file.exists():
            torch.export.save(quantized(name)[0], file)
        plain, _, _ = timed(file.read_bytes(), folder)
        tiled, manifest, seconds = timed(file.read_bytes(), folder, f"--max-sram={budget}KiB")
        plan = manifest["tiling"]["plan"]
        yield (
            *(name, f"{micro_arena(plain) / 1024:,.0f}", budget, f"{micro_arena(tiled) / 1024:.0f}"),
            *(f"{plan['added_macs']:,}", f"{plan['added_operators']:,}", f"{seconds:.1f} s"),
            sram_of_vela(plain, folder),
        )


def strips(folder):
    yield "Layers", "Compile under a budget"
    for blocks in (25, 50, 100, 200):
        yield 3 * blocks, f"{timed(chain(blocks), folder, '--max-sram=32KiB')[2]:.2f} s"
