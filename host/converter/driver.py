"""Calls NXP's SDK in the operator's own Python, which may be as old as 3.9. The programs embed this file.

driver.py probe                      writes probe.txt, with one "KEY VALUE" on each line
driver.py convert TARGET FEATURE...  turns input.tflite into output.tflite
"""

from __future__ import annotations

import importlib
import importlib.metadata
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

PACKAGE = "eiq_neutron_sdk"
# Each module with its function, the newer name first.
ENTRY_POINTS = {"neutron_compiler": "compileModel", "neutron_converter": "convertModel"}
# A feature is offered only if the SDK's options have its field.
FIELDS = {
    "fetch_constants_to_sram": "fetchConstantsToSRAM",
    "use_sequencer": "useSequencer",
    "profiling": "useProfiling",
    "kernel_selection": "dumpKernelSelectionCode",
    "deterministic": "forceDeterminism",
    # SDKs 3.1.0 and 3.1.1 have the flow that the compiler's rules describe, and default to an older one.
    "new_flow": "useNewFlowNeutronC",
}


def load(name: str) -> ModuleType | None:
    package = importlib.import_module(PACKAGE)
    try:
        return getattr(package, name, None) or importlib.import_module(f"{PACKAGE}.{name}")
    except ModuleNotFoundError as error:
        if error.name != f"{PACKAGE}.{name}":
            raise
        return None


def load_converter() -> tuple[ModuleType, Any]:
    for name, function in ENTRY_POINTS.items():
        module = load(name)
        if module is not None and hasattr(module, function):
            return module, getattr(module, function)
    raise SystemExit(f"error: {PACKAGE} has none of {', '.join(ENTRY_POINTS)}")


def probe() -> None:
    module, _ = load_converter()
    package = sys.modules[PACKAGE]
    lines = [f"version {owner.__version__}" for owner in (module, package) if hasattr(owner, "__version__")]
    lines += [f"version {found.version}" for found in importlib.metadata.distributions(name=PACKAGE)]
    options = module.CompilationContext().compilationOpts
    lines += [f"feature {feature}" for feature, field in FIELDS.items() if hasattr(options, field)]
    list_targets = getattr(load("neutron_library_utils"), "getNeutronTargets", list)
    lines += [f"target {target.name}" for target in list_targets()]
    lines += [f"path {folder}" for folder in [sys.base_prefix, *sys.path]]
    Path("probe.txt").write_text("\n".join(lines), encoding="utf-8", errors="surrogateescape")


def convert(target: str, features: list[str]) -> None:
    module, function = load_converter()
    context = module.CompilationContext()
    context.targetOpts = module.getNeutronTarget(target)
    options = context.compilationOpts
    if "partition" in features:
        # As ExecuTorch sets them, so that nothing is handed back to the CPU.
        options.minNumOpsPerGraph = 1
        options.excludeGraphPasses = "HoistSliceAboveTranspose,MergeTranspose"
    for feature in FIELDS.keys() & set(features):
        setattr(options, FIELDS[feature], True)
    if "profiling" in features:
        # These dumps tell which layer each kernel on the board belongs to.
        options.dumpAfterImport = options.dumpAfterGenerate = "console"
        options.verbose = True
        if hasattr(options, "dumpMicrocode"):
            options.dumpMicrocode = True
    Path("output.tflite").write_bytes(bytes(function(list(Path("input.tflite").read_bytes()), context)))


if __name__ == "__main__":
    if sys.argv[1] == "probe":
        probe()
    else:
        convert(sys.argv[2], sys.argv[3:])
