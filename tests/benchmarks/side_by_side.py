"""What tests/benchmarks/run runs. Each part yields the rows of a table, its heading first."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from neutron_forge.private_daemon import shared_daemon
from tests.benchmarks.accuracy import transformers
from tests.benchmarks.calibration import evaluator, quantizer
from tests.benchmarks.commands import commands
from tests.benchmarks.memory import memory, strips
from tests.benchmarks.python_package import python
from tests.benchmarks.vela import vela
from tests.support.compiled import NFORGE, nforge
from tests.support.daemon import Daemon
from tests.support.protos import BIN

TOOLS = BIN / "tests/benchmarks"
MODELS = "cifarnet tiny_kws mobilenet_v2 mobilenet_v3_small efficientnet_b0 resnet18 deep_40"


def json_of(*command):
    return json.loads(subprocess.check_output(list(map(str, command))))


def model_file(folder, name):
    file = folder / f"{name}.pt2"
    if not file.exists():
        subprocess.run([sys.executable, "-m", "tests.benchmarks.models", name, file], check=True, capture_output=True)
    return file


def whole_process(file, runs):
    with tempfile.TemporaryDirectory() as out:
        return json_of(TOOLS / "measure", runs, NFORGE, "compile", "--local", "--quiet", file, "--out", f"{out}/run")


def in_process(files, kinds="compile|floor"):
    """Median seconds, by kind and file. The repetitions of all are interleaved."""
    flags = ["format=json", "repetitions=5", "min_time=0.1s", "enable_random_interleaving=true", f"filter=^({kinds})/"]
    rows = json_of(TOOLS / "compile_benchmark", *(f"--benchmark_{flag}" for flag in flags), *files)["benchmarks"]
    assert not [row for row in rows if row.get("error_occurred")], rows
    return {row["run_name"]: row["real_time"] / 1000 for row in rows if row.get("aggregate_name") == "median"}


def run_peer(file, edge):
    """None if it fails."""
    command = [sys.executable, "-m", "tests.benchmarks.peer", file, edge]
    start = time.perf_counter()
    with (
        file.with_suffix(".log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as peer,
    ):
        line = next((line for line in peer.stdout if line.startswith('{"stage_seconds"')), None)
        seconds = time.perf_counter() - start
        peer.communicate()
    return line and json.loads(line) | {"seconds": seconds}


def ms(seconds):
    return f"{1000 * seconds:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def mib(size):
    return f"{size / 2**20:,.0f} MiB"


def executorch(folder):
    yield (
        *("Model", "Process", "ExecuTorch", "Times faster", "Memory", "ExecuTorch"),
        *("Edge to LiteRT", "ExecuTorch", "Times faster", "Times the floor", "Partitions", "ExecuTorch"),
    )
    # Or its first run would also compile its bytecode.
    run_peer(model_file(folder, "tiny_kws"), folder / "warm-up.pb")
    for name in os.environ.get("BENCHMARK_MODELS", MODELS).split():
        file, edge = model_file(folder, name), folder / f"{name}.pb"
        peer, ours = run_peer(file, edge), whole_process(file, 21)
        if not peer:
            yield name, ms(ours["seconds"]), "fails", "", mib(ours["peak"])
            continue
        times = in_process([edge])
        stages = times[f"compile/{edge}"]
        manifest = json.loads(nforge("compile", file, "--out", folder / "out", "--json").stdout)["manifest"]
        yield (
            *(name, ms(ours["seconds"]), f"{peer['seconds']:.1f} s", f"{peer['seconds'] / ours['seconds']:,.0f}"),
            *(mib(ours["peak"]), mib(peer["peak"]), ms(stages), ms(peer["stage_seconds"])),
            *(f"{peer['stage_seconds'] / stages:,.0f}", f"{stages / times[f'floor/{edge}']:.1f}"),
            *(len(manifest["partitions"]), peer["partitions"]),
        )


def scaling(folder):
    sizes = [1_000, 10_000, 100_000, 1_000_000]
    yield "Graph", *(f"{size:,} nodes" for size in sizes), "Steps in time", "Steps in memory"
    for topology in ("chain", "wide", "interleaved", "stretch", "no_ops"):
        files = [folder / f"{topology}-{size}.pb" for size in sizes]
        for size, file in zip(sizes, files, strict=True):
            file.write_bytes(subprocess.check_output([TOOLS / "write_graph", topology, str(size)]))
        times = in_process(files, "compile")
        times = [times[f"compile/{file}"] for file in files]
        peaks = [whole_process(file, 1)["peak"] for file in files]
        steps = [", ".join(f"{b / a:.1f}" for a, b in itertools.pairwise(each)) for each in (times, peaks)]
        yield topology, *(f"{ms(seconds)}, {mib(peak)}" for seconds, peak in zip(times, peaks, strict=True)), *steps
        for file in files:
            file.unlink()


def primed(folder, file, *flags):
    daemon = Daemon(Path(tempfile.mkdtemp(dir=folder)), *flags)
    nforge("compile", file, "--out", folder / "out", daemon.flag).check_returncode()
    return daemon


def medians(rounds):
    return {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}


def hits(folder):
    yield "Model", "Clients", "p50", "Bare", "p99", "Bare", "Hits a second", "Bare", "Ratios"
    for name in ("cifarnet", "mobilenet_v2"):
        file = model_file(folder, name)
        with primed(folder, file) as daemon:
            command = [TOOLS / "rpc_benchmark", "bare", daemon.address, file]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
                addresses = daemon.address, f"127.0.0.1:{int(server.stdout.readline())}"
                for clients in (1, 8, 64):
                    rounds = [
                        [json_of(TOOLS / "rpc_benchmark", "hits", address, file, clients, 1) for address in addresses]
                        for _ in range(3)
                    ]
                    ours, bare = map(medians, zip(*rounds, strict=True))
                    ratios = ours["p50"] / bare["p50"], ours["p99"] / bare["p99"], bare["rate"] / ours["rate"]
                    yield (
                        *(name, clients, *(ms(side[key]) for key in ("p50", "p99") for side in (ours, bare))),
                        *(f"{ours['rate']:,.0f}", f"{bare['rate']:,.0f}", ", ".join(f"{each:.2f}" for each in ratios)),
                    )


def cpu_seconds(process):
    """With its workers'."""
    children = [
        pid for path in Path(f"/proc/{process.pid}/task").glob("*/children") for pid in path.read_text().split()
    ]
    fields = [Path(f"/proc/{pid}/stat").read_text().split() for pid in [process.pid, *children]]
    return sum(int(row[13]) + int(row[14]) for row in fields) / os.sysconf("SC_CLK_TCK")


def workers(folder):
    yield "Model", "Workers", "Compiles a second", "Daemon's cores", "Client's cores", "Times one worker"

    def load(daemon, file):
        before, start = cpu_seconds(daemon.process), time.perf_counter()
        figures = json_of(TOOLS / "rpc_benchmark", "compiles", daemon.address, file, 6, 2)
        return figures | {"cores": (cpu_seconds(daemon.process) - before) / (time.perf_counter() - start)}

    for name in ("mobilenet_v2", "deep_40"):
        file = model_file(folder, name)
        with primed(folder, file, "--workers=1") as one, primed(folder, file, "--workers=2") as two:
            rounds = [[load(daemon, file) for daemon in (one, two)] for _ in range(3)]
        sides = list(map(medians, zip(*rounds, strict=True)))
        for count, side in enumerate(sides, 1):
            shares = (
                f"{share:.2f}" for share in (side["cores"], side["client_cores"], side["rate"] / sides[0]["rate"])
            )
            yield name, count, f"{side['rate']:.0f}", *shares


def formats(folder):
    """Whole .tflite files of our models beside Arm's Vela, and the .tflite and ONNX models below $BENCHMARK_FILES."""
    yield "Model", "Ours", "Our memory", "Vela", "Its memory", "Times faster"
    files = {}
    for name in ("tiny_kws", "tiny_vww", "mobilenet_v2", "resnet18"):
        flags = "--emit=tflite", "--quantized-io", "--layout-conversion=runtime"
        nforge("compile", model_file(folder, name), "--out", folder / name, *flags).check_returncode()
        files[f"{name}.tflite"] = folder / name / "model.tflite"
    if more := os.environ.get("BENCHMARK_FILES"):
        found = sorted([*Path(more).rglob("*.tflite"), *Path(more).rglob("*.onnx")])
        files |= {file.relative_to(more): file for file in found}
    for name, file in files.items():
        if nforge("compile", file, "--out", folder / "out").returncode != 0:
            yield name, "refused"
            continue
        ours = whole_process(file, 21)
        row = name, ms(ours["seconds"]), mib(ours["peak"])
        if file.suffix == ".tflite":
            command = [vela(folder), file, "--output-dir", folder / "vela-out"]
            # This first run also compiles its bytecode.
            if subprocess.run(command, capture_output=True, check=False).returncode != 0:
                yield *row, "fails"
                continue
            peer = json_of(TOOLS / "measure", 3, "/bin/sh", "-c", 'exec "$@" >/dev/null', "sh", *command)
            row += ms(peer["seconds"]), mib(peer["peak"]), f"{peer['seconds'] / ours['seconds']:.0f}"
        yield row


def main(names):
    of_speed = (executorch, formats, python, commands, scaling, hits, workers, memory, strips, evaluator)
    parts = {part.__name__: part for part in (*of_speed, quantizer, transformers)}
    if not set(names) <= parts.keys():
        sys.exit(f"The parts are: {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as temporary:
        # For the Python package's private daemon.
        os.environ["NFORGED_CACHE_DIR"] = f"{temporary}/cache"
        folder = Path(os.environ.get("BENCHMARK_DIR", temporary)).resolve()
        folder.mkdir(exist_ok=True)
        for name in names or parts:
            print(f"\n{name}\n")
            for number, row in enumerate(parts[name](folder)):
                print("|", " | ".join(map(str, row)), "|", flush=True)
                if number == 0:
                    print("|---" * len(row) + "|")
        # It may still be writing to its cache, which is about to be removed.
        shared_daemon().stop()


if __name__ == "__main__":
    main(sys.argv[1:])
