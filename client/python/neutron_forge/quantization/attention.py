"""Spells attention so that its masks and its small probabilities survive 8 bits."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from ..dataflow import static_nodes, static_value, written_nodes
from ..operators import argument, is_copy, is_real, name_of
from .emitter import Emitter, shape_of
from .marks import CLIPPED, FINE_PROBABILITIES, RANGE, TWIN, UNQUANTIZED, leave_in_float, set_custom
from .profile import rounded

aten = torch.ops.aten
# A score that is lowered by more is meant to be masked. Swin's masks lower theirs by 100.
_MASKED = 80
# Beyond the sums of powers that calibration has seen.
_ROOM = 1.25


def _spell_out(model: GraphModule, node: Any) -> None:
    emit = Emitter(model, node)
    query, key, value = node.args[:3]
    if argument(node, 7, "enable_gqa") and shape_of(key)[-3] != shape_of(query)[-3]:
        heads = shape_of(query)[-3]

        def repeated(x: Node) -> Node:
            *batch, own, length, depth = shape_of(x)
            x = emit.reshape(x, [*batch, own, 1, length, depth])
            x = emit(aten.expand.default, x, [*batch, own, heads // own, length, depth])
            return emit.reshape(x, [*batch, heads, length, depth])

        key, value = repeated(key), repeated(value)
    scale = argument(node, 6, "scale")
    scale = shape_of(query)[-1] ** -0.5 if scale is None else scale
    query = query if scale == 1 else emit(aten.mul.Tensor, query, scale)
    scores = emit(aten.matmul.default, query, emit(aten.transpose.int, key, -2, -1))
    if argument(node, 5, "is_causal"):
        scores = emit(aten.add.Tensor, scores, torch.full(shape_of(scores)[-2:], -math.inf).triu(1))
    if (mask := argument(node, 3, "attn_mask")) is not None:
        is_flags = mask.meta["val"].dtype == torch.bool
        scores = emit(aten.where.ScalarOther, mask, scores, -1e30) if is_flags else emit(aten.add.Tensor, scores, mask)
    emit.replace(node, emit(aten.matmul.default, emit(aten.softmax.int, scores, -1), value))
    # It could have dropout, so nothing else would take it for dead.
    model.graph.erase_node(node)


def spell_out_attention(model: GraphModule) -> None:
    """Writes scaled_dot_product_attention with matmul and softmax."""
    static = static_nodes(model.graph)
    for node in model.graph.find_nodes(op="call_function", target=aten.scaled_dot_product_attention.default):
        if is_real(node) and node not in static and UNQUANTIZED not in node.meta and not argument(node, 4, "dropout_p"):
            _spell_out(model, node)
    _level_biases(model)
    model.graph.eliminate_dead_code()


@dataclass
class Term:
    """What an addition, a masked_fill or a where does to the scores."""

    # Added to them, or a boolean tensor.
    operand: Node
    # For a boolean tensor, the value that masks.
    masks_on: bool | None = None
    masks: bool = False
    # Of what it adds to the scores that it does not mask.
    low: float = 0
    high: float = 0

    def add(self, value: torch.Tensor) -> None:
        kept = value[value > -_MASKED]
        self.masks |= len(kept) < value.numel()
        if len(kept):
            self.low, self.high = min(self.low, float(kept.min())), max(self.high, float(kept.max()))


@dataclass(eq=False)
class Softmax:
    node: Node
    scores: Node
    # The nodes from the scores to the softmax, each with what it adds, or with its factor. A view has the factor 1.
    steps: list[tuple[Node, Term | float]]
    # The product with the values, if nothing else reads the probabilities.
    product: Node | None
    low: float = math.inf
    high: float = -math.inf
    least_row_maximum: float = math.inf
    # Of a row's powers, of which the largest is 1.
    least_sum: float = math.inf
    greatest_sum: float = 1
    # The probabilities and the values of the first samples.
    examples: list[list[torch.Tensor]] = field(default_factory=list)

    @property
    def terms(self) -> list[Term]:
        return [step for _, step in self.steps if isinstance(step, Term)]

    def watched(self) -> list[Node]:
        added = [term.operand for term in self.terms if term.masks_on is None]
        return [
            self.scores,
            self.node,
            *self.node.all_input_nodes,
            *added,
            *(self.product.all_input_nodes if self.product else []),
        ]

    def add(self, values: dict[Node, Any]) -> None:
        low, high = map(float, values[self.scores].aminmax())
        self.low, self.high = min(self.low, low), max(self.high, high)
        maxima = values[self.node.all_input_nodes[0]].amax(argument(self.node, 1, "dim"))
        self.least_row_maximum = min(self.least_row_maximum, float(maxima.min()))
        for term in self.terms:
            if term.masks_on is None:
                term.add(values[term.operand])
        sums = 1 / values[self.node].nan_to_num(1).amax(argument(self.node, 1, "dim"))
        self.least_sum, self.greatest_sum = (
            min(self.least_sum, float(sums.min())),
            max(self.greatest_sum, float(sums.max())),
        )
        if self.product and len(self.examples) < 2:
            self.examples.append([values[self.node].nan_to_num(0), values[self.product.all_input_nodes[-1]]])


def _step_of(model: GraphModule, node: Any, static: set[Node]) -> tuple[Node, Term | float] | None:
    """The scores before a node, and what it does to them."""

    def number(x: Any) -> float:
        if isinstance(x, Node):
            return float(static_value(model, x)) if x in static and x.meta["val"].numel() == 1 else math.nan
        return float(x)

    name = name_of(node)
    if is_copy(node) or name in ("view", "reshape", "flatten", "unflatten"):
        return node.args[0], 1.0
    if name in ("mul", "div") and not node.kwargs and 0 < number(node.args[1]) < math.inf:
        return node.args[0], number(node.args[1]) ** (1 if name == "mul" else -1)
    if name == "masked_fill" and number(node.args[2]) <= -_MASKED:
        return node.args[0], Term(node.args[1], True, True)
    for side in (1, 2) if name == "where" and len(node.args) == 3 else ():
        if number(node.args[3 - side]) <= -_MASKED and is_real(node.args[side]):
            return node.args[side], Term(node.args[0], side == 2, True)
    if name == "add" and not node.kwargs and all(map(is_real, node.args)):
        first, second = node.args
        is_swapped = first in static or shape_of(first) != shape_of(node) or name_of(second) in ("matmul", "bmm")
        return (second, Term(first)) if is_swapped else (first, Term(second))
    return None


def find_softmaxes(model: GraphModule) -> list[Softmax]:
    static = static_nodes(model.graph)
    skipped = static | written_nodes(model.graph) | {node for node in model.graph.nodes if UNQUANTIZED in node.meta}
    found = []
    for node in model.graph.nodes:
        if name_of(node) not in ("softmax", "_softmax") or node in skipped or not is_real(node.args[0]):
            continue
        if not is_real(node) or not shape_of(node) or not all(shape_of(node)):
            continue
        scores, steps = node.args[0], []
        while len(scores.users) == 1 and scores not in skipped and (step := _step_of(model, scores, static)):
            if step[0] in static or math.prod(shape_of(step[0])) != math.prod(shape_of(scores)):
                break
            steps.append((scores, step[1]))
            scores = step[0]
        last = node
        while len(last.users) == 1 and is_copy(next(iter(last.users))):
            last = next(iter(last.users))
        product: Any = next(iter(last.users), None) if len(last.users) == 1 else None
        weighs = product and name_of(product) in ("matmul", "bmm") and product not in skipped
        weighs = weighs and product.args[0] is last and product.args[1] is not last and product.args[1] not in static
        weighs = (
            weighs and argument(node, 1, "dim") in (-1, len(shape_of(node)) - 1) and len(shape_of(product.args[1])) > 1
        )
        found.append(Softmax(node, scores, steps[::-1], product if weighs and len(shape_of(node)) > 1 else None))
    return found


def _level_biases(model: GraphModule) -> None:
    """A score is masked by lying far below the others of its row. So a row that is low throughout is raised to 0."""
    static = static_nodes(model.graph)
    for softmax in find_softmaxes(model):
        shape = shape_of(softmax.node)
        if argument(softmax.node, 1, "dim") not in (-1, len(shape) - 1):
            continue
        for node, term in softmax.steps:
            if not isinstance(term, Term) or term.masks_on is not None:
                continue
            if term.operand in static and shape_of(node)[-1] == shape[-1]:
                value = static_value(model, term.operand)
                tops = value.amax(-1, keepdim=True)
                # Below that, the row is masked throughout.
                tops = tops.where(tops > -1e4, 0)
                if tops.min() < -_MASKED / 4:
                    node.replace_input_with(term.operand, Emitter(model, node).constant(value - tops))


def _negligible(softmax: Softmax) -> float:
    """All scores of a row that are this far below its largest together weigh less than half a step."""
    return math.log(512 * shape_of(softmax.node)[argument(softmax.node, 1, "dim")])


def _is_mask(term: Term, static: set[Node]) -> bool:
    # An input that added nothing on any sample is a mask that had nothing to hide.
    return term.masks or (term.operand not in static and term.low == term.high == 0)


def _ranges_with_masks(softmax: Softmax) -> list[tuple[float, float]]:
    """Of the scores and of each step. A masked score saturates at the bottom, well below any other of its row."""
    gain, low, high = 1.0, softmax.low, softmax.high
    gains = [gain]
    for _, step in softmax.steps:
        if isinstance(step, Term):
            low, high = low + step.low / gain, high + step.high / gain
        else:
            gain *= step
        gains.append(gain)
    low -= (_negligible(softmax) + sum(term.high for term in softmax.terms)) / gain
    return [(min(low, 0) * each, max(high, 0) * each) for each in gains]


class _Masks:
    """Turns masks into finite terms. One that is an input is prepared on the CPU, once for all layers."""

    def __init__(self, model: GraphModule, depth: float) -> None:
        self._model, self._depth, self._static = model, depth, static_nodes(model.graph)
        self._prepared: dict[tuple[Node, bool | None], Node] = {}

    def apply(self, emit: Emitter, scores: Node, term: Term, within: tuple[float, float]) -> Node:
        if term.operand not in self._static:
            return emit(aten.add.Tensor, scores, self._prepare(emit, term), within=within)
        value = static_value(self._model, term.operand)
        removed = value <= -_MASKED if term.masks_on is None else value == term.masks_on
        # Eight bits cannot hold both in one constant.
        parts = [value.masked_fill(removed, 0)] * (term.masks_on is None) + [removed * -self._depth]
        for part in parts:
            scores = emit(aten.add.Tensor, scores, _without_repeats(part), within=within) if part.any() else scores
        return scores

    def _prepare(self, emit: Emitter, term: Term) -> Node:
        key = term.operand, term.masks_on
        if key not in self._prepared:
            within = -self._depth, term.high
            if term.masks_on is None:
                added = emit(aten.clamp_min.default, term.operand, -self._depth, within=within)
            else:
                choices = (-self._depth, 0.0) if term.masks_on else (0.0, -self._depth)
                added = emit(aten.where.self, term.operand, *map(torch.tensor, choices), within=within)
            leave_in_float(added)
            self._prepared[key] = added
        return self._prepared[key]


def _without_repeats(x: torch.Tensor) -> torch.Tensor:
    for axis in range(x.dim()):
        x = x.narrow(axis, 0, 1) if bool((x == x.narrow(axis, 0, 1)).all()) else x
    return x


class _Weighing(NamedTuple):
    """How the probabilities meet the values."""

    # The powers weigh them, and their sum divides afterwards. The NPU's softmax gives 256ths, which are coarse where
    # attention is spread over many keys.
    by_powers: bool
    # The weights keep their eighth bit. The product needs a zero point of 0, so the compiler splits them in two.
    in_halves: bool


def _best_weighing(softmax: Softmax, mask_varies: bool) -> _Weighing:
    """Calibration says nothing of how few keys a mask will leave, so with one nothing relies on small probabilities."""

    def own(x: torch.Tensor) -> torch.Tensor:
        return rounded(x, float(x.min()), float(x.max()))

    def error(way: _Weighing, weights: torch.Tensor, values: torch.Tensor) -> float:
        if way.by_powers:
            powers = rounded(weights / weights.amax(-1, keepdim=True).clamp_min(1e-30), way.in_halves - 1, 1)
            result = own(powers @ values) * own(1 / own(powers.sum(-1, keepdim=True)).clamp_min(1))
        else:
            top, fine = 1 if mask_varies else float(weights.max()), rounded(weights, 0, 255 / 256)
            result = (fine if way.in_halves else rounded(fine, -top, top)) @ values
        # A dearer way must be clearly better.
        return float((own(result) - weights @ values).square().sum()) * 1.3**way.by_powers * 1.5**way.in_halves

    ways = [_Weighing(by_powers, in_halves) for by_powers in {False, not mask_varies} for in_halves in (False, True)]
    return min(ways, key=lambda way: sum(error(way, *example) for example in softmax.examples))


def _weigh_by_powers(model: GraphModule, softmax: Softmax, product: Node) -> Node:
    """Returns the new product."""
    emit, scores = Emitter(model, softmax.node, product), softmax.node.args[0]
    length = shape_of(scores)[-1]
    # A score at the bottom of this range, such as a masked one, gets the power 0.
    lowered = emit(aten.sub.Tensor, scores, emit(aten.amax.default, scores, [-1], True), within=(-math.log(600), 0))
    powers = emit(aten.exp.default, lowered)
    total = emit(
        aten.linear.default, powers, torch.ones(1, length), within=(0, min(_ROOM * softmax.greatest_sum, length))
    )
    emit = Emitter(model, product)
    weighed = emit(product.target, powers, product.args[1])
    share = emit(aten.reciprocal.default, total, within=(0, min(_ROOM / softmax.least_sum, 1)))
    emit.replace(product, emit(aten.mul.Tensor, weighed, share))
    return weighed


def build_softmaxes(model: GraphModule, softmaxes: list[Softmax]) -> None:
    static = static_nodes(model.graph)
    finite = [softmax for softmax in softmaxes if max(-softmax.low, softmax.high) < 1e4]
    ranges = {each: _ranges_with_masks(each) for each in finite if any(_is_mask(t, static) for t in each.terms)}
    masks = _Masks(model, max((high - low for each in ranges.values() for low, high in each), default=0))
    for softmax in finite:
        if softmax in ranges:
            if len(softmax.scores.users) == 1:
                softmax.scores.meta[RANGE] = ranges[softmax][0]
                set_custom(softmax.scores, TWIN, "")
            for (node, step), within in zip(softmax.steps, ranges[softmax][1:], strict=True):
                if isinstance(step, Term) and _is_mask(step, static):
                    scores = next(x for x in node.all_input_nodes if x is not step.operand and x not in static)
                    node.replace_all_uses_with(masks.apply(Emitter(model, node), scores, step, within))
                node.meta[RANGE] = within
                set_custom(node, TWIN, "")
        elif len((scores := softmax.node.all_input_nodes[0]).users) == 1 and not softmax.steps:
            # The softmax cannot see what lies far below the largest score of every row.
            floor = softmax.least_row_maximum - _negligible(softmax)
            if floor > softmax.low:
                scores.meta[RANGE] = floor, softmax.high
                set_custom(scores, CLIPPED, True)
    for softmax in finite:
        if product := softmax.product:
            mask_varies = any(term.operand not in static and _is_mask(term, static) for term in softmax.terms)
            way = _best_weighing(softmax, mask_varies)
            if mask_varies:
                product.all_input_nodes[0].meta[RANGE] = 0, 1
            product = _weigh_by_powers(model, softmax, product) if way.by_powers else product
            if way.in_halves:
                product.meta[FINE_PROBABILITIES] = True
