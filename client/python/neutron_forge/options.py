"""A request's options, under the names of nforge's flags."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsIndex, TypedDict, TypeVar

from .errors import BadModel
from .proto import compile_service_pb2 as service
from .proto import options_pb2 as proto
from .sample_files import SampleSource

T = TypeVar("T")
_QUOTED = "'[^']*'"


class Port(TypedDict, total=False):
    """What nforge's --port says of one input or output, but for a fixed value."""

    type: Literal["int32", "uint8", "int8"]
    channels_last: bool
    mean: float | Sequence[float]
    std: float | Sequence[float]


class Options(TypedDict, total=False):
    """docs/cli.md and docs/converter.md describe each."""

    target: str
    calibration: SampleSource
    validation: SampleSource
    keep_float: Sequence[str]
    min_snr: float | None
    states: Mapping[str | int, str | int]
    emit: Literal["pte", "preview-pte", "tflite"] | None
    c_header: bool
    name: str
    input_shapes: Mapping[str, Sequence[int]]
    start_at: Sequence[str]
    stop_at: Sequence[str]
    ports: Mapping[str, "Port | float"]
    rewrites: Literal["all", "exact", "none"]
    layout_conversion: Literal["model", "runtime"]
    keep_nodes: Sequence[str]
    keep_ops: Sequence[str]
    allow_no_op_partitions: bool
    quantized_io: bool
    require_full_delegation: bool
    max_flash: int
    max_sram: int
    max_total_flash: int
    max_total_sram: int
    explain_memory: bool
    convert: bool
    converter_version: str
    fetch_constants_to_sram: bool
    use_sequencer: bool
    profiling: bool
    kernel_selection: bool
    recovery: bool
    cache: Literal["use", "skip", "refresh"]
    priority: int
    compiler_version: str
    report: bool


def _choice(options: Options, name: str, choices: Mapping[Any, T]) -> T:
    """The first is the default."""
    value = options.get(name, next(iter(choices)))
    if value not in list(choices):
        raise BadModel(f"{name} is {value!r}, and must be one of {list(choices)}")
    return choices[value]


def _size(options: Options, name: str) -> Any:
    value = options.get(name)
    if not isinstance(value, SupportsIndex | None):
        raise TypeError(f"{name} is {value!r}, and must be a whole number of bytes, such as 64 * 1024")
    return value


def _patterns(given: Sequence[str]) -> list[str]:
    # A lone string would otherwise be taken letter by letter, and match nearly everything.
    return [given] if isinstance(given, str) else [str(pattern) for pattern in given]


def _port(name: str, change: Port | float) -> proto.PortChange:
    if not isinstance(change, Mapping):
        return proto.PortChange(name=name, value=change)
    if unknown := change.keys() - Port.__annotations__.keys():
        raise TypeError(f"a port has no {min(unknown)!r}, only {', '.join(Port.__annotations__)}")
    mean, std = (x if isinstance(x, Iterable) else [x] for x in (change.get("mean", []), change.get("std", [])))
    kind = f"DATA_TYPE_{change.get('type', 'unspecified').upper()}"
    return proto.PortChange(name=name, type=kind, channels_last=change.get("channels_last"), mean=mean, deviation=std)


def to_messages(options: Options) -> tuple[proto.CompileOptions, service.JobOptions]:
    """Without the samples, which are part of the upload."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(Options.__annotations__)}")
    programs = {
        None: proto.PROGRAM_KIND_UNSPECIFIED,
        "pte": proto.PROGRAM_KIND_DEPLOYABLE,
        "preview-pte": proto.PROGRAM_KIND_PREVIEW,
        "tflite": proto.PROGRAM_KIND_UNSPECIFIED,
    }
    compiling = proto.CompileOptions(
        target=options.get("target"),
        program=_choice(options, "emit", programs),
        tflite=options.get("emit") == "tflite",
        input_shapes=[
            proto.InputShape(name=name, shape=shape) for name, shape in options.get("input_shapes", {}).items()
        ],
        start_at=_patterns(options.get("start_at", [])),
        stop_at=_patterns(options.get("stop_at", [])),
        ports=[_port(name, change) for name, change in options.get("ports", {}).items()],
        keep_float=_patterns(options.get("keep_float", [])),
        min_snr_db=options.get("min_snr"),
        states=[proto.PassedState(input=str(a), output=str(b)) for a, b in options.get("states", {}).items()],
        c_header=options.get("c_header", False),
        name=options.get("name", ""),
        rewrites=_choice(
            options,
            "rewrites",
            {"all": proto.REWRITES_UNSPECIFIED, "exact": proto.REWRITES_EXACT, "none": proto.REWRITES_NONE},
        ),
        layout_conversion=_choice(
            options,
            "layout_conversion",
            {"model": proto.LAYOUT_CONVERSION_UNSPECIFIED, "runtime": proto.LAYOUT_CONVERSION_RUNTIME},
        ),
        keep_nodes_on_cpu=_patterns(options.get("keep_nodes", [])),
        keep_operators_on_cpu=_patterns(options.get("keep_ops", [])),
        allow_no_op_partitions=options.get("allow_no_op_partitions", False),
        quantized_io=options.get("quantized_io", False),
        require_full_delegation=options.get("require_full_delegation", False),
        max_flash_bytes=_size(options, "max_flash"),
        max_sram_bytes=_size(options, "max_sram"),
        max_total_flash_bytes=_size(options, "max_total_flash"),
        max_total_sram_bytes=_size(options, "max_total_sram"),
        explain_memory=options.get("explain_memory", False),
        converter=proto.ConverterOptions(
            skip=not options.get("convert", True),
            version=options.get("converter_version"),
            fetch_constants_to_sram=options.get("fetch_constants_to_sram", False),
            use_sequencer=options.get("use_sequencer", False),
            profiling=options.get("profiling", False),
            kernel_selection=options.get("kernel_selection", False),
            no_recovery=not options.get("recovery", True),
        ),
    )
    cache = _choice(
        options,
        "cache",
        {
            "use": service.CACHE_POLICY_UNSPECIFIED,
            "skip": service.CACHE_POLICY_SKIP,
            "refresh": service.CACHE_POLICY_REFRESH,
        },
    )
    # The job lingers for the first retries.
    return compiling, service.JobOptions(
        cache=cache,
        priority=options.get("priority"),
        linger_seconds=3,
        documents=True,
        report_page=options.get("report", False),
        compiler_version=options.get("compiler_version"),
    )


def for_diagnostics(options: Options) -> Options:
    """The same partitions, with nothing that could fail."""
    return Options(
        target=options.get("target", ""),
        input_shapes=options.get("input_shapes", {}),
        start_at=options.get("start_at", []),
        stop_at=options.get("stop_at", []),
        ports=options.get("ports", {}),
        calibration=options.get("calibration"),
        keep_float=options.get("keep_float", []),
        states=options.get("states", {}) if options.get("calibration") is not None else {},
        rewrites=options.get("rewrites", "all"),
        layout_conversion=options.get("layout_conversion", "model"),
        keep_nodes=options.get("keep_nodes", []),
        keep_ops=options.get("keep_ops", []),
        allow_no_op_partitions=options.get("allow_no_op_partitions", False),
        convert=False,
        compiler_version=options.get("compiler_version", ""),
    )


_KEYWORDS = {name.replace("_", "-"): name for name in Options.__annotations__} | {
    "state": "states",
    "port": "ports",
    "keep-node": "keep_nodes",
    "keep-op": "keep_ops",
    "input-shape": "input_shapes",
    "verbose": "result.report",
}


def in_python_terms(text: str) -> str:
    """The compiler's advice names nforge's flags."""

    def as_list(flags: re.Match[str]) -> str:
        return f"{_KEYWORDS[flags[1]]}=[{', '.join(re.findall(_QUOTED, flags[0]))}]"

    def as_keyword(flag: re.Match[str]) -> str:
        is_in_command = re.search(r"'nforge [^']*$", flag.string[: flag.start()])
        if flag[1] not in _KEYWORDS or is_in_command:
            return flag[0]
        return _KEYWORDS[flag[1]] + (f"={flag[2]}" if flag[2] else f"={flag[3]!r}" if flag[3] else "")

    text = re.sub(rf"--(keep-float|keep-node|keep-op|stop-at) {_QUOTED}(?: --\1 {_QUOTED})*", as_list, text)
    return re.sub(r"(?<![\w'-])--([a-z-]+)(?:[ =](-?\d+(?:\.\d+)?)\b|=([a-z-]+))?", as_keyword, text)
