import subprocess

from tests.support.protos import ROOT

DEPLOY = ROOT / "deploy"
MODEL = ROOT / "examples/keyword_spotter.pt2"


def attempt(*command, **more):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, check=False, **more)


def output_of(*command, **more):
    run = attempt(*command, **more)
    assert run.returncode == 0, f"{command}: {run.stdout[-3000:]}{run.stderr[-3000:]}"
    return run.stdout
