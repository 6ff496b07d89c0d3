"""Times every command and RPC, in the process, through a daemon and from Python, on a small and a large model."""

import functools
import shutil

import neutron_forge as nf
from tests.benchmarks.python_package import seconds
from tests.support.compiled import nforge
from tests.support.daemon import Daemon
from tests.support.float_model import float_model
from tests.support.large_models import write_large_model
from tests.support.protos import ROOT


def _run(*arguments):
    run = nforge(*arguments)
    assert run.returncode == 0, run.stderr
    return run.stdout


def _time(function, *arguments, **keywords):
    """The first run fills what caches there are."""
    call = functools.partial(function, *arguments, **keywords)
    taken = seconds(call, 3 if seconds(call) > 0.1 else 15)
    return f"{1000 * taken:,.{1 if taken < 0.1 else 0}f}"


def _compiles(daemon, client, out, path, **options):
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
    command = "compile", path, "--out", out, *flags
    return (
        _time(_run, *command),
        *(_time(_run, *command, daemon.flag, *more) for more in (["--no-cache"], [])),
        *(_time(client.compile_file, path, cache=cache, **options) for cache in ("skip", "use")),
    )


def commands(folder):
    yield "Milliseconds", "In process", "Daemon", "A hit", "Python", "A hit"
    folder, examples = folder / "commands", ROOT / "examples"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    models = {"a `.pt2` of 0.1 MiB": examples / "keyword_spotter.pt2"}
    models |= {f"a `.{kind}` of 200 MiB": write_large_model(kind, 200, folder) for kind in ("pt2", "tflite", "onnx")}
    small, _, _, large = models.values()
    wide, samples, out = folder / "wide.onnx", folder / "samples.npy", folder / "out"
    for path, data in zip((wide, samples), float_model(64), strict=True):
        path.write_bytes(data)
    tones = examples / "dial_tones.onnx", examples / "dial_tones.npz"

    with Daemon(folder, "--memory-cache-size=2GiB") as daemon, nf.connect(daemon.address) as client:
        compiles = functools.partial(_compiles, daemon, client, out)
        for name, path in models.items():
            yield f"`compile` {name}", *compiles(path)
        for name, path in [("small", small), ("large", large)]:
            yield f"`compile --report`, {name}", *compiles(path, report=True)
        for name, (path, data) in [("30 k", tones), ("260 M", (wide, samples))]:
            yield f"`compile --calibration`, 64 samples of {name} MACs", *compiles(path, calibration=data)
            yield "`run` on those", _time(_run, "run", path, "--samples", data, "--out", folder / "outputs.npz")
        for name, path in [("small", small), ("large", large)]:
            job = _run("compile", path, "--detach", daemon.flag).strip()
            yield f"`attach`, {name}", "", "", _time(_run, "attach", job, "--out", out, daemon.flag)
            yield f"`inspect`, {name}", _time(_run, "inspect", path)
            for command in ("diff", "explain-miss"):
                yield f"`{command}` of two models, {name}", _time(_run, command, path, path)
        yield (
            "`capabilities`",
            _time(_run, "capabilities"),
            _time(_run, "capabilities", daemon.flag),
            "",
            _time(client.capabilities),
        )
        yield "`jobs`", "", _time(_run, "jobs", daemon.flag), "", _time(daemon.call, "ListJobs")
        yield (
            "`cancel`, `evict`",
            "",
            ", ".join(_time(nforge, name, "none", daemon.flag) for name in ("cancel", "evict")),
        )
        yield (
            "The unary `Compile`, small",
            "",
            "",
            "",
            *(_time(daemon.compile, small.read_bytes(), job={"cache": cache}) for cache in ("CACHE_POLICY_SKIP", 0)),
        )
