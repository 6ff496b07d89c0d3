"""examples/firmware, built with each build system against the tarball."""

import os
import re
import shutil

import onnx
import pytest

from tests.converter.stand_in import StandIn
from tests.deploy.tools import attempt, output_of
from tests.formats.onnx_maker import small_model
from tests.support.daemon import Daemon
from tests.support.protos import ROOT
from tests.support.samples import heavy_network

WHOLE_MODEL_RULES = {
    "CMakeLists.txt": "nforge_add_model(whole MODEL model.onnx DATA weights.bin TARGET mcxn94x EMIT tflite c-header)\n",
    "BUILD.bazel": """
neutron_model(name = "whole", src = "model.onnx", data = ["weights.bin"],
              emit = ["tflite", "c-header"], target = "mcxn94x")
""",
}


@pytest.fixture
def project(tmp_path):
    """The example, and an ONNX model with external data for another chip."""
    folder = shutil.copytree(ROOT / "examples/firmware", tmp_path / "firmware")
    onnx.save(
        small_model(), folder / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    for name, rule in WHOLE_MODEL_RULES.items():
        (folder / name).write_text((folder / name).read_text() + rule)
    return folder


def check(project, build, program, results, daemon):
    """`build` returns the finished process, and compiles on `daemon`."""

    def built_size():
        run = build()
        assert run.returncode == 0, run.stdout + run.stderr
        size = int(re.fullmatch(r"A program of (\d+) bytes, in the format ET12\n", output_of(program))[1])
        assert size == (results / "model.pte").stat().st_size
        return size

    first = built_size()
    assert {"manifest.json", "report.html", "model_kernels.txt"} <= {path.name for path in results.iterdir()}
    assert (built_size(), daemon.metric("nforge_requests_total")) == (first, 2)
    whole = {path.name for path in (results.parent / "whole").iterdir()}
    assert {"model.tflite", "model_tflite.h", "model_op_resolver.h"} <= whole
    (project / "model.pt2").write_bytes(heavy_network(1, 300).SerializeToString())
    assert built_size() > first
    (project / "model.pt2").write_bytes(heavy_network(1, 400).SerializeToString())
    failed = build()
    assert (failed.returncode != 0, "over the budget of 131072" in failed.stderr) == (True, True)


def test_cmake(unpacked, project, tmp_path):
    build = tmp_path / "the build"
    settings = [f"-DCMAKE_PREFIX_PATH={unpacked}", "-DCMAKE_C_COMPILER=x86_64-conda-linux-gnu-cc"]
    output_of("cmake", "-S", project, "-B", build, *settings)
    with Daemon(tmp_path) as daemon:
        env = os.environ | {"NFORGE_SERVER": daemon.address}
        check(
            project, lambda: attempt("cmake", "--build", build, env=env), build / "firmware", build / "keywords", daemon
        )


def test_bazel(unpacked, project, tmp_path):
    converter = StandIn(tmp_path / "sdk")
    # The header must also be found outside the root package.
    package = shutil.copytree(project, tmp_path / "workspace/app")
    project = (package / "WORKSPACE").rename(package.parent / "WORKSPACE").parent
    bazel = [ROOT / "bazelw", f"--output_base={tmp_path}/output", "--max_idle_secs=60"]
    # As for our own build, nothing is downloaded.
    offline = [
        line.removeprefix("common ")
        for line in (ROOT / ".bazelrc").read_text().splitlines()
        if line.startswith("common ")
    ]
    flags = [flag.replace("%workspace%", str(ROOT)) for flag in offline]
    # The sandbox hides /tmp, where a CI machine may keep the toolchain.
    flags.append("--sandbox_add_mount_pair=/tmp")
    with Daemon(tmp_path) as daemon:
        flags += [f"--override_repository=neutron_forge={unpacked}", f"--action_env=NFORGE_SERVER={daemon.address}"]
        try:
            check(
                package,
                lambda: attempt(*bazel, "build", "--disk_cache=", *flags, "//...", cwd=project),
                project / "bazel-bin/app/firmware",
                project / "bazel-bin/app/keywords",
                daemon,
            )
            # With a converter, the model that a board runs is the converted one. Warnings reach the log.
            with (package / "BUILD.bazel").open("a") as build:
                settings = (
                    f'flags = {[converter.flag, "--keep-op=nothing"]!a}, data = ["weights.bin"], emit = ["tflite"]'
                )
                build.write(f'neutron_model(name = "board", src = "model.onnx", {settings})\n')
            local = [*flags[:-1], "--spawn_strategy=local"]
            run = attempt(*bazel, "build", "--disk_cache=", *local, "//app:board", cwd=project)
            assert (run.returncode, "[unmatched_pattern]" in run.stderr) == (0, True), run.stderr
            assert b"NeutronGraph" in (project / "bazel-bin/app/board/model.tflite").read_bytes()
        finally:
            attempt(*bazel, "shutdown", cwd=project)
