"""Checks many random graphs, each also under a random budget of SRAM, and prints a small reproducer for each fault.

python -m tests.property.run --count 20000 --jobs 2
"""

import argparse
import copy
import functools
import multiprocessing
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from tests.compiler.test_operators import is_composite
from tests.property.generate import Generator
from tests.property.tolerance import allowed_steps
from tests.support.budgets import check_under_budget
from tests.support.builder import QUANTIZE
from tests.support.compiled import Compiled

BATCH = 50


def find_fault(builder, flags, share, totals):
    try:
        compiled = Compiled(builder, *flags)
        totals.update(
            partitions=len(compiled.partitions),
            delegated=compiled.manifest["totals"]["delegated_nodes"],
            operators=compiled.manifest["totals"]["computing_nodes"],
        )
        is_plain = not any(is_composite(node.op) for node in builder.nodes)
        totals.update(plain=is_plain)
        try:
            compiled.check(steps=1)
            totals.update(within_one_step=1, plain_within_one_step=is_plain)
        except AssertionError:
            compiled.check(functools.partial(allowed_steps, builder))
        if compiled.partitions and "--rewrites=none" not in flags:
            totals.update(tiled="tiling" in check_under_budget(compiled, share).manifest)
    except (AssertionError, RuntimeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
    return None


def shrink(builder, flags, share):
    """Cuts the graph after its first failing tensor, then turns tensors before it into inputs."""

    def fails(candidate):
        return find_fault(candidate.prune(), flags, share, Counter()) is not None

    quantizes = [i for i, node in enumerate(builder.nodes) if node.op == QUANTIZE]
    cuts = (copy.copy(builder).returns(builder.nodes[i]) for i in quantizes)
    builder = next((cut for cut in cuts if fails(cut)), builder)
    for name in [node.name for node in reversed(builder.nodes) if node.op == QUANTIZE]:
        candidate = copy.deepcopy(builder)
        for node in candidate.nodes:
            if node.name == name and node not in candidate.outputs:
                node.op, node.arguments = "input", {}
                builder = candidate if fails(candidate) else builder
    return builder


def check_seeds(seeds):
    """Returns a report for each fault, and totals."""
    reports, totals = [], Counter()
    for seed in seeds:
        generator = Generator(seed)
        builder, flags = generator.build(), generator.flags()
        share = random.Random(seed).uniform(0.3, 1)
        if find_fault(builder, flags, share, totals):
            small = shrink(builder, flags, share)
            reports.append(
                (
                    seed,
                    f"seed {seed} {' '.join(flags)}: {find_fault(small, flags, share, Counter())}\n{small}",
                    small.proto().SerializeToString(),
                )
            )
    return reports, totals


def check_isolated(seeds):
    """LiteRT aborts on some malformed models, so the checks run in a child."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            return child.submit(check_seeds, seeds).result()
    except BrokenProcessPool:
        if len(seeds) == 1:
            builder = Generator(seeds[0]).build()
            return [
                (seeds[0], f"seed {seeds[0]}: LiteRT aborted\n{builder}", builder.proto().SerializeToString())
            ], Counter()
        results = [check_isolated([seed]) for seed in seeds]
        return [report for reports, _ in results for report in reports], sum(
            (totals for _, totals in results), Counter()
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--save", type=Path, help="a folder for the reproducers' graphs")
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.count)
    failed, totals = 0, Counter()
    with ProcessPoolExecutor(args.jobs) as pool:
        for reports, counts in pool.map(check_isolated, [seeds[i : i + BATCH] for i in range(0, len(seeds), BATCH)]):
            failed += len(reports)
            totals += counts
            for seed, text, graph in reports:
                print(text, end="\n\n", flush=True)
                if args.save:
                    args.save.mkdir(parents=True, exist_ok=True)
                    (args.save / f"{seed}.pb").write_bytes(graph)
    print(", ".join(f"{name}: {count}" for name, count in sorted(totals.items())))
    print(f"property: {args.count - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
