"""Holds random nn.Modules, call after call, against what is deployed for them.

python -m tests.property.run_modules --count 3000 --jobs 2
"""

import argparse
import copy
import multiprocessing
import os
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch

import neutron_forge as nf
from tests.property.modules import RandomModule, rms, rounding_error, run_in_sequence
from tests.support.daemon import NFORGED
from tests.support.pte import load

# Of the error that a model of 8-bit arithmetic has at worst.
MARGIN = 3
# A tolerance above this share of the signal would let a wrong layer pass.
TELLING = 0.25


def check_module(seed):
    """Returns counts, or raises."""
    model = RandomModule(seed)
    expected = run_in_sequence(copy.deepcopy(model), model.samples)
    allowed = [MARGIN * error + 1e-5 * rms(right) for error, right in zip(rounding_error(model), expected, strict=True)]

    def compare(what, call, limits):
        for index, (actual, right, limit) in enumerate(
            zip(run_in_sequence(call, model.samples), expected, limits, strict=True)
        ):
            error = rms(actual - right)
            assert error <= limit, (
                f"{what}: output {index} is off by {error:.3g} of {rms(right):.3g}; {limit:.3g} is allowed"
            )

    with torch.no_grad():
        exported = torch.export.export(copy.deepcopy(model), (model.samples[0],))
    # float32 has 16 bits more.
    exact = [limit / 100 + 1e-5 * rms(right) for limit, right in zip(allowed, expected, strict=True)]
    compare("the float .pte", load(nf.compile(exported, target="cpu").pte), exact)
    with warnings.catch_warnings(action="ignore"):
        program = nf.quantize(model, model.samples)
    compare("the quantized .pte", load(nf.compile(program, target="cpu").pte), allowed)
    result = nf.compile(program)
    compare("the partitions", lambda x: [result.run(x)] if len(expected) == 1 else result.run(x), allowed)
    telling = all(limit <= TELLING * float(right.std()) for limit, right in zip(allowed, expected, strict=True))
    verification = nf.verify(program, model.samples[:3], result)
    # A module that 8 bits ruin anyway may blow one step up into other outputs, and verify() rightly says so.
    assert verification.ok if telling else verification.first_divergence is None, verification
    return Counter(partitions=len(result.partitions), telling=int(telling), with_state=int(bool(result.report.states)))


def try_module(seed):
    torch.set_num_threads(1)
    try:
        return check_module(seed), None
    except Exception as error:
        return Counter(), f"seed {seed}: {RandomModule(seed)}\n{type(error).__name__}: {str(error)[:600]}"


def try_modules(seeds, jobs):
    # PyTorch's tracing keeps memory, so the pool is replaced now and then. Its own max_tasks_per_child hangs.
    batch = 250 * jobs
    for start in range(0, len(seeds), batch):
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            yield from pool.map(try_module, seeds[start : start + batch])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    os.environ["PATH"] = f"{NFORGED.parent}{os.pathsep}{os.environ['PATH']}"
    failed, totals = 0, Counter()
    for counts, fault in try_modules(range(args.first, args.first + args.count), args.jobs):
        totals += counts
        if fault:
            failed += 1
            print(fault, end="\n\n", flush=True)
    print(", ".join(f"{name}: {count}" for name, count in sorted(totals.items())))
    print(f"modules: {args.count - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
