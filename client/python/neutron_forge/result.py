"""What a compile returns."""

import html
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor, json_format
from google.protobuf.message import Message

from .errors import RequirementNotMet
from .output import write_output
from .proto.graph_pb2 import Origin
from .proto.report_pb2 import Fallback, Partition, Report, Warning

if TYPE_CHECKING:
    from .running.deployed import DeployedModel
    from .samples import InputForm

_MAX_LISTED = 8


def printable(text: str) -> str:
    """A graph's names must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def locate(node: str, origin: Origin) -> str:
    place = ", ".join(filter(None, [origin.module, origin.file and f"{origin.file}:{origin.line}"]))
    return printable(f"{node} ({place})" if place else node)


def _size(count: int) -> str:
    return f"{count} B" if count < 1024 else f"{count / 1024:.1f} KiB" if count < 2**20 else f"{count / 2**20:.1f} MiB"


def _as_manifest(message: Message) -> dict[str, Any]:
    """As nforge writes it. Protocol Buffers' own JSON has 64-bit numbers as text."""

    def mend(values: dict[str, Any], kind: Any) -> dict[str, Any]:
        for name, value in values.items():
            declared = kind.fields_by_name[name]
            items = value if isinstance(value, list) else [value]
            if declared.message_type:
                items = [mend(item, declared.message_type) for item in items]
            elif declared.cpp_type in (
                descriptor.FieldDescriptor.CPPTYPE_INT64,
                descriptor.FieldDescriptor.CPPTYPE_UINT64,
            ):
                items = [int(item) for item in items]
            values[name] = items if isinstance(value, list) else items[0]
        return values

    return mend(
        json_format.MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True),
        message.DESCRIPTOR,
    )


@dataclass(frozen=True, repr=False)
class Result:
    """`report` is the message that docs/manifest.md describes, and `artifacts` are the files that it names."""

    report: Report
    artifacts: Mapping[str, bytes]
    cache_hit: bool = False
    # How the model that compile() was given is called.
    input_form: "InputForm | None" = field(default=None, compare=False)
    # The files that were read for it, which save() must not replace.
    sources: tuple[Path, ...] = field(default=(), compare=False)

    @property
    def partitions(self) -> list[Partition]:
        return list(self.report.partitions)

    @property
    def fallbacks(self) -> list[Fallback]:
        """The operators on the CPU, each with its reasons and its source line."""
        return list(self.report.fallbacks)

    @property
    def warnings(self) -> list[Warning]:
        # The generated stubs mistake this message for the built-in of its name.
        return list(self.report.warnings)  # type: ignore[arg-type]

    @property
    def pte(self) -> bytes:
        """The ExecuTorch program. Unless `deployable`, it is a preview that no board can run."""
        if not self.report.HasField("program"):
            raise RequirementNotMet("no .pte was asked for; see the option emit", self.report)
        return self.artifacts[self.report.program.pte]

    @property
    def tflite(self) -> bytes:
        """The whole model: the converted one if `deployable`, and else the one that the converter would get."""
        name = self.report.converted_model.tflite or self.report.whole_model.tflite
        if not name:
            raise RequirementNotMet("no .tflite was asked for; see the option emit", self.report)
        return self.artifacts[name]

    @property
    def deployable(self) -> bool:
        return self.report.HasField("converted_model") or (
            self.report.HasField("program") and self.report.program.backend in ("", "NeutronBackend")
        )

    @cached_property
    def _deployed(self) -> "DeployedModel":
        # It imports PyTorch.
        from .running.deployed import DeployedModel

        return DeployedModel(self)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the whole .tflite on LiteRT, or the .pte with LiteRT for the NPU, and returns a tensor or a tuple.

        The model's state carries over from call to call. With quantized_io, float inputs are quantized first, and
        the outputs are 8-bit.
        """
        outputs = self._deployed(
            self.input_form.flatten(args, kwargs) if self.input_form else [*args, *kwargs.values()]
        )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def reset(self) -> None:
        """Makes the next run() start from the model's initial state."""
        self._deployed.reset()

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the artifacts and manifest.json, as nforge writes its output folder."""
        manifest = json.dumps(_as_manifest(self.report), indent=1).encode()
        write_output(Path(folder), self.artifacts, manifest, self.sources)
        return Path(folder)

    def _headline(self) -> str:
        report, totals = self.report, self.report.totals
        count = len(report.partitions) or len(report.converted_model.neutron_graphs)
        # Rounded down, so that 100% means all.
        share = (
            f" and {1000 * totals.delegated_macs // totals.macs / 10:g}% of {totals.macs:,} MACs" if totals.macs else ""
        )
        model = f"{report.graph_name or 'The model'} for {report.target}"
        operators = f"{totals.delegated_nodes} of {totals.computing_nodes} operators{share}"
        return printable(f"{model}: {count} partition{'s' * (count != 1)}, {operators} on the NPU")

    def _work(self) -> list[str]:
        totals = self.report.totals
        time = f"The NPU takes at least {1e3 * totals.least_npu_seconds:.3g} ms: a lower bound, from its MACs alone."
        rest = f"The CPU computes {totals.cpu_elements:,} elements, with {totals.macs - totals.delegated_macs:,} MACs."
        # It is 0 for a chip whose speed is not known.
        has_time = totals.least_npu_seconds > 0 or not totals.delegated_macs
        work = ([time] * has_time + [rest]) * bool(self.partitions)
        return [printable(self.report.assumptions)] * bool(self.report.assumptions) + work

    def _tables(self) -> Iterator[tuple[list[str], list[list[str]]]]:
        """Each as its headings and its rows."""
        yield (
            ["Partition", "Layers", "MACs", "Weights", "Scratch" if self.report.has_microcode else "Scratch (est.)"],
            [
                [
                    printable(p.litert),
                    str(len(p.layers)),
                    f"{p.macs:,}",
                    _size(p.weight_bytes),
                    _size(p.microcode.scratch_bytes if p.payload else p.scratch_bytes),
                ]
                for p in self.partitions
            ],
        )
        memory = self.report.memory
        parts = {
            "Flash": memory.flash,
            "SRAM": memory.sram,
            "  payloads": memory.payloads,
            "  planned buffer": memory.planned_buffer,
            "  temporary pool": memory.temporary_pool,
        }
        yield (
            ["Memory", "Size", "Figure"],
            [[name, _size(part.bytes), "exact" if part.exact else "estimated"] for name, part in parts.items()]
            * self.report.HasField("memory"),
        )
        accuracy = self.report.accuracy
        kind = "calibration" if accuracy.on_calibration_samples else "validation"
        yield (
            [f"Accuracy on {accuracy.samples} {kind} samples", "Signal to noise", "Top class"],
            [
                [
                    printable(output.name),
                    f"{output.snr_db:.1f} dB",
                    f"the same top class in {output.top_class_agreement:.1%}" * output.HasField("top_class_agreement"),
                ]
                for output in accuracy.outputs
            ],
        )
        yield (
            ["The layers that lose the most", "Signal to noise"],
            [
                [locate(each.node, each.origin), f"{each.own_snr_db:.1f} dB on its own"]
                for each in accuracy.worst_layers[:3]
            ],
        )
        roots = [
            (f, reason)
            for f in self.fallbacks
            for reason in f.reasons
            if not reason.caused_by and reason.code != "cpu_target"
        ]
        yield (
            ["On the CPU", "Why", "What to change"],
            [[locate(f.node, f.origin), printable(f"{r.message} [{r.code}]"), printable(r.advice)] for f, r in roots],
        )
        yield (
            ["Warning", "About"],
            [[printable(f"{w.message} [{w.code}]"), locate(w.node, w.origin)] for w in self.warnings],
        )

    def summary(self) -> str:
        lines = [self._headline(), printable(self.report.contents), *self._work()]
        for headings, rows in self._tables():
            lines += [""] * bool(rows)
            if rows and headings[0] in ("Partition", "Memory"):
                lines += [
                    f"  {row[0]:<22}" + "".join(f"{cell:>15}" for cell in row[1:])
                    for row in [headings, *rows[:_MAX_LISTED]]
                ]
            elif rows:
                lines += [f"{headings[0]}:", *("  " + "\n    ".join(filter(None, row)) for row in rows[:_MAX_LISTED])]
            lines += [f"  ... and {len(rows) - _MAX_LISTED} more"] * (len(rows) > _MAX_LISTED)
        return "\n".join(lines)

    __repr__ = summary

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
                + "</tr>"
            )

        tables = [
            f"<table>{row(headings, 'th')}{''.join(row(cells, 'td') for cells in rows)}</table>"
            for headings, rows in self._tables()
            if rows
        ]
        return f"<p><b>{html.escape(self._headline())}</b><br>{html.escape(self.report.contents)}</p>{''.join(tables)}"
