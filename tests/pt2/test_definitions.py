"""Every operator that is spelled with others gives PyTorch's result, in a .pte and in a .tflite."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.formats.runtimes import compile_whole, litert
from tests.pt2.test_cpu_kernels import Function
from tests.support.manual import SPELLED_OPERATORS
from tests.support.pte import compile_program, load

aten = torch.ops.aten
SHAPE = (2, 4, 6, 5)
FIXED = torch.Generator().manual_seed(1)
FILTERS, ROWS = torch.randn(3, 2, 2, 2, 2, generator=FIXED), torch.tensor([3, 0])


def best(x, axis=1):
    """Indices that are known only when the model runs."""
    return x.argmax(axis, keepdim=True)


def recurrent(layer, state):
    layer.requires_grad_(False)

    def run(x, _):
        first = None if state is None else state(x[:, :, :3, 0].contiguous())
        return torch.utils._pytree.tree_leaves(
            layer(x[0, ..., :4] if hasattr(layer, "mode") else x[0, :, 0, :4], first)
        )

    return run


GROUPS = {
    "aliases": lambda x, y: [
        *(
            getattr(torch, name)(x)
            for name in ["absolute", "arctan", "fix", "negative", "positive", "ravel", "sgn", "fliplr", "flipud"]
        ),
        *(
            getattr(torch, name)(x, y)
            for name in ["arctan2", "divide", "multiply", "subtract", "true_divide", "max", "min"]
        ),
        *(getattr(torch, name)(x, y) for name in ["greater", "greater_equal", "less", "less_equal", "not_equal"]),
        *(x.clip(-0.5, 0.2), x.clip(y), x.clamp(y, y + 1), x.clamp_min(y), x.clamp_max(y), x.tanh().arcsin()),
        *(x.swapaxes(1, 2), x.swapdims(0, 3), x.movedim(1, 3), x.moveaxis((0, 1), (2, 0)), x.mT),
    ],
    "arithmetic": lambda x, y: [
        *(x.lerp(y, 0.3), x.lerp(y, x), x.addcmul(x, y, value=2), x.addcdiv(x, y.abs() + 1), x.hypot(y), x.frac()),
        *(x.logaddexp(y), x.sigmoid().logit(), x.erfc(), x.deg2rad(), x.rad2deg(), (x.abs() + 1.1).acosh()),
        *(
            x.log().nan_to_num(1),
            x.log().isfinite(),
            functional.glu(x, 1),
            x.diff(dim=2),
            x.masked_fill(x > y, y.max()),
        ),
    ],
    "reductions": lambda x, y: [
        *(x.logsumexp((1, 3)), x.prod(1), x.std(2), x.var(), x.min(), *x.aminmax(dim=1), *x.max(1), *x.min(-1, True)),
        *(*torch.std_mean(x, (1, 2)), *torch.var_mean(x, 3, correction=0), (x > 1).any(1), (x > -2).all((2, 3))),
        *(functional.cosine_similarity(x, y), torch.linalg.norm(x, dim=1), torch.cdist(x, y), torch.pdist(x[0, 0])),
    ],
    "logic": lambda x, y: [(x > 0) ^ (y > 0), torch.logical_xor(x > 0, y > 0), best(x) * 3 - best(y) // 2, best(x) % 2],
    "products": lambda x, y: [
        *(torch.einsum(formula, x, y) for formula in ("bchw,bdhw->bcd", "...w,...w->...", "abcd,ebcf->fa")),
        *(torch.einsum("aab->b", x[:, :2, 0]), x[0, 0].mv(y[0, 0, 0]), x[0, 0, 0].dot(y[0, 0, 0])),
        *(x[0, 0, :, :1].addbmm(x[0], y[0].mT, beta=2), x[0, ..., :1].baddbmm(x[0], y[0].mT, alpha=3)),
    ],
    "moving": lambda x, y: [
        *(x.tile(2, 1), x.repeat_interleave(3, 1), x.repeat_interleave(ROWS + 1, 0, output_size=5), x.unfold(2, 3, 2)),
        *(torch.hstack([x, y]), torch.vstack([x, y]), torch.dstack([x, y]), *x.tensor_split(3, 3), *x.hsplit(2)),
        *(x.diagonal(1, 1, 2), x.as_strided((3, 4), (7, 2), 1), x.tril(), x.triu(1), x[:, :1].broadcast_to(SHAPE)),
        *(*torch.meshgrid(x[0, 0, 0], y[0, :, 0, 0], indexing="xy"), torch.ones_like(x) + x.new_full([5], 2)),
        x + torch.eye(6, 5) + torch.linspace(0, 1, 5),
    ],
    "indexed writes": lambda x, y: [
        *(x.scatter(1, best(y), y), x.scatter(2, best(y, 2), 7.0), x.scatter_add(1, best(y), y)),
        *(x.scatter_reduce(1, best(y), y, "amax"), x.index_copy(1, ROWS, y[:, :2]), x.index_fill(1, ROWS, 2)),
        *(x.index_copy(2, y[0, 0, :, 0].argmax()[None], y[:, :, :1]), x.index_add(1, ROWS, y[:, :2], alpha=2)),
        *(
            x.index_put((ROWS % 2, ROWS), y[0, :2]),
            x.select_scatter(y[:, 0], 1, 2),
            x.slice_scatter(y[:, :2], 1, 0, 4, 2),
        ),
    ],
    "indexed reads": lambda x, y: [
        *(x.take(best(y)), x.take_along_dim(best(y), 1), functional.one_hot(y.argmax(1), 4), *x.sort(2), x.argsort(1)),
        functional.embedding_bag(y[0].argmax(0), x[0, 0], mode="mean"),
    ],
    "volumes": lambda x, y: [
        *(functional.conv3d(x[None], FILTERS, padding=1), functional.max_pool3d(x, 2), functional.avg_pool3d(x, 2, 1)),
        *(functional.adaptive_avg_pool3d(x, (3, 2, 2)), functional.pad(x, (1, 0, 2, 1, 1, 1), "replicate")),
        *(functional.interpolate(x[None], (5, 4, 7), mode=mode) for mode in ("nearest", "trilinear")),
    ],
    "images": lambda x, y: [
        *(functional.interpolate(x, (9, 4), mode=mode) for mode in ("bicubic", "nearest-exact")),
        *(functional.interpolate(x, (3, 2), mode=mode, antialias=True) for mode in ("bicubic", "bilinear")),
        *(functional.interpolate(x[0], 8, mode="linear"), functional.conv2d(x, y[..., :2, :3], padding=1)),
        functional.fold(functional.unfold(x, 3, padding=1, stride=2), (6, 5), 3, padding=1, stride=2),
        functional.conv_transpose2d(x, FILTERS.view(4, 3, 2, 2), stride=(1, 2), dilation=(3, 2), groups=2),
        functional.grid_sample(x, y[..., :2], align_corners=False),
    ],
    "lstm": recurrent(nn.LSTM(4, 3, 2, bidirectional=True, batch_first=True), None),
    "gru": recurrent(nn.GRU(4, 3, 2, batch_first=True), lambda h: h),
    "rnn": recurrent(nn.RNN(4, 3, nonlinearity="relu"), None),
    "lstm cell": recurrent(nn.LSTMCell(4, 3), tuple),
    "gru cell": recurrent(nn.GRUCell(4, 3), lambda h: h[0]),
}


@pytest.mark.parametrize("name", GROUPS)
def test_both_outputs_give_pytorchs_result(name, tmp_path):
    inputs = [x.clone() for x in torch.randn(2, *SHAPE, generator=torch.Generator().manual_seed(0))]
    program = torch.export.export(Function(GROUPS[name]), tuple(inputs))
    assert {str(node.target) for node in program.graph.nodes} & SPELLED_OPERATORS
    torch.export.save(program, path := tmp_path / "model.pt2")
    expected = GROUPS[name](*inputs)
    pte, _ = compile_program(path, tmp_path, "--target=cpu")
    torch.testing.assert_close(load(pte)(*(x.clone() for x in inputs)), expected, atol=1e-4, rtol=1e-4)
    ours, _ = compile_whole(path.read_bytes(), tmp_path, "--target=cpu")
    results = [torch.from_numpy(np.array(x)) for x in litert(ours, [[x.numpy() for x in inputs]])[0]]
    torch.testing.assert_close(results, expected, atol=1e-4, rtol=1e-4)
