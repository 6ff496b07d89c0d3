"""How far the deployed model is from the float one, on the compiler's evaluator."""

import dataclasses
import io
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import Node

from .client import Client, using
from .compiling import passed_states, require_program
from .errors import BadModel
from .options import Options
from .programs.exporting import export_float
from .programs.naming import class_name, output_labels
from .programs.nodes import TWIN, is_quantize, layer_of, module_of, note, sites
from .programs.stepping import Stepper
from .programs.writing import GraphWriter
from .progress import counted
from .proto.options_pb2 import PROGRAM_KIND_PREVIEW, CompileOptions
from .proto.quantized_pb2 import Reference, Twin
from .result import Result, printable
from .samples import Call, Data, InputForm, Sample, as_file, items_of, peek, streams_of, tensors_of

# Gets the outputs and the labels of all samples, each joined along the first axis.
Metric = Callable[[Any, torch.Tensor], Any]

_MAX_LISTED = 10
# Of the inputs and outputs in one request.
_MAX_BYTES = 128 << 20


@dataclass
class Difference:
    """Between the float model's values of one tensor and the deployed model's."""

    node: str
    module: str = ""
    rms: float = 0
    max_absolute: float = 0
    # The standard deviation of the float values.
    deviation: float = 0
    # What the model calls it, if it is an output.
    label: str = ""

    @property
    def name(self) -> str:
        """For a reader. "output 0" is as good as the label "output_0", and a dict's key is better."""
        return self.node if re.fullmatch(r"(output(_\d+)?)?", self.label) else f"output {self.label!r}"

    @property
    def snr(self) -> float:
        """The float values' variance over the mean square error, in dB."""
        ratio = self.deviation / self.rms if self.rms else math.inf
        return 20 * math.log10(ratio) if ratio > 0 else -math.inf


@dataclass(repr=False)
class Accuracy:
    """Each list has the worst first. A layer's error includes what it inherits from those before it."""

    outputs: list[Difference]
    layers: list[Difference]
    # Layers that the float model has no tensor for.
    unmatched: list[str]
    sample_count: int
    float_metric: float | None = None
    deployed_metric: float | None = None

    def __repr__(self) -> str:
        rows = [*self.outputs, *self.layers[:_MAX_LISTED]]
        names = [printable(f"{row.node} ({row.module})" if row.module else row.name) for row in rows]
        width = max(map(len, names))
        lines = [f"Deployed against float, on {self.sample_count} samples"]
        if self.float_metric is not None:
            lines += [f"  Metric: {self.float_metric:.4g} in float, {self.deployed_metric:.4g} deployed"]
        lines += [f"  {'':<{width}} {'dB':>6} {'RMS error':>10} {'largest':>10}"]
        for name, row in zip(names, rows, strict=True):
            lines += [f"  {name:<{width}} {row.snr:6.1f} {row.rms:10.3g} {row.max_absolute:10.3g}"]
        lines += [f"  ... and {len(self.layers) - _MAX_LISTED} better layers"] * (len(self.layers) > _MAX_LISTED)
        lines += [f"  {len(self.unmatched)} layers have no tensor in the float model"] * bool(self.unmatched)
        return "\n".join(lines)


def _twins(quantizes: list[Node], program: ExportedProgram, source: ExportedProgram) -> list[Twin]:
    """quantize() has noted them. Another quantizer has left each operator where it was."""
    if noted := [Twin(**note(node, TWIN) | {"quantize": node.name}) for node in quantizes if note(node, TWIN)]:
        return noted
    by_site = {site: node.name for node, site in sites(source.graph.nodes).items()}
    names = {node: by_site.get(site) for node, site in sites(program.graph.nodes).items()}
    names |= {node: node.name for node in program.graph.find_nodes(op="placeholder")}
    found = ((node, names.get(node.all_input_nodes[0])) for node in quantizes)
    return [Twin(node=name, quantize=node.name, shape=node.meta["val"].shape) for node, name in found if name]


def _options_of(result: Result | None) -> CompileOptions:
    """Those that give the result's partitions again."""
    options = CompileOptions()
    if result is not None:
        options.CopyFrom(result.report.cache_key.options)
        if options.HasField("calibration"):
            raise BadModel("this result was calibrated by compile(). Give that call the option validation instead")
        options.program = options.program and PROGRAM_KIND_PREVIEW
    for field in ("converter", "validation", "states", "min_snr_db", "explain_memory", "c_header"):
        options.ClearField(field)
    return options


def _models(result: Result) -> list[bytes]:
    return [bytes(data) for name, data in sorted(result.artifacts.items()) if name.endswith(".tflite")]


def _requests(streams: Iterable[list[Sample]], output_bytes: int) -> Iterator[list[list[Sample]]]:
    request, size = [], 0
    for stream in streams:
        request.append(stream)
        size += len(stream) * (sum(x.nbytes for x in tensors_of(stream[0])) + 2 * output_bytes)
        if size > _MAX_BYTES:
            yield request
            request, size = [], 0
    yield from filter(None, [request])


def _with_an_axis(x: torch.Tensor) -> torch.Tensor:
    return x if x.dim() else x[None]


def _score(metric: Metric, rows: list[tuple[Sample, list[torch.Tensor]]]) -> float:
    rows = sorted(rows, key=lambda row: (row[0].item.index, row[0].part))
    cut = ([_with_an_axis(x)[: sample.rows] for x in outputs] for sample, outputs in rows)
    outputs = [torch.cat(output) for output in zip(*cut, strict=True)]
    labels = torch.cat([_with_an_axis(torch.as_tensor(sample.label)) for sample, _ in rows if not sample.part])
    return float(metric(outputs[0] if len(outputs) == 1 else tuple(outputs), labels))


def _sums(wanted: torch.Tensor, got: torch.Tensor) -> torch.Tensor:
    """The count, the values, their squares and the squared errors, each added up, and then the largest error."""
    wanted, got = wanted.double(), got.double()
    error = torch.where((got == wanted) | (got.isnan() & wanted.isnan()), 0, got - wanted).nan_to_num(math.inf).abs()
    finite = wanted.nan_to_num(0, 0, 0)
    return torch.tensor([len(error), finite.sum(), finite.dot(finite), error.dot(error), error.max()])


def _difference(index: int, label: str, sums: list[torch.Tensor]) -> Difference:
    mean, power, noise = (torch.stack(sums).sum(0)[1:4] / sum(row[0] for row in sums)).tolist()
    # For a constant, its size stands in.
    variance = power - mean**2 if power - mean**2 > 1e-10 * power else power
    return Difference(f"output {index}", "", noise**0.5, max(float(row[4]) for row in sums), variance**0.5, label)


def accuracy(
    model: nn.Module,
    program: ExportedProgram,
    inputs: Data,
    result: Result | None = None,
    *,
    metric: Metric | None = None,
    server: Client | str | None = None,
) -> Accuracy:
    """Runs the float `model` beside `program`, compiled as for `result`, on the samples one after the other.

    With a `metric`, each sample must have a label, as in (x, label).
    """
    require_program(program)
    form, stepper, states = InputForm(program), Stepper(program), passed_states(program)
    first, items = peek(items_of(inputs), "inputs")
    _, source = export_float(model, [Call(*form.unflatten(sample.inputs)) for sample in form.samples(first)][:4])
    quantizes = [node for node in program.graph.nodes if is_quantize(node) and node not in stepper.static]
    twins = _twins(quantizes, program, source)
    upload, more = GraphWriter(program).write(), _options_of(result)
    reference = Reference(graph=GraphWriter(source).message(), twins=twins)
    more.reference.CopyFrom(upload.add(memoryview(reference.SerializeToString())))

    types = [node.meta["val"] for node in stepper.outputs]
    samples = iter(counted(form.samples(items), "accuracy"))
    batches = iter(lambda: list(itertools.islice(samples, 16)), [])
    sums: list[list[torch.Tensor]] = [[] for _ in types]
    rows: dict[str, list[tuple[Sample, list[torch.Tensor]]]] = {"source": [], "deployed": []}
    layers: list[Any] = []
    count = 0
    for request in _requests(streams_of(samples) if states or stepper.state else batches, sum(x.nbytes for x in types)):
        run = [dataclasses.replace(sample, inputs=[]) for stream in request for sample in stream]
        if unlabelled := [sample.item.index for sample in run if metric and sample.label is None]:
            raise ValueError(f"the metric needs labels, and sample {unlabelled[0]} has none")
        options = Options(validation=as_file(request, "inputs"), convert=False, cache="skip")
        options["states"] = dict(states.items())
        with using(server) as client:
            measured = client.compile_upload(upload.copy(), options, class_name(program), more)
        # A converter may have moved operators, or asked for other strips.
        if result is not None and not result.report.has_microcode and _models(result) != _models(measured):
            raise BadModel("this result is not what the program compiles to. verify() runs a result as it is")
        arrays = {
            name: torch.from_numpy(x) for name, x in np.load(io.BytesIO(measured.artifacts["outputs.npz"])).items()
        }
        for index, own in enumerate(sums):
            own.append(_sums(arrays[f"source_{index}"], arrays[f"deployed_{index}"]))
        for side in rows if metric else []:
            by_output = [arrays[f"{side}_{i}"].view(-1, *like.shape).to(like.dtype) for i, like in enumerate(types)]
            rows[side] += [(sample, [x[at] for x in by_output]) for at, sample in enumerate(run)]
        layers, count = layers or list(measured.report.accuracy.worst_layers), count + len(run)

    by_name = {node.name: layer_of(node) for node in quantizes}
    compared = [
        Difference(by_name[x.node].name, module_of(by_name[x.node]), x.rms_error, x.max_error, x.deviation)
        for x in layers
    ]
    labels = output_labels(program) or [f"output_{index}" for index in range(len(types))]
    outputs = list(map(_difference, itertools.count(), labels, sums))
    # What quantize() has added, inside a norm for instance, is no layer of the model.
    missing = {node.name for node in source.graph.nodes} - {row.node for row in compared}
    unmatched = [
        node.name
        for node in dict.fromkeys(by_name.values())
        if node.name in missing and not str(node.target).endswith(("_copy.default", "_copy.Tensor"))
    ]
    scores = [_score(metric, side) for side in rows.values()] if metric else []
    by_snr = operator.attrgetter("snr")
    return Accuracy(sorted(outputs, key=by_snr), sorted(compared, key=by_snr), unmatched, count, *scores)
