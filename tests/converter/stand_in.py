"""Installs the stand-in in a folder, steers it, and reads what it recorded."""

import json
import sys
import sysconfig
import venv
from pathlib import Path

VERSION = "3.2.0+0X1a2b3c4d"
FUNCTIONS = {"neutron_converter": "convertModel", "neutron_compiler": "compileModel"}


class StandIn:
    def __init__(self, home, program="neutron-converter", module=None, version=VERSION):
        """`program` and `module` are the names under which it is installed; either may be None."""
        self.home = home
        (home / "bin").mkdir(parents=True)
        # It is run with a clean environment.
        search = [str(Path(__file__).parent), sysconfig.get_path("purelib")]
        start = (
            f"import pathlib, sys\nsys.pycache_prefix = {sys.pycache_prefix!r}\nsys.path += {search!r}\n"
            f"import fake_sdk\nfacts = pathlib.Path({str(home)!r}), {version!r}\n"
        )
        if module:
            venv.create(home, symlinks=True)
            (packages,) = home.glob("lib/*/site-packages")
            (packages / "eiq_neutron_sdk").mkdir()
            (packages / "eiq_neutron_sdk/__init__.py").touch()
            for name in (module, "neutron_library_utils"):
                source = f"{start}fake_sdk.fill_module(globals(), *facts, {FUNCTIONS[module]!r})\n"
                (packages / f"eiq_neutron_sdk/{name}.py").write_text(source)
            release = version.split("+")[0]
            (packages / f"eiq_neutron_sdk-{release}.dist-info").mkdir()
            (packages / f"eiq_neutron_sdk-{release}.dist-info/METADATA").write_text(
                f"Name: eiq-neutron-sdk\nVersion: {release}\n"
            )
        if program:
            (home / "program.py").write_text(f"{start}fake_sdk.run_as_program(*facts)\n")
            (home / "bin" / program).write_text(f"#!/bin/sh\nexec '{sys.executable}' -u '{home}/program.py' \"$@\"\n")
            (home / "bin" / program).chmod(0o755)
        self.path = home if module else home / "bin" / program
        self.flag = f"--converter={self.path}"
        self.plan()

    def plan(self, **plan):
        """It does `do` to models that have the operator `when`, or over `above` operators. Runs are forgotten."""
        (self.home / "plan.json").write_text(json.dumps(plan))
        (self.home / "runs").write_text("")

    def hold(self):
        (self.home / "hold").touch()

    def release(self):
        (self.home / "hold").unlink()

    @property
    def runs(self):
        return [json.loads(line) for line in (self.home / "runs").read_text().splitlines()]

    def leftovers(self):
        """Its processes, zombies included, and its working folders that still exist."""
        record = self.home / "processes"
        paths = [Path("/proc", number) for number in (record.read_text().split() if record.exists() else [])]
        return [path for path in paths + [Path(run["folder"]) for run in self.runs] if path.exists()]
