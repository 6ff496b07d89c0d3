"""A .tflite as a whole: what is carried through, what is refused, and what the converter gets."""

import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.formats.litert_maker import Maker
from tests.formats.runtimes import (
    compile_whole,
    interpreter,
    largest_error,
    litert,
    micro,
    operators_of,
    parse,
    ports_of,
    random_inputs,
    reasons_of,
    relative_error,
    warnings_of,
)
from tests.formats.test_litert_operators import EXACT, IMAGE, model_of
from tests.support.compiled import files_in, manifest_of, nforge, run_on
from tests.support.daemon import Daemon
from tests.support.pte import Preview, as_tensor


def check_same(ours, source, runtimes=(litert, micro)):
    assert ports_of(ours) == ports_of(source)
    inputs = random_inputs(source)
    assert [largest_error(run(ours, inputs), run(source, inputs)) for run in runtimes] == [0] * len(runtimes)


def with_island():
    m = Maker()
    x = m.conv(m.input(IMAGE, name="image"), name="first")
    x = m.op("LOG_SOFTMAX", [x], IMAGE, quant=(1 / 16, 127), name="logits")
    return m, m.conv(EXACT["reversed"](m, m.conv(x)), name="last")


def streaming():
    """Two layers, each of which remembers its last input."""
    m = Maker()
    m.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    x = m.input([1, 1, 4, 8])
    for name in ("a", "b"):
        handle = m.op("VAR_HANDLE", [], [], "VarHandle", dtype="resource", sharedName=name)
        both = m.op(
            "CONCATENATION", [m.op("READ_VARIABLE", [handle], [1, 1, 4, 8]), x], [1, 1, 4, 16], "Concatenation", axis=3
        )
        m.add("ASSIGN_VARIABLE", [handle, x], [])
        x = m.conv(both)
    m.begin_subgraph()
    for name in ("a", "b"):
        m.add(
            "ASSIGN_VARIABLE",
            [m.op("VAR_HANDLE", [], [], "VarHandle", dtype="resource", sharedName=name), m.noise([1, 1, 4, 8])],
            [],
        )
    return m.returns(x)


def test_an_unknown_operator_is_carried_under_its_own_name(tmp_path):
    m, y = with_island()
    source = m.returns(y)
    ours, manifest = compile_whole(source, tmp_path, "--report")
    check_same(ours, source)
    assert [(f["node"], f["op"]) for f in manifest["fallbacks"]] == [("logits", "LOG_SOFTMAX")]
    assert reasons_of(manifest) == {"LOG_SOFTMAX": ["carried_operator"]}
    assert (manifest["totals"]["computing_nodes"], manifest["totals"]["delegated_nodes"]) == (5, 4)
    assert [p["layers"][-1]["node"] for p in manifest["partitions"]] == ["first", "last"]
    page = (tmp_path / "out/report.html").read_text()
    assert ("STRIDED_SLICE" in page, "aten." in page) == (True, False)


@pytest.mark.parametrize(
    ("flag", "kept"), [("--keep-op=STRIDED_SLICE", "STRIDED_SLICE"), ("--keep-node=last", "CONV_2D")]
)
def test_an_operator_is_kept_by_the_sources_words(flag, kept, tmp_path):
    m, y = with_island()
    ours, manifest = compile_whole(m.returns(y), tmp_path, flag)
    assert reasons_of(manifest)[kept] == ["kept_by_request"]
    check_same(ours, m.returns(y))


def test_variables_keep_their_state_and_cut_no_partition(tmp_path):
    ours, manifest = compile_whole(streaming(), tmp_path, "--emit=c-header")
    check_same(ours, streaming())
    assert len(manifest["partitions"]) == 1
    assert "#define MODEL_RESOURCE_VARIABLES 2u" in (tmp_path / "out/model_tflite.h").read_text()


@pytest.mark.parametrize("source", [streaming, lambda: model_of(EXACT["gather_shuffle"])])
def test_it_can_become_a_pte(source, tmp_path):
    run_on(source(), tmp_path, "--emit=preview-pte").check_returncode()
    program, inputs = Preview((tmp_path / "out/model.pte").read_bytes()), random_inputs(source())
    results = [[y.numpy().copy() for y in program(*(as_tensor(x, []) for x in row))] for row in inputs]
    assert largest_error(results, litert(source(), inputs)) == 0


def test_a_pte_names_what_it_cannot_run(tmp_path):
    m, y = with_island()
    run = run_on(m.returns(y), tmp_path, "--emit=preview-pte")
    assert (run.returncode, "'logits'" in run.stderr, "LOG_SOFTMAX" in run.stderr) == (5, True, True)


def test_a_custom_operator_keeps_its_options_and_is_named(tmp_path):
    m = Maker()
    x, y = m.conv(m.input(IMAGE)), m.tensor(IMAGE)
    m.add("Mine */ \\", [x, -1, m.noise([3])], [y]).customOptions = [1, 2, 3]
    ours, manifest = compile_whole(m.returns(m.conv(y)), tmp_path)
    custom = parse(ours).subgraphs[0].operators[1]
    assert (operators_of(ours)[1], list(custom.customOptions), custom.inputs[1]) == ("Mine */ \\", [1, 2, 3], -1)
    assert (len(manifest["whole_model"]["missing_kernels"]), warnings_of(manifest)) == (1, ["no_micro_kernel"])
    assert "\\\n" not in (tmp_path / "out/model_op_resolver.h").read_text()


def test_signatures_metadata_and_attached_files_stay(tmp_path):
    m, y = with_island()
    signature, ports = schema.SignatureDefT(), [schema.TensorMapT(), schema.TensorMapT()]
    (ports[0].name, ports[0].tensorIndex), (ports[1].name, ports[1].tensorIndex) = ("x", 0), ("y", y)
    signature.signatureKey, signature.inputs, signature.outputs = "serve", ports[:1], ports[1:]
    m.model.signatureDefs, m.model.metadata = [signature], [schema.MetadataT(), schema.MetadataT()]
    for entry, name in zip(m.model.metadata, ["mine", "OfflineMemoryAllocation"], strict=True):
        entry.name, entry.buffer = name, m.buffer(b"1234")
    file = io.BytesIO(m.returns(y))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat")
    ours, _ = compile_whole(file.getvalue(), tmp_path)
    inputs = random_inputs(ours, 1)
    assert np.array_equal(
        interpreter(ours).get_signature_runner("serve")(x=inputs[0][0])["y"], litert(ours, inputs)[0][0]
    )
    model = parse(ours)
    assert [(entry.name, bytes(model.buffers[entry.buffer].data)) for entry in model.metadata] == [(b"mine", b"1234")]
    with zipfile.ZipFile(io.BytesIO(ours)) as archive:
        assert archive.read("labels.txt") == b"cat"
        # Other readers than Python's go by the stored position alone.
        assert int.from_bytes(ours[-6:-2], "little") == archive.start_dir


def test_a_shape_that_is_computed_from_the_batch_is_folded(tmp_path):
    m = Maker()
    x = m.conv(m.input(IMAGE))
    sizes = m.op("SHAPE", [x], [4], "Shape", dtype="int32", quant=None, outType=schema.TensorType.INT32)
    batch = m.op("SLICE", [sizes, m.constant([0]), m.constant([1])], [1], dtype="int32", quant=None)
    flat = m.op("CONCATENATION", [batch, m.constant([480])], [2], "Concatenation", dtype="int32", quant=None)
    source = m.returns(m.op("RESHAPE", [x, flat], [1, 480]))
    for target in ("imxrt700", "cpu"):
        ours, _ = compile_whole(source, tmp_path, f"--target={target}")
        assert operators_of(ours) == ["CONV_2D", "RESHAPE"]
        check_same(ours, source, [litert])


def test_a_stale_shape_is_not_believed(tmp_path):
    m = Maker()
    x = m.op("PAD", [m.conv(m.input(IMAGE)), m.constant([[0, 0], [1, 1], [0, 0], [0, 0]])], IMAGE)
    source = m.returns(m.conv(x))
    ours, manifest = compile_whole(source, tmp_path)
    assert manifest["fallbacks"] == [] and manifest["outputs"][0]["shape"][1] == IMAGE[1] + 2
    check_same(ours, source, [litert])


@pytest.mark.parametrize("rewrites", ["all", "exact"])
def test_a_legacy_model_keeps_its_uint8_ports(rewrites, tmp_path):
    m, unsigned = Maker(), {"dtype": "uint8", "quant": (0.05, 120)}
    x = m.input(IMAGE, **unsigned)
    weights = m.constant(m.random.integers(0, 256, [8, 1, 1, 8], np.uint8), (0.003, 100))
    bias = m.constant(m.random.integers(-999, 999, 8, np.int32), (0.00015, 0))
    x = m.op("CONV_2D", [x, weights, bias], IMAGE, "Conv2D", strideH=1, strideW=1, **unsigned)
    source = m.returns(
        m.op("MAX_POOL_2D", [x], IMAGE, "Pool2D", strideH=1, strideW=1, filterHeight=3, filterWidth=3, **unsigned)
    )
    ours, manifest = compile_whole(source, tmp_path, f"--rewrites={rewrites}")
    if rewrites == "exact":
        assert reasons_of(manifest) == {"CONV_2D": ["weight_quantization"]}
        return check_same(ours, source, [litert])
    assert (ports_of(ours), manifest["fallbacks"], warnings_of(manifest)) == (ports_of(source), [], ["weights_rounded"])
    inputs = random_inputs(source)
    assert max(relative_error(run(ours, inputs), litert(source, inputs)) for run in (litert, micro)) < 0.03


def test_float_ports_stay_unless_they_are_to_go(tmp_path):
    m = Maker()
    x = m.conv(m.op("QUANTIZE", [m.input(IMAGE, "float32")], IMAGE))
    source = m.returns(m.op("DEQUANTIZE", [x], IMAGE, dtype="float32"))
    check_same(compile_whole(source, tmp_path)[0], source)
    assert operators_of(compile_whole(source, tmp_path, "--quantized-io")[0]) == ["CONV_2D"]


def test_what_cannot_be_written_again_is_left_as_it_is(tmp_path):
    m, y = with_island()
    m.graph.tensors[1].sparsity = schema.SparsityParametersT()
    ours, manifest = compile_whole(m.returns(y), tmp_path)
    assert (ours, warnings_of(manifest)) == (m.returns(y), ["not_rewritten"])


@pytest.mark.parametrize(("code", "words"), [("ethos-u", "Ethos-U"), ("edgetpu-custom-op", "Edge TPU")])
def test_a_model_for_another_npu_is_refused(code, words, tmp_path):
    m = Maker()
    run = run_on(m.returns(m.op(code, [m.input(IMAGE)], IMAGE)), tmp_path)
    assert (run.returncode, words in run.stderr) == (3, True)


def test_a_damaged_model_is_refused(tmp_path):
    m, y = with_island()
    whole = m.returns(y)
    m.graph.operators.reverse()
    disordered = m.returns(y)
    m.graph.operators[0].inputs[0] = 999
    for data in (whole[: len(whole) // 2], disordered, m.returns(y)):
        run = run_on(data, tmp_path)
        assert (run.returncode, "not a valid LiteRT model" in run.stderr) == (3, True), run.stderr


def test_the_daemon_gives_the_same_files_and_caches_them(tmp_path):
    run_on(streaming(), tmp_path).check_returncode()
    local = files_in(tmp_path / "out")
    with Daemon(tmp_path) as daemon:
        runs = [run_on(streaming(), tmp_path, daemon.flag) for _ in range(2)]
    assert (["from the cache" in run.stdout for run in runs], files_in(tmp_path / "out")) == ([False, True], local)
    assert nforge("diff", tmp_path / "graph.pb", tmp_path / "out").returncode == 0


def test_the_converter_gets_the_rewritten_model_unless_rewrites_are_off(converter, tmp_path):
    source = model_of(EXACT["strided_slice"])
    run_on(source, tmp_path, converter.flag).check_returncode()
    assert files_in(tmp_path / "out").keys() == {"manifest.json", "model_neutron.tflite"}
    ours, manifest = compile_whole(source, tmp_path, converter.flag, "--rewrites=none")
    assert ["STRIDED_SLICE" in run["operators"] for run in converter.runs] == [False, True]
    assert (ours, manifest["whole_model"]["operators"]) == (source, ["NeutronGraph"])
    assert "Register_NEUTRON_GRAPH" in (tmp_path / "out/model_op_resolver.h").read_text()


@pytest.mark.parametrize(
    ("action", "when", "is_worse"), [("leave", "SLICE", True), ("crash", "SLICE", True), ("leave", "CONV_2D", False)]
)
def test_the_original_is_used_if_it_converts_better(action, when, is_worse, converter, tmp_path):
    source = model_of(EXACT["strided_slice"])
    converter.plan(do=action, when=when)
    ours, manifest = compile_whole(source, tmp_path, converter.flag)
    assert (ours == source, warnings_of(manifest), len(converter.runs)) == (
        is_worse,
        ["original_is_better"] * is_worse,
        2,
    )
    assert len(manifest["fallbacks"]) == (not is_worse)


def test_evicting_a_result_evicts_the_conversion_of_the_rewritten_model(converter, tmp_path):
    source = model_of(EXACT["strided_slice"])
    with Daemon(tmp_path, converter.flag) as daemon:
        converter.plan()
        run_on(source, tmp_path, daemon.flag).check_returncode()
        nforge("evict", manifest_of(tmp_path)["cache_key"]["digest"], daemon.flag).check_returncode()
        run_on(source, tmp_path, daemon.flag).check_returncode()
    assert len(converter.runs) == 2
