"""The headers with NXP's own TFLite Micro, on an emulated Cortex-M33. It needs QEMU and Arm's GCC."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

from tests.formats.runtimes import compile_whole, micro
from tests.support.compiled import NFORGE
from tests.support.protos import ROOT

FIRMWARE = Path(os.environ["NFORGE_SHARED"]) / "firmware"
MAIN = """
#include <cstdarg>
#include <cstdio>
extern "C" void DebugLog(const char*, va_list) {}
extern "C" int DebugVsnprintf(char*, size_t, const char*, va_list) { return 0; }
static const float input[] = {%s};
int main() {
  float output[%d];
  if (infer_once(input, output) != kTfLiteOk) return 1;
  for (const float score : output) std::printf("score %%d\\n", static_cast<int>(1000 * score));
}
"""


def test_the_outside_judge():
    command = [sys.executable, FIRMWARE / "judge.py", f"'{NFORGE}' compile --local"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    print(f"\n{run.stdout}", end="")
    assert run.returncode == 0, run.stderr[-2000:]


def test_the_manuals_code_runs_on_the_int8_kernels(tmp_path):
    samples = ROOT / "examples/dial_tones.npz"
    flags = ["--target=mcxn94x", "--emit=c-header", f"--calibration={samples}"]
    ours, _ = compile_whole(samples.with_suffix(".onnx").read_bytes(), tmp_path, *flags)
    x = next(iter(np.load(samples).values()))[:1].astype(np.float32)
    expected = micro(ours, [[x]])[0][0].ravel()
    code = re.search(r"```cpp\n(#include <cstring.*?)```", (ROOT / "docs/firmware.md").read_text(), re.DOTALL)[1]
    (tmp_path / "main.cc").write_text(code + MAIN % (", ".join(f"{v:.9e}f" for v in x.ravel()), len(expected)))
    with tarfile.open(FIRMWARE / "nxp-tflm.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    build = "build main.elf -std=c++17 -fno-rtti -fno-threadsafe-statics -DTF_LITE_STATIC_MEMORY -DNDEBUG -I. -Iout"
    build += " -Ithird_party/flatbuffers/include -Ithird_party/gemmlowp main.cc lib/cm33/armgcc/libtflm.a"
    flash = []
    for more in ([], ["-DCMSIS_NN"]):
        subprocess.run([FIRMWARE / "m33", *build.split(), *more], cwd=tmp_path, check=True)
        run = subprocess.run(
            [FIRMWARE / "m33", "run", "main.elf"], cwd=tmp_path, capture_output=True, text=True, check=True
        )
        scores = np.array(re.findall(r"score (-?\d+)", run.stdout), float) / 1000
        np.testing.assert_allclose(scores, expected, atol=0.01 * np.abs(expected).max())
        flash.append(int(re.search(r"flash=(\d+)", run.stdout)[1]))
    print(f"\nthe int8-only kernels save {flash[0] - flash[1]} bytes of flash")
    assert flash[1] < flash[0]
