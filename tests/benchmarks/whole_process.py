"""Times `nforge compile --local` as a whole process, uncached, and reads its peak memory.

python tests/benchmarks/whole_process.py FILE [FLAG...]
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NFORGE = Path(__file__).resolve().parents[2] / "bazel-bin/client/nforge"
RUNS = 31


def main():
    times = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            subprocess.run([NFORGE, "compile", "--local", "--quiet", "--out", out, *sys.argv[1:]], check=True)
            times.append(1000 * (time.perf_counter() - start))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    spread = f"from {min(times):.1f} to {max(times):.1f} in {RUNS} runs"
    print(f"median {statistics.median(times):.1f} ms, {spread}; peak {peak:.0f} MiB")


if __name__ == "__main__":
    main()
