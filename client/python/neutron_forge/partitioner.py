"""A drop-in for ExecuTorch's NeutronPartitioner."""

import functools
import os
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import torch
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.utils import tag_constant_data
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.fx import Node

from . import backend
from .client import Client, using
from .errors import BadModel, RequirementNotMet
from .options import Options, for_diagnostics
from .programs.writing import GraphWriter, constants_of
from .result import Result

# Added to the name of a node that must stay on the CPU, where the diagnostics then show it.
_SHARES = " (it shares a float operand with another partition or the CPU)"


@dataclass
class CustomDelegationOptions:
    allow_no_op_partitions: bool = False


def generate_neutron_compile_spec(
    config: str = "imxrt700",
    system_config: str | None = None,
    extra_flags: str | None = None,
    intermediates_dir: str | os.PathLike[str] | None = None,
    operators_not_to_delegate: Sequence[str] | None = None,
    use_neutron_for_format_conversion: bool = True,
    fetch_constants_to_sram: bool = False,
    dump_kernel_selection_code: bool = False,
    use_profiling: bool = False,
) -> list[Any]:
    """With the parameters of NXP's function, which also ignores `system_config`."""
    values = {
        "target": config,
        "compile_flags": extra_flags or "",
        "intermediates_dir": intermediates_dir,
        "operators_not_to_delegate": ",".join(operators_not_to_delegate or []),
        "use_neutron_for_format_conversion": use_neutron_for_format_conversion,
        "fetch_constants_to_sram": fetch_constants_to_sram,
        "dump_kernel_selection_code": dump_kernel_selection_code,
        "use_profiling": use_profiling,
    }
    return [CompileSpec(key, str(value).encode()) for key, value in values.items()]


def _options_in(specs: Mapping[str, str]) -> Options:
    if specs.get("compile_flags"):
        raise BadModel("no flags can be passed to the converter")
    return Options(
        target=specs.get("target", "imxrt700"),
        keep_nodes=specs.get("operators_not_to_delegate", "").split(","),
        layout_conversion="runtime" if specs.get("use_neutron_for_format_conversion") == "False" else "model",
        fetch_constants_to_sram=specs.get("fetch_constants_to_sram") == "True",
        kernel_selection=specs.get("dump_kernel_selection_code") == "True",
        profiling=specs.get("use_profiling") == "True",
    )


def _is_fake(tensor: object) -> bool:
    return isinstance(tensor, FakeTensor)


class NeutronPartitioner(Partitioner):  # type: ignore[misc]
    """It takes the arguments of NXP's, and needs no `neutron_target_spec`.

    `results` gets each method's diagnostics, and `delegates` each partition's artifacts.
    """

    def __init__(
        self,
        compile_spec: Sequence[Any] = (),
        neutron_target_spec: object = None,
        custom_delegation_options: CustomDelegationOptions | None = None,
        post_quantization_state_dict: Mapping[str, torch.Tensor] | None = None,
        preserve_ops: Sequence[Any] | None = None,
        check_op_support: Callable[[Node], bool] | None = None,
        *,
        server: Client | str | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__()
        if own := options.keys() & {"emit", "c_header", "quantized_io", "convert"}:
            raise TypeError(f"{min(own)} is not for a partitioner: ExecuTorch writes the program")
        specs = {spec.key: spec.value.decode() for spec in compile_spec}
        no_ops = bool(custom_delegation_options and custom_delegation_options.allow_no_op_partitions)
        self._options: Options = {**_options_in(specs), "allow_no_op_partitions": no_ops, **options}
        self._server = server
        self.preserve_ops, self.check_op_support = list(preserve_ops or []), check_op_support
        self.results: list[Result] = []
        self.delegates: list[Result] = []
        folder = specs.get("intermediates_dir", "None")
        self._settings = backend.Settings(
            server, self._options, None if folder == "None" else Path(folder), self.delegates
        )
        self._given_state = post_quantization_state_dict or {}
        # The real weights of the programs that were seen last.
        self._states: deque[Mapping[str, torch.Tensor]] = deque(maxlen=64)

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[Any], Callable[[Node], bool]]:
        # partition() sees fake weights, and this hook the real ones.
        if not any(map(_is_fake, ep.state_dict.values())):
            self._states.appendleft(dict(ep.state_dict))

        @functools.cache
        def delegated() -> set[str]:
            return set(self._divide(ep, for_diagnostics(self._options))[1])

        def is_preserved(node: Node) -> bool:
            is_wanted = node.target in self.preserve_ops and (
                self.check_op_support is None or self.check_op_support(node)
            )
            return is_wanted and node.name in delegated()

        return self.preserve_ops, is_preserved

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        result, owners = self._divide(exported_program, self._options)
        self.results.append(result)
        if result.partitions and not result.report.has_microcode:
            raise RequirementNotMet(
                "a NeutronBackend delegate needs microcode, and the daemon has no converter; see --converter",
                result.report,
            )
        for partition in result.partitions:
            for port in (*partition.inputs, *partition.outputs):
                if port.data_type != "int8":
                    raise RequirementNotMet(
                        f"{port.node} is {port.data_type}, and a delegate takes int8. Use int8, or compile()",
                        result.report,
                    )
        backend.register()
        # Tags must differ between methods, and from those of another partitioner.
        tags = [f"neutron{len(self.results) - 1}_{index}" for index in range(len(result.partitions))]
        for node in exported_program.graph.nodes:
            if node.name in owners:
                node.meta["delegation_tag"] = tags[owners[node.name]]
                node.meta["custom"] = {
                    **node.meta.get("custom", {}),
                    backend.MARK: (self._settings.key, tags[owners[node.name]]),
                }
        tag_constant_data(exported_program)
        # Without "output_format", NXP's class fails loudly if ExecuTorch picks it.
        facts = {"target": result.report.target, "converter_version": result.report.converter_version}
        spec = DelegationSpec(backend.NAME, [CompileSpec(key, value.encode()) for key, value in facts.items()])
        return PartitionResult(exported_program, dict.fromkeys(tags, spec))

    def _divide(self, program: ExportedProgram, options: Options) -> tuple[Result, dict[str, int]]:
        """The result, and the partition of each node that has one."""
        constants = self._real_constants(program)
        aliases: dict[str, str] = {}
        with using(self._server) as client:
            while True:
                kept: Options = {**options, "keep_nodes": [*options.get("keep_nodes", []), *[_SHARES] * bool(aliases)]}
                upload = GraphWriter(program, constants, aliases).write()
                # The converter is slow, so it sees only a division that ExecuTorch can cut.
                for attempt in [for_diagnostics(kept), kept][: 1 + options.get("convert", True)]:
                    result = client.compile_upload(upload, attempt)
                    owners = {
                        name.removesuffix(_SHARES): index
                        for index, partition in enumerate(result.partitions)
                        for name in partition.nodes
                    }
                    if stranded := set(_readers_of_shared_nodes(program, result, owners)) - aliases.keys():
                        aliases |= {name: name + _SHARES for name in stranded}
                        break
                else:
                    return result, owners

    def _real_constants(self, program: ExportedProgram) -> dict[str, torch.Tensor]:
        constants = constants_of(program)
        targets = {spec.arg.name: str(spec.target) for spec in program.graph_signature.input_specs}
        fakes = {name: tensor for name, tensor in constants.items() if _is_fake(tensor)}

        def fits(state: Mapping[str, torch.Tensor], name: str) -> bool:
            real = state.get(targets[name])
            return real is not None and (real.shape, real.dtype) == (fakes[name].shape, fakes[name].dtype)

        state = max([self._given_state, *self._states], key=lambda state: sum(fits(state, name) for name in fakes))
        unknown = [name for name in fakes if not fits(state, name)]
        for name, fake in fakes.items():
            # Plausible values: the backend gets the real ones.
            guess = 0.01 if fake.is_floating_point() else int(fake.dtype == torch.int8 and fake.dim() > 1)
            constants[name] = (
                torch.full(fake.shape, guess, dtype=fake.dtype) if name in unknown else state[targets[name]]
            )
        if unknown:
            warnings.warn(
                "the weights are not known while partitioning; pass post_quantization_state_dict", stacklevel=2
            )
        return constants


def _readers_of_shared_nodes(program: ExportedProgram, result: Result, owners: Mapping[str, int]) -> Iterator[str]:
    """The compiler repeats a dequantize wherever it is needed, but ExecuTorch gives each node to one side.

    Yields the delegated readers of such a node.
    """
    listed = Counter(name.removesuffix(_SHARES) for partition in result.partitions for name in partition.nodes)
    ports = {port.node for partition in result.partitions for port in partition.outputs}
    # What is computed from constants cannot be kept on the CPU by name, so its readers are in turn.
    stranded: set[Node] = set()
    static: set[Node] = set()
    inputs = set(program.graph_signature.user_inputs)
    for node in program.graph.nodes:
        if node.name not in inputs and static.issuperset(node.all_input_nodes):
            static.add(node)
    for node in program.graph.nodes:
        if node.name not in owners or node.name in ports:
            continue
        readers = [user for user in node.users if "_assert_" not in user.name]
        if (
            node in stranded
            or listed[node.name] > 1
            or any(owners.get(user.name) != owners[node.name] for user in readers)
        ):
            stranded.update(user for user in readers if user in static)
            yield from (user.name for user in readers if user.name in owners)
