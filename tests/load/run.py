"""python -m tests.load.run [SCENARIO...]: the scenarios at the sizes that docs/performance.md reports."""

import sys
import tempfile
from pathlib import Path

from tests.load import scenarios

SIZES = {"kills": 200, "identical": 200, "overload": 60, "large_model": 500, "restart": 200_000}

if __name__ == "__main__":
    for name in sys.argv[1:] or SIZES:
        with tempfile.TemporaryDirectory() as folder:
            print(name, getattr(scenarios, name)(Path(folder), SIZES[name]), flush=True)
