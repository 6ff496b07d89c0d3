"""The backend that ExecuTorch calls for each partition, once it has cut the graph."""

import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from torch.export import ExportedProgram

from .client import Client, using
from .errors import BadModel, RequirementNotMet
from .options import Options
from .programs.writing import GraphWriter
from .proto.report_pb2 import Partition
from .result import Result

NAME = "NeutronBackend"
# In node.meta["custom"], which survives the cut. Compile specs would end up in the .pte.
MARK = "neutron_forge"


class Settings:
    """What a partitioner hands to its backend."""

    def __init__(
        self, server: Client | str | None, options: Options, folder: Path | None, results: list[Result]
    ) -> None:
        self.server, self.options, self.folder, self.results = server, options, folder, results
        self.key = id(self)
        _settings[self.key] = self


_settings: weakref.WeakValueDictionary[int, Settings] = weakref.WeakValueDictionary()


def bind_ports(payload: bytes, partition: Partition, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    """Rewrites a payload's maps from the partition's order of ports to that of the call's arguments, by name."""
    if sorted(outputs) != sorted(port.node for port in partition.outputs) or len(inputs) > 255:
        raise BadModel(
            f"a delegate returns {list(outputs)}, and its partition {[port.node for port in partition.outputs]}"
        )
    input_count, output_count = payload[:2]
    maps_at = 3 + input_count + output_count
    positions = payload[maps_at : maps_at + input_count + output_count]
    bound = [inputs.index(partition.inputs[position].node) for position in positions[:input_count]]
    bound += [outputs.index(partition.outputs[position].node) for position in positions[input_count:]]
    return (
        bytes([input_count, output_count, len(inputs)])
        + payload[3:maps_at]
        + bytes(bound)
        + payload[maps_at + len(bound) :]
    )


def _preprocess(program: ExportedProgram, compile_specs: Any) -> Any:
    marks = [node.meta["custom"][MARK] for node in program.graph.nodes if MARK in node.meta.get("custom", {})]
    if not marks or marks[0][0] not in _settings:
        raise BadModel(
            "this partition is not from neutron_forge.NeutronPartitioner. Use one Neutron partitioner in a process"
        )
    settings, tag = _settings[marks[0][0]], marks[0][1]
    with using(settings.server) as client:
        result = client.compile_upload(
            GraphWriter(program).write(tag), {**settings.options, "recovery": False, "keep_nodes": [], "keep_ops": []}
        )
    if len(result.partitions) != 1 or result.fallbacks or result.report.cpu_conversions:
        raise RequirementNotMet(
            f"{tag} does not compile on its own with the real weights. "
            f"Give the partitioner post_quantization_state_dict.\n{result}",
            result.report,
        )
    (partition,) = result.partitions
    inputs = [str(name) for name in program.graph_signature.user_inputs]
    outputs = [node.name for node in program.graph.output_node().args[0]]
    payload = bind_ports(result.artifacts[partition.payload], partition, inputs, outputs)
    settings.results.append(result)
    if settings.folder:
        (settings.folder / f"{tag}_pure.et.tflite").write_bytes(result.artifacts[partition.litert])
    if partition.kernel_selection:
        # Where NXP's backend leaves it.
        Path(f"_kernel_selection_{tag}.c").write_bytes(result.artifacts[partition.kernel_selection])
    return PreprocessResult(
        processed_bytes=payload,
        debug_handle_map={0: tuple(partition.debug_handles)} if partition.debug_handles else None,
    )


_classes: list[type] = []


def register() -> None:
    """ExecuTorch takes the last class of this name, and importing NXP's edge passes defines NXP's."""
    named = [backend for backend in BackendDetails.__subclasses__() if backend.__name__ == NAME]
    if not named or named[-1] not in _classes:
        # ExecuTorch holds them weakly.
        _classes.append(type(NAME, (BackendDetails,), {"preprocess": staticmethod(_preprocess)}))
