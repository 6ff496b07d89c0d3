"""`nforge run`, with the arguments and results of the runtimes in tests/formats/runtimes.py."""

import numpy as np

from tests.support.compiled import nforge


def run_file(model, samples, folder, *flags):
    (folder / "model").write_bytes(model)
    return nforge("run", folder / "model", "--samples", samples, "--out", folder / "outputs.npz", *flags)


def evaluator(model, rows, folder, *flags):
    """Each output, for all rows."""
    np.savez(folder / "samples.npz", *map(np.stack, zip(*rows, strict=True)))
    run = run_file(model, folder / "samples.npz", folder, *flags)
    assert run.returncode == 0, run.stderr
    return list(np.load(folder / "outputs.npz").values())


def stacked(results, like):
    return [np.stack(each).reshape(ours.shape) for each, ours in zip(zip(*results, strict=True), like, strict=True)]


def decibels(got, want):
    return 10 * np.log10(np.square(want, dtype=float).sum() / max(np.square(got - want, dtype=float).sum(), 1e-300))
