"""Narrows a tensor's range to what the function that reads it can see, such as GELU's input above about -4."""

from collections import defaultdict
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import MinMaxObserver

from ..dataflow import attribute, static_nodes
from ..operators import Kind, kind_of, name_of
from .chains import Chain, is_pointwise
from .marks import CLIPPED, only_moves, set_custom

_POINTS = 1024


def _function_from(call: Node, static: set[Node]) -> Chain | None:
    """All that reads an observed tensor, up to the one observer that follows."""
    members: set[Node] = set()
    pending, ends = list(call.users), set[Node]()
    while pending:
        node = pending.pop()
        if not is_pointwise(node, static) or len(members) > 32:
            return None
        members.add(node)
        ends |= {node} if any(user.op == "call_module" for user in node.users) else set()
        pending += [user for user in node.users if user.op != "call_module" and user not in members]
    is_closed = all(x is call or x in members or x in static for node in members for x in node.all_input_nodes)
    return Chain(call, sorted(members)) if is_closed and ends == {max(members, default=None)} else None


def _visible(model: GraphModule, chain: Chain, low: float, high: float) -> tuple[float, float]:
    """Beyond these bounds the function stays within a tenth of a step of its value there."""
    x = torch.linspace(low, high, _POINTS)
    y = chain.evaluate(model, x)
    if not y.isfinite().all() or y.max() == y.min():
        return low, high
    tolerance = (y.max() - y.min()) / 255 / 10

    def flat_run(values: torch.Tensor) -> int:
        return int((values.cummax(0).values - values.cummin(0).values <= tolerance).sum()) - 1

    return float(x[flat_run(y)]), float(x[_POINTS - 1 - flat_run(y.flip(0))])


def clip_ranges(model: GraphModule) -> None:
    static = static_nodes(model.graph)
    calls: dict[Any, list[Node]] = defaultdict(list)
    for call in model.graph.find_nodes(op="call_module"):
        call.meta.setdefault("val", call.all_input_nodes[0].meta.get("val"))
        calls[attribute(model, call)].append(call)
    for observer, sharing in calls.items():
        if type(observer) is not MinMaxObserver or any(call.args[0] in static for call in sharing):
            continue
        # Tensors that share the range may move their values on to each other. All other readers must be functions.
        ends = [call for call in sharing if not all(_passes_on(user, sharing) for user in call.users)]
        chains = [_function_from(call, static) for call in ends]
        low, high = float(observer.min_val), float(observer.max_val)
        if not chains or not all(chains) or not -1e30 < low < high < 1e30:
            continue
        lows, highs = zip(*(_visible(model, chain, low, high) for chain in chains if chain), strict=True)
        if 0 < max(*highs, 0) - min(*lows, 0) < 0.95 * (max(high, 0) - min(low, 0)):
            observer.min_val.fill_(min(lows))
            observer.max_val.fill_(max(highs))
            for call in sharing:
                set_custom(call.all_input_nodes[0], CLIPPED, True)


def _passes_on(node: Node, sharing: list[Node]) -> bool:
    selects = only_moves(node) and kind_of(node) == Kind.MOVES and "pad" not in name_of(node)
    return selects and all(user in sharing for user in node.users)
