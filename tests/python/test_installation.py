"""The package as a newcomer gets it."""

import re
import subprocess
import sysconfig
import venv
import zipfile

from tests.support.checkout import fresh_copy
from tests.support.protos import ROOT


def test_the_manuals_script_from_a_wheel_in_a_new_environment(tmp_path):
    # A copy of Python: beside the toolchain's, protoc would find the includes of the toolchain's protobuf.
    venv.create(tmp_path / "venv", symlinks=False)
    python, (packages,) = tmp_path / "venv/bin/python", tmp_path.glob("venv/lib/*/site-packages")
    # Its dependencies take gigabytes, so it borrows ours. pip still checks that they are what it asks for.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [python, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    source = fresh_copy(tmp_path / "clone") / "client/python"
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert "neutron_forge/py.typed" in zipfile.ZipFile(wheel).namelist()
    subprocess.run([*pip, "install", "--no-index", wheel], check=True)

    (tmp_path / "script.py").write_text(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    )
    run = subprocess.run([python, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr[-3000:]
    assert (
        len(re.findall(r"1 partition, (\d+) of \1 operators", run.stdout)) == run.stdout.count("LiteRT agrees") == 2
    ), run.stdout
    assert run.stdout.count("layers agree, given the same inputs") == 2, run.stdout
    assert len(list(tmp_path.glob("out/*/model.pte"))) == 2


def test_the_script_of_the_checks(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/checks.md").read_text(), re.DOTALL)[1], {})
    assert re.search(r"Metric: .* in float.*\n.*\n +output 0 +[34]\d\.\d", capsys.readouterr().out)
