"""Samples as C arrays, for a check on the board."""

import textwrap
from collections.abc import Sequence

import numpy as np

from ..running.litert import Array


def _literal(value: float | int) -> str:
    if isinstance(value, int):
        return str(int(value))
    return "NAN" if np.isnan(value) else f"{'-' * (value < 0)}INFINITY" if np.isinf(value) else f"{value:.9e}f"


def _definition(name: str, tensors: Sequence[Array]) -> str:
    first = tensors[0]
    kind = "float" if first.dtype.kind == "f" else "uint8_t" if first.dtype == bool else f"{first.dtype}_t"
    # In memory's order, which is how the program takes a channels-last tensor.
    order = np.argsort([-stride for stride in first.strides], kind="stable")
    rows = ("{" + ", ".join(map(_literal, tensor.transpose(order).ravel().tolist())) + "}," for tensor in tensors)
    body = "\n".join(
        textwrap.fill(row, 120, initial_indent="  ", subsequent_indent="   ", break_on_hyphens=False) for row in rows
    )
    return (
        f"/* Shape {list(first.shape)}, with the axes in the order {order.tolist()}. */\n"
        f"#define {name.upper()}_SIZE {first.size}\n"
        f"static const {kind} {name}[MODEL_SAMPLES][{name.upper()}_SIZE] = {{\n{body}\n}};\n"
    )


def write_header(samples: Sequence[tuple[Sequence[Array], Sequence[Array]]]) -> str:
    parts = [
        "/* Inputs and expected outputs, written by Neutron Forge. */",
        "#ifndef MODEL_SAMPLES_H_\n#define MODEL_SAMPLES_H_\n",
    ]
    parts += ["#include <math.h>\n#include <stdint.h>\n", f"#define MODEL_SAMPLES {len(samples)}\n"]
    for side, stem in enumerate(["model_input", "model_expected"]):
        by_port = zip(*(sample[side] for sample in samples), strict=True)
        parts += [_definition(f"{stem}_{index}", tensors) for index, tensors in enumerate(by_port)]
    return "\n".join([*parts, "#endif\n"])
