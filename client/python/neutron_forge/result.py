"""What a compile returns."""

import html
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import RequirementNotMet
from .output import write_output
from .proto.report_pb2 import Fallback, Partition, Report, Warning

if TYPE_CHECKING:
    from .running.deployed import DeployedModel
    from .running.whole_model import WholeModelRunner
    from .samples import InputForm


def printable(text: str) -> str:
    """A graph's names must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@dataclass(frozen=True, repr=False)
class Result:
    """`report` is the message that docs/manifest.md describes, and `artifacts` are the files that it names."""

    report: Report
    artifacts: Mapping[str, bytes]
    cache_hit: bool = False
    # What nforge would write and print.
    manifest: bytes = field(default=b"", compare=False)
    text: str = field(default="", compare=False)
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

    @cached_property
    def _whole_model(self) -> "WholeModelRunner":
        from .running.whole_model import WholeModelRunner

        return WholeModelRunner(self)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the whole .tflite on LiteRT, or the .pte with LiteRT for the NPU, and returns a tensor or a tuple.

        The model's state carries over from call to call. With quantized_io, float inputs are quantized first, and
        the outputs are 8-bit. A file's .tflite needs no PyTorch: it gives NumPy's arrays if it is given those.
        """
        inputs = self.input_form.flatten(args, kwargs) if self.input_form else [*args, *kwargs.values()]
        has_tensors = self.input_form or any(hasattr(x, "detach") for x in inputs)
        outputs: Any = (self._deployed if has_tensors or not self.report.whole_model.tflite else self._whole_model)(
            inputs
        )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def reset(self) -> None:
        """Makes the next run() start from the model's initial state."""
        for runner in filter(None, map(vars(self).get, ["_deployed", "_whole_model"])):
            runner.reset()

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the artifacts and manifest.json, as nforge writes its output folder."""
        write_output(Path(folder), self.artifacts, self.manifest, self.sources)
        return Path(folder)

    def summary(self) -> str:
        return self.text

    __repr__ = summary

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.text)}</pre>"
