"""The .pt2 files that people really have, and the files that they mistake for one."""

import importlib.util
import io
import json
import pickle
import re
import struct
import zipfile

import pytest
import torch
from torch import nn

from tests.support.compiled import nforge, run_on
from tests.support.daemon import Daemon, refusal
from tests.support.protos import ROOT
from tests.support.pte import Preview, compile_program, load

RELEASES = ROOT / "tests/pt2/releases"
EXAMPLE = (ROOT / "examples/keyword_spotter.pt2").read_bytes()
with zipfile.ZipFile(io.BytesIO(EXAMPLE)) as _archive:
    ENTRIES = {name.split("/", 1)[1]: _archive.read(name) for name in _archive.namelist()}


def zipped(entries, top="model/", compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(top + name, data)
    return file.getvalue()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("minor", range(9, 17))
def test_each_pytorch_release(minor, tmp_path):
    (path,) = RELEASES.glob(f"torch-2.{minor}.*.pt2")
    specification = importlib.util.spec_from_file_location("make_archive", RELEASES / "make_archive.py")
    script = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(script)
    on_cpu = load(compile_program(path, tmp_path, "--target=cpu")[0])
    pte, manifest = compile_program(path, tmp_path, "--emit=preview-pte")
    assert (len(manifest["partitions"]), [f["origin"]["file"] for f in manifest["fallbacks"]][:1]) == (
        1,
        ["make_archive.py"],
    )
    model, preview = script.Model(), Preview(pte)
    for x in (script.example_input(), -script.example_input()):  # The second run sees the first one's state.
        expected = [model(x)]
        torch.testing.assert_close(on_cpu(x), expected, atol=0.021, rtol=0)
        torch.testing.assert_close(preview(x), expected, atol=0.041, rtol=0)


class Bomb:
    def __reduce__(self):
        return print, ("unpickled",)


USED = json.loads(ENTRIES["data/weights/model_weights_config.json"])["config"]
UNUSED_FILE = "data/weights/" + USED["stem.weight"]["path_name"]
USED_FILE = "data/weights/" + USED["_frozen_param0"]["path_name"]
REPACKED = {
    "another folder": zipped(ENTRIES, "mon modèle (2)/"),
    "nested folders": zipped(ENTRIES, "downloads/models/v2/"),
    "no folder": zipped(ENTRIES, ""),
    "deflate": zipped(ENTRIES, compression=zipfile.ZIP_DEFLATED),
    "bzip2": zipped(ENTRIES, compression=zipfile.ZIP_BZIP2),
    "windows": zipped({name.replace("/", "\\"): data for name, data in ENTRIES.items()}, "model\\"),
    "macos": zipped(ENTRIES | {"__MACOSX/models/._model.json": b"\0\5\26\7", "models/": b""}),
    "without what is unused": zipped({name: data for name, data in ENTRIES.items() if name != UNUSED_FILE}),
    "hostile sample inputs": zipped(ENTRIES | {"data/sample_inputs/model.pt": pickle.dumps(Bomb())}),
}


@pytest.mark.parametrize("name", REPACKED)
def test_a_repacked_archive_gives_the_same_result(name, tmp_path):
    run_on(EXAMPLE, tmp_path).check_returncode()
    expected = files_in(tmp_path / "out")
    run_on(REPACKED[name], tmp_path).check_returncode()
    assert files_in(tmp_path / "out") == expected


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def exported(model, x, **more):
    return saved(lambda file: torch.export.save(torch.export.export(model, (x,), **more), file))


def edited(path, old, new):
    assert old in ENTRIES[path]
    return zipped(ENTRIES | {path: ENTRIES[path].replace(old, new)})


class Branching(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


def flipped_weight():
    data = bytearray(zipped(ENTRIES))
    data[data.index(ENTRIES[USED_FILE])] ^= 1
    return bytes(data)


REFUSED = {
    "dynamic shapes": (
        lambda: exported(nn.ReLU(), torch.ones(3, 2), dynamic_shapes=[{0: torch.export.Dim("n")}]),
        "dynamic shapes.*without dynamic_shapes",
    ),
    "control flow": (lambda: exported(Branching(), torch.ones(3)), r"control flow \(cond\).*torch.where"),
    "checkpoint": (
        lambda: saved(lambda file: torch.save(nn.Linear(2, 2).state_dict(), file)),
        "checkpoint.*torch.export.save",
    ),
    "old checkpoint": (
        lambda: saved(lambda file: torch.save([1], file, _use_new_zipfile_serialization=False)),
        "checkpoint.*torch.export.save",
    ),
    "onnx": (lambda: b"\x08\x09\x12\x07pytorch\x1a\x032.9:\x00", "not a valid ONNX model"),
    "safetensors": (lambda: b"\x40\0\0\0\0\0\0\0" + b'{"weight": {}}', "safetensors.*torch.export.save"),
    "page": (lambda: b"\n\n<!DOCTYPE html>\n<html lang='en'>", "a web page"),
    "saved page": (lambda: b"<!-- saved from url=(0014)about:internet -->\n<html>", "a web page"),
    "error of a store": (lambda: b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "a web page"),
    "keras 3": (lambda: zipped({"config.json": b"{}", "model.weights.h5": b""}), "Keras"),
    "keras": (lambda: b"\x89HDF\r\n\x1a\n" + bytes(64), "Keras"),
    "lfs": (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 12\n", "Git LFS.*git lfs pull"),
    "truncated": (lambda: EXAMPLE[: len(EXAMPLE) // 2], "damaged or incomplete.*again"),
    "flipped weight": (flipped_weight, "damaged.*checksum"),
    "missing weight": (
        lambda: zipped({name: data for name, data in ENTRIES.items() if name != USED_FILE}),
        "is missing",
    ),
    "short weight": (lambda: zipped(ENTRIES | {USED_FILE: b"abc"}), "too small"),
    "zip bomb": (lambda: zipped(ENTRIES | {USED_FILE: bytes(300 << 20)}, compression=zipfile.ZIP_DEFLATED), "zip bomb"),
    "zipped twice": (lambda: zipped({"model.pt2": EXAMPLE}), "Unpack the .pt2"),
    "pickled weights": (
        lambda: edited("data/weights/model_weights_config.json", b'"use_pickle": false', b'"use_pickle": true'),
        "nothing is ever unpickled",
    ),
    "newer schema": (lambda: edited("models/model.json", b'"major": 8', b'"major": 9'), "version 9.*update"),
    "malformed program": (
        lambda: edited("models/model.json", b'"tensor_values"', b'"other"'),
        "expected the field 'tensor_values'",
    ),
    "broken json": (lambda: zipped(ENTRIES | {"models/model.json": b"{"}), "model.json' is not as"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_cause_and_the_next_step(name, tmp_path):
    make, pattern = REFUSED[name]
    run = run_on(make(), tmp_path)
    assert run.returncode == 3
    assert re.search(pattern, run.stderr), run.stderr


def test_a_float_model_gets_advice(tmp_path):
    assert "--calibration" in run_on(exported(nn.Linear(2, 2), torch.ones(1, 2)), tmp_path).stdout


def test_the_daemon_gives_the_same_bytes(tmp_path):
    run_on(EXAMPLE, tmp_path, "--emit=preview-pte").check_returncode()
    with Daemon(tmp_path) as daemon:
        nforge(
            "compile",
            tmp_path / "graph.pb",
            "--out",
            tmp_path / "remote",
            "--emit=preview-pte",
            "--server",
            daemon.address,
        ).check_returncode()
        assert files_in(tmp_path / "remote") == files_in(tmp_path / "out")
        replies = daemon.compile_file(EXAMPLE)  # It also reads an archive itself.
        assert b"".join(r.artifact_chunk.data for r in replies) == (tmp_path / "out/partition_0.tflite").read_bytes()


def test_unused_weights_are_not_uploaded(tmp_path):
    with Daemon(tmp_path) as daemon:
        run_on(EXAMPLE, tmp_path, daemon.flag).check_returncode()
        received = b"".join(entry.read_bytes() for entry in daemon.entries() if b"TFL3" not in entry.read_bytes())
    assert ENTRIES[USED_FILE] in received
    assert ENTRIES[UNUSED_FILE] not in received


def test_what_an_archive_unpacks_to_counts_among_the_bytes_in_flight(tmp_path):
    padded = ENTRIES | {USED_FILE: ENTRIES[USED_FILE] + bytes(40 << 20)}
    archive = zipped(padded, compression=zipfile.ZIP_DEFLATED)
    assert len(archive) < 1 << 20
    with Daemon(tmp_path, "--max-bytes-in-flight=32MiB") as daemon, refusal("RESOURCE_EXHAUSTED", "bytes in flight"):
        daemon.compile(archive)
    with Daemon(tmp_path, "--max-bytes-in-flight=64MiB") as daemon:
        assert daemon.compile(archive).artifacts


def test_an_entry_that_claims_to_be_endless_is_refused(tmp_path):
    data = bytearray(zipped(ENTRIES, compression=zipfile.ZIP_DEFLATED))
    name = b"model/models/model.json"
    end = data.rindex(name) + len(name)
    record = end - len(name) - 46
    # The directory leaves the packed size to a zip64 field, where adding the entry's offset to it overflows.
    extra = struct.pack("<HHQ", 1, 8, 2**64 - 1)
    struct.pack_into("<I", data, record + 20, 2**32 - 1)
    struct.pack_into("<H", data, record + 30, len(extra))
    data[end:end] = extra
    struct.pack_into("<I", data, -10, struct.unpack_from("<I", data, -10)[0] + len(extra))
    run = run_on(bytes(data), tmp_path)
    assert (run.returncode, "is not where the directory says" in run.stderr) == (3, True), run.stderr


@pytest.mark.parametrize(("empty_tuples", "label"), [(3, "output_3"), (5000, None)])
def test_a_huge_tree_of_outputs_gives_no_labels(empty_tuples, label, tmp_path):
    program = json.loads(ENTRIES["models/model.json"])
    empty = {"type": "builtins.tuple", "context": "null", "children_spec": []}
    tree = empty | {"children_spec": [*[empty] * empty_tuples, {"type": None}]}
    program["graph_module"]["module_call_graph"][0]["signature"]["out_spec"] = json.dumps([1, tree])
    run = run_on(zipped(ENTRIES | {"models/model.json": json.dumps(program)}), tmp_path, "--json")
    assert (json.loads(run.stdout)["manifest"]["outputs"][0]["label"] or None) == label
