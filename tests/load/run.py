"""python -m tests.load.run [SCENARIO...]: the scenarios at the sizes that docs/performance.md reports."""

import sys
import tempfile
from pathlib import Path

from tests.load import fleet, mixed, scenarios

SIZES = {
    scenarios.kills: 200,
    scenarios.identical: 200,
    scenarios.overload: 60,
    scenarios.worker_faults: 60,
    mixed.mixed: 120,
    scenarios.soak: 360,
    scenarios.large_model: 500,
    scenarios.restart: 200_000,
    fleet.conversions: 100,
    fleet.replica_killed: 100,
    fleet.valkey_killed: 100,
    fleet.rolling_restart: 100,
}

if __name__ == "__main__":
    named = {scenario.__name__: scenario for scenario in SIZES}
    for name in sys.argv[1:] or named:
        with tempfile.TemporaryDirectory() as folder:
            print(name, named[name](Path(folder), SIZES[named[name]]), flush=True)
