"""What a firmware is built with: the buffers' sizes, the payloads' section, and the kernel registry."""

import re
import struct
import subprocess
import sys
from pathlib import Path

import executorch
import numpy as np
import pytest
import torchgen
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.schema import DelegateCall
from executorch.runtime import Runtime

from tests.converter.stand_in import StandIn
from tests.support.builder import CHANNELS_LAST
from tests.support.compiled import manifest_of, run_on

EXECUTORCH = Path(next(iter(executorch.__path__)))


def defines(folder):
    return {name: int(size) for name, size in re.findall(r"#define (\w+) (\d+)u", (folder / "model_pte.h").read_text())}


def allocations(pte, pointer_bytes, fetches):
    """For each delegate call, the (size, alignment) of what NeutronBackend.cpp's execute() asks for, in its order."""
    program = deserialize_pte_binary(pte).program
    (plan,) = program.execution_plan
    for call in (i.instr_args for i in plan.chains[0].instructions if isinstance(i.instr_args, DelegateCall)):
        payload = program.backend_delegate_data[plan.delegates[call.delegate_index].processed.index].data
        inputs, outputs, arguments = payload[:3]
        ports = inputs + outputs
        flags, positions, version = payload[3 : 3 + ports], payload[3 + ports : 3 + 2 * ports], payload[3 + 2 * ports]
        words = struct.unpack_from("<13I", payload, (4 + 2 * ports + 15) // 16 * 16)
        buffers = [words[9], *([words[10] & 0x7FFFFFFF, words[11]] if version else [0, 0])]
        buffers += [words[12 if version else 10]] * fetches
        for port, (flag, position) in enumerate(zip(flags, positions, strict=True)):
            tensor = plan.values[call.args[position + arguments * (port >= inputs)]].val
            if flag and tensor.sizes[1] > 1 and tuple(tensor.dim_order) != CHANNELS_LAST:
                buffers.append(int(np.prod(tensor.sizes)))
        tables = [(count * pointer_bytes, pointer_bytes) for count in (inputs, outputs + 3)]
        yield tables + [(size, 16) for size in buffers]


def end_of(requests):
    end = 0
    for size, alignment in requests:
        end = -(-end // alignment) * alignment + size
    return end


@pytest.mark.parametrize("fetches", [False, True])
@pytest.mark.parametrize("layout", ["model", "runtime"])
@pytest.mark.parametrize("version", [0, 1])
def test_the_temporary_pool_holds_what_the_runtime_allocates(b, converter, tmp_path, version, layout, fetches):
    first = b.quantized(b.conv(b.input([1, 3, 9, 9]), 5))
    second = b.input([1, 5, 7, 7], dim_order=CHANNELS_LAST)
    b.returns(b.quantized(b.conv(b.op("add.Tensor", self=b.quantized(b.on_cpu(first)), other=second), 7)))
    words = {9: 1001, 12 if version else 10: 333 * fetches} | ({10: 0x80000000 + 170, 11: 51} if version else {})
    converter.plan(payload_version=version, words=words)
    flags = [converter.flag, "--emit=pte,c-header", f"--layout-conversion={layout}"]
    run_on(b.proto(), tmp_path, *flags, *["--fetch-constants-to-sram"] * fetches).check_returncode()
    pte, pool = (tmp_path / "out/model.pte").read_bytes(), defines(tmp_path / "out")["MODEL_TEMPORARY_POOL_SIZE"]
    assert manifest_of(tmp_path)["memory"]["temporary_pool"] == {"bytes": pool, "exact": True}
    board, simulator = (max(map(end_of, allocations(pte, size, fetches))) for size in (4, 8))
    assert 1001 < board <= simulator <= pool < simulator + 16


def test_the_planned_buffer_is_what_executorch_asks_for(graph, tmp_path):
    run_on(graph, tmp_path, "--target=cpu", "--emit=pte,c-header").check_returncode()
    (plan,) = deserialize_pte_binary((tmp_path / "out/model.pte").read_bytes()).program.execution_plan
    # The runtime skips the first entry.
    assert plan.non_const_buffer_sizes[1:] == [defines(tmp_path / "out")["MODEL_PLANNED_BUFFER_SIZE"]]


BOARD = ["--target=arm-none-eabi", "-mcpu=cortex-m33"]


@pytest.mark.parametrize(
    ("flags", "build", "section"),
    [
        ([], BOARD, ".modeldata"),
        ([], [*BOARD, "-D__MCUXPRESSO"], ".data.$modeldata"),
        ([], [*BOARD, '-DMODEL_PTE_ATTRIBUTES=__attribute__((section(".mine")))'], ".mine"),
        ([], [], ".rodata"),
        (["--fetch-constants-to-sram"], BOARD, ".rodata"),
    ],
)
def test_the_payloads_lie_where_the_npu_reads_them(converter, graph, tmp_path, flags, build, section):
    run_on(graph, tmp_path, converter.flag, "--emit=c-header", *flags).check_returncode()
    source = '#include "model_pte.h"\nconst void* program(void) { return model_pte; }'
    command = ["clang-22", *build, "-ffreestanding", "-Wall", "-Werror", "-Iout", "-S", "-xc", "-", "-o-"]
    assembly = subprocess.run(command, input=source, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert re.findall(r'\.section\s+"?([^",\s]+)', assembly.partition("\nmodel_pte:")[0])[-1] == section


def registered_kernels(folder, library, selection):
    """What ExecuTorch's generators, called as its CMake files call them, register for a library."""
    # The wheel has the generators without the C++ around what they write.
    (folder / "templates").mkdir(parents=True)
    for name in ("RegisterCodegenUnboxedKernels", "RegisterDispatchKeyCustomOps", "RegisterSchema"):
        (folder / f"templates/{name}.cpp").write_text("${unboxed_kernels}" if "Unboxed" in name else "")
    native = Path(torchgen.__file__).parent / "packaged/ATen/native"
    selected = folder / "selected.yaml"
    for arguments in (
        ["executorch.codegen.tools.gen_oplist", f"--output_path={selected}", selection],
        [
            "executorch.codegen.gen",
            f"--source-path={folder}",
            "--generate=sources",
            f"--install-dir={folder}",
            f"--tags-path={native}/tags.yaml",
            f"--aten-yaml-path={native}/native_functions.yaml",
            f"--op-selection-yaml-path={selected}",
            library,
        ],
    ):
        subprocess.run([sys.executable, "-m", *arguments], check=True)
    return re.findall(r'Kernel\(\s*"([^"]+)"', (folder / "RegisterCodegenUnboxedKernelsEverything.cpp").read_text())


def test_the_build_settings_register_every_kernel(graph, tmp_path):
    run_on(graph, tmp_path, "--emit=preview-pte").check_returncode()
    settings = dict(re.findall(r'set\((\w+) "?([^" ]+)', (tmp_path / "out/model_executorch.cmake").read_text()))
    assert settings["EXECUTORCH_BUILD_KERNELS_QUANTIZED"] == "ON"
    portable, quantized = (
        EXECUTORCH / "kernels/portable/functions.yaml",
        EXECUTORCH / "kernels/quantized/quantized.yaml",
    )
    kernels = registered_kernels(
        tmp_path / "portable",
        f"--functions-yaml-path={portable}",
        f"--root_ops={settings['EXECUTORCH_SELECT_OPS_LIST']}",
    ) + registered_kernels(
        tmp_path / "quantized", f"--custom-ops-yaml-path={quantized}", f"--ops_schema_yaml_path={quantized}"
    )
    assert set(kernels) >= set(manifest_of(tmp_path)["program"]["kernels"])
    # The primitive kernels are in every build, and have no out tensor.
    primitives = [
        name
        for name in Runtime.get().operator_registry.operator_names
        if name.startswith("executorch_prim::") or re.match(r"aten::(sym_|_local_scalar)", name)
    ]
    assert len(primitives) > 20
    assert len(kernels) + len(primitives) <= int(settings["MAX_KERNEL_NUM"])


def test_several_kernel_selections_come_with_the_command_that_merges_them(graph, tmp_path):
    converter = StandIn(tmp_path / "sdk", None, "neutron_converter")
    run = run_on(graph, tmp_path, converter.flag, "--kernel-selection")
    manifest = manifest_of(tmp_path)
    files = " ".join(partition["kernel_selection"] for partition in manifest["partitions"])
    assert len(manifest["partitions"]) == 2
    assert f"merge_kernel_selection_code -input-files {files} -output-file" in manifest["merge_kernel_selection"]
    assert manifest["merge_kernel_selection"] in run.stdout
