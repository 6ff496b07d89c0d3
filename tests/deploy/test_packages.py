"""The tarball, the install command, the image, the Compose file and the systemd unit."""

import contextlib
import json
import os
import re
import resource
import shlex
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.deploy.tools import DEPLOY, MODEL, attempt, output_of
from tests.support.checkout import fresh_copy
from tests.support.compiled import files_in, nforge
from tests.support.daemon import NFORGED, Daemon, running, wait_until
from tests.support.protos import ROOT


@pytest.fixture
def expected(tmp_path):
    nforge("compile", MODEL, "--emit=preview-pte", "--out", tmp_path / "expected").check_returncode()
    return files_in(tmp_path / "expected")


def check_programs(folder, tmp_path, expected):
    with Daemon(tmp_path, program=folder / "nforged", cwd=tmp_path) as daemon:
        for where in ("--local", daemon.flag):
            output_of(
                folder / "nforge", "compile", MODEL, "--emit=preview-pte", "--out", where, where, cwd=tmp_path, env={}
            )
            assert files_in(tmp_path / where) == expected
        assert daemon.metric("nforge_compilations_total") == 1
        loaded = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    home = (folder / "nforge").resolve().parents[1]
    assert f"{home}/lib/libgrpc" in loaded
    for text in (loaded, output_of("ldd", *home.glob("bin/*"), env={"PATH": os.defpath})):
        assert (os.environ["CONDA_PREFIX"] in text, "not found" in text) == (False, False)


def test_the_tarball_runs_anywhere(unpacked, tmp_path, expected):
    check_programs(unpacked / "bin", tmp_path, expected)
    assert (unpacked / "share/examples/firmware/model.pt2").read_bytes() == MODEL.read_bytes()
    assert "libgrpc 1." in (unpacked / "share/licenses/packages.txt").read_text()


def test_the_tarball_and_pip_from_git_do_the_main_job_outside_the_checkout(unpacked, tmp_path):
    repository = fresh_copy(tmp_path / "repository")
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All"],
    ):
        output_of("git", *words, cwd=repository)
    venv.create(tmp_path / "venv", symlinks=False)
    python, (packages,) = tmp_path / "venv/bin/python", tmp_path.glob("venv/lib/*/site-packages")
    # Its dependencies take gigabytes, so it borrows ours.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    outside = {"cwd": tmp_path, "env": {"PATH": f"{unpacked}/bin:{os.defpath}", "HOME": str(tmp_path)}}
    url = f"git+{repository.as_uri()}#subdirectory=client/python"
    output_of(python, "-m", "pip", "install", "--no-index", "--no-build-isolation", url, **outside)

    model, samples = (str(unpacked / "share/examples" / f"dial_tones.{kind}") for kind in ("onnx", "npz"))
    summary = output_of("nforge", "compile", model, "--calibration", samples, "--out", "cli", "--report", **outside)
    assert "the same top class in 100.0%" in summary
    script = f"""import neutron_forge as nf
assert nf.__file__.startswith({str(packages)!r})
nf.connect().compile_file({model!r}, calibration={samples!r}, report=True).save("python")"""
    output_of(python, "-c", script, **outside)
    written = [files_in(tmp_path / name) for name in ("cli", "python")]
    assert written[0].keys() == written[1].keys() and written[0]["model.tflite"] == written[1]["model.tflite"]


@pytest.fixture
def clone(tmp_path):
    """It builds from Bazel's disk cache, but has only the outputs that a script asks for."""
    folder = fresh_copy(tmp_path / "clone")
    yield folder
    output_of("./bazelw", "clean", "--expunge", cwd=folder)


def test_the_first_command_then_install_and_upgrade(clone, tmp_path, expected):
    command = ["./nforge", "compile", "examples/dial_tones.onnx", "--calibration=examples/dial_tones.npz", "--out=out"]
    assert "1 partition" in output_of(*command, cwd=clone)
    # With nothing to build, Bazel is not heard of, even if a source has been touched.
    for touched in ("README.md", "client/cli/cli.cc"):
        (clone / touched).touch()
        assert subprocess.run(command, cwd=clone, capture_output=True, text=True, check=True).stderr == ""
    (clone / "client/cli/cli.cc").rename(tmp_path / "cli.cc")
    assert subprocess.run(command, cwd=clone, capture_output=True, check=False).returncode != 0
    (tmp_path / "cli.cc").rename(clone / "client/cli/cli.cc")
    for _ in range(2):
        output_of(clone / "deploy/install", "my prefix", cwd=tmp_path)
    (tmp_path / "my prefix").rename(tmp_path / "moved")
    check_programs(tmp_path / "moved/bin", tmp_path, expected)
    assert [path.name for path in (tmp_path / "moved/lib").iterdir()] == ["neutron-forge"]
    assert (tmp_path / "moved/share/cmake/NeutronForge/NeutronForgeConfig.cmake").exists()


def test_the_image_compiles_through_its_daemon(tmp_path, valkey, expected):
    buildah = ["buildah", "--root", tmp_path / "store", "--runroot", tmp_path / "run", "--storage-driver=vfs"]
    (tmp_path / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    policy = f"--signature-policy={tmp_path}/policy.json"
    output_of(DEPLOY / "image/stage", tmp_path / "context")
    output_of(
        *buildah, "build", policy, "--pull=never", "--isolation=chroot", "--tag=neutron-forge", tmp_path / "context"
    )
    config = json.loads(output_of(*buildah, "inspect", "--type=image", "neutron-forge"))["OCIv1"]["config"]
    # Buildah's own defaults may be over this machine's.
    kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    limits = ["--ulimit={}={}:{}".format(name, *resource.getrlimit(kind)) for name, kind in kinds.items()]
    container = output_of(*buildah, "from", policy, *limits, "--pull=never", "neutron-forge").strip()
    root = Path(output_of(*buildah, "mount", container).strip())
    assert sum(path.stat().st_size for path in root.rglob("*") if path.is_file()) < 100e6

    run = [*buildah, "run", "--isolation=chroot", "--env=NFORGED_METRICS=127.0.0.1:0"]
    # The name has the image's glibc look one up.
    flags = ["--listen=127.0.0.1:0", f"--shared-cache=valkey://localhost:{valkey.port}", valkey.flags[1]]
    log = tmp_path / "log"
    with running(log, *run, container, "--", *config["Entrypoint"], *flags, "--stop-with-stdin", stdin=-1) as daemon:
        wait_until(lambda: '"ready"' in log.read_text() or daemon.poll() is not None)
        assert daemon.poll() is None, log.read_text()
        server = re.search(r'"listen":"(.+?)"', log.read_text())[1]
        compile_inside = ["nforge", "compile", "/tmp/model.pt2", "--emit=preview-pte", "--out=/tmp/out"]
        output_of(*buildah, "copy", policy, container, MODEL, "/tmp/model.pt2")
        output_of(*run, container, "--", *compile_inside, f"--server={server}")
        assert files_in(root / "tmp/out") == expected
        assert (
            "from the cache"
            in nforge("compile", MODEL, "--emit=preview-pte", "--out", tmp_path, "--server", server).stdout
        )
        assert valkey.names("entry")
        daemon.stdin.close()
        assert daemon.wait(60) == 0
    assert {entry.stat().st_uid for entry in root.glob("var/cache/nforged/v1/*/*")} == {65532}


def test_compose_names_real_files_and_settings(tmp_path):
    project = json.loads(
        output_of("docker-compose", "--file", DEPLOY / "compose/compose.yaml", "config", "--format=json")
    )
    services = project["services"]
    assert services.keys() == {"nforged", "valkey", "prometheus", "grafana"}
    mounted = [Path(v["source"]) for each in services.values() for v in each.get("volumes", []) if v["type"] == "bind"]
    assert [path.is_file() for path in mounted] == [True] * 5
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}

    # The daemon ignores a variable that it does not know.
    flags = re.findall(r"--([a-z-]+)", output_of(NFORGED, "--help"))
    files = [DEPLOY / "compose/compose.yaml", *DEPLOY.glob("image/*Dockerfile"), *ROOT.glob("docs/*.md")]
    used = set(re.findall(r"NFORGED_(\w+)", "".join(file.read_text() for file in files)))
    assert len(used) > 5
    assert {name.lower().replace("_", "-") for name in used} <= set(flags)


def test_the_systemd_unit(unpacked, tmp_path):
    unit = (unpacked / "share/systemd/nforged.service").read_text()
    (tmp_path / "bin").symlink_to(unpacked / "bin")
    unit = unit.replace("/usr/local/bin", f"{tmp_path}/bin")
    (tmp_path / "nforged.service").write_text(unit)
    run = attempt("systemd-analyze", "verify", "--recursive-errors=no", tmp_path / "nforged.service")
    assert (run.returncode, "nforged" in run.stderr) == (0, False), run.stderr
    program, *flags = shlex.split(re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1].replace("%C", str(tmp_path)))
    with contextlib.chdir(tmp_path), Daemon(tmp_path, *flags, program=program) as daemon:
        assert daemon.events("ready")[0]["cache"] == f"{tmp_path}/nforged"
