"""In-place operators, and which tensors see what they write."""

import copy

import pytest
import torch
from torch import nn

from neutron_forge.programs.writing import GraphWriter
from tests.python.models import Lambda
from tests.support.compiled import nforge
from tests.support.pte import compile_program, load

SOURCES = {
    "contiguous": lambda x: x * 2,
    "transposed": lambda x: x.transpose(0, 3) * 2,
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last) * 2,
}
VIEWS = [
    lambda h: h.reshape(-1),
    lambda h: h.transpose(0, 3).reshape(-1),
    lambda h: h.transpose(1, 2).flatten(1),
    lambda h: h.permute(0, 2, 3, 1).flatten(1, 2),
    lambda h: h.permute(0, 2, 3, 1).reshape(2, -1)[1],
    lambda h: h[:, 1:].flatten(1),
    lambda h: h[:, 1:].flatten(0, 1),
    lambda h: h[..., ::2].flatten(2),
    lambda h: h[:, :, 1].reshape_as(h[:, :, 0].flatten(1)),
    lambda h: h[0, :1].expand(2, -1, -1).flatten(),
    lambda h: h.narrow(-1, -2, 1),
    lambda h: h.split([1, 2], 1)[1],
    lambda h: h.chunk(2, -2)[1].flatten(2),
    lambda h: h.unbind(-2)[2],
    lambda h: h.to(torch.float32, copy=True),
    lambda h: h.to(torch.float32),
]


def both_ways(program, folder):
    """From the .pt2, and from the graph that the Python package sends."""
    torch.export.save(program, folder / "model.pt2")
    upload = GraphWriter(program).write()
    (folder / "graph.pb").write_bytes(upload._blobs[upload.file.sha256])
    return folder / "model.pt2", folder / "graph.pb"


@pytest.mark.parametrize("source", SOURCES)
def test_a_write_reaches_the_source_exactly_where_pytorch_has_a_view(source, tmp_path):
    def run(m, x):
        sources = [SOURCES[source](x) for _ in VIEWS]
        return [view(h).add_(100) * 1 for view, h in zip(VIEWS, sources, strict=True)] + sources

    x = torch.randn(2, 3, 4, 2)
    for path in both_ways(torch.export.export(Lambda(run), (x,)), tmp_path):
        torch.testing.assert_close(load(compile_program(path, tmp_path, "--target=cpu")[0])(x), run(None, x))


@pytest.mark.parametrize(
    "parts",
    [lambda h: h.unbind(-2), lambda h: h.split(2, 1), lambda h: h.chunk(21, 1), lambda h: h.split([1] * 39 + [2], 1)],
)
def test_writes_to_many_parts_of_one_tensor(parts, tmp_path):
    def run(m, x):
        h = x * 2
        rows = parts(h)
        for index, row in enumerate(rows):
            row.add_(index)
        h.mul_(3)
        return h, rows[1] * 1, rows[-1] * 1

    x = torch.randn(2, 41, 3)
    for path in both_ways(torch.export.export(Lambda(run), (x,)), tmp_path):
        torch.testing.assert_close(load(compile_program(path, tmp_path, "--target=cpu")[0])(x), run(None, x))


@pytest.mark.parametrize(("other", "overlaps"), [(slice(1, None), True), (slice(2, None), False)])
def test_buffers_in_one_storage(tmp_path, other, overlaps):
    whole = torch.arange(12.0).view(3, 4)
    model = Lambda(lambda m, x: m.a.add_(x).sum() + m.b, a=nn.Buffer(whole[:, :2]), b=nn.Buffer(whole[:, other]))
    x = torch.randn(3, 2)
    for path in both_ways(torch.export.export(copy.deepcopy(model), (x,)), tmp_path):
        run = nforge("compile", path, "--out", tmp_path / "out", "--target=cpu")
        assert (run.returncode, "shares memory with 'b_b'" in run.stderr) == (3 * overlaps, overlaps)
        if not overlaps:
            method, reference = load((tmp_path / "out/model.pte").read_bytes()), copy.deepcopy(model)
            torch.testing.assert_close([method(x)[0] for _ in range(2)], [reference(x) for _ in range(2)])


def test_a_convolution_of_a_constant_for_the_cpu(tmp_path):
    model = Lambda(lambda m, x: x + m.conv(m.grid), conv=nn.Conv1d(2, 3, 1), grid=nn.Buffer(torch.randn(1, 2, 4)))
    x = torch.randn(1, 3, 4)
    path, _ = both_ways(torch.export.export(model, (x,)), tmp_path)
    torch.testing.assert_close(load(compile_program(path, tmp_path, "--target=cpu")[0])(x)[0], model(x))
