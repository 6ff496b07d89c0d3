"""Quantizes a small keyword spotter with random weights, and saves it as keyword_spotter.pt2.

It needs torch, torchao and executorch. Any PT2E quantizer for int8 will do; this uses XNNPACK's.
"""

import sys
from pathlib import Path

import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

HERE = Path(__file__).resolve().parent


class KeywordSpotter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, 16, (5, 3), stride=2, padding=(2, 1))
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.pointwise = nn.Conv2d(16, 16, 1)
        self.classifier = nn.Linear(16, 12)

    def forward(self, spectrogram: torch.Tensor) -> torch.Tensor:
        x = self.stem(spectrogram).relu()
        x = x + self.pointwise(nn.functional.silu(self.depthwise(x)))
        scores = self.classifier(x.mean((2, 3)))
        return nn.functional.log_softmax(scores, dim=1)


def main(path: Path) -> None:
    torch.manual_seed(0)
    inputs = (torch.randn(1, 1, 49, 10),)
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
    prepared = prepare_pt2e(torch.export.export(KeywordSpotter().eval(), inputs).module(), quantizer)
    for _ in range(16):  # A real model calibrates on real data here.
        prepared(torch.randn(1, 1, 49, 10))
    program = torch.export.export(convert_pt2e(prepared), inputs)

    # The file is committed, so it keeps only this script's frames, and without their folder.
    for node in program.graph.nodes:
        frames = node.meta.pop("stack_trace", "").replace(f"{HERE}/", "").split("File ")
        node.meta["stack_trace"] = "".join(f"File {frame}" for frame in frames if frame.startswith('"make_'))
        node.meta.pop("from_node", None)
    torch.export.save(program, path)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE / "keyword_spotter.pt2")
