"""What docs/operators.md lists. Another test keeps that page equal to the compiler's tables."""

import re

from .protos import ROOT

_, _operators, _single, _general, _spelled, _cpu = (ROOT / "docs/operators.md").read_text().split("\n## ")


def _rows(section):
    return [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]


def _quoted(cell):
    return re.findall(r"`(.+?)`", cell)


RULES_OF = {name: set(_quoted(rules)) for names, rules in _rows(_operators) for name in _quoted(names)}
GENERAL_RULES = {_quoted(row[0])[0] for row in _rows(_general)}
# Each rule's code, and the level of its rewrite or None.
REWRITE_LEVELS = {_quoted(row[0])[0]: next(iter(_quoted(row[2])), None) for row in _rows(_single) + _rows(_general)}
CPU_OPERATORS = {name for name in _quoted(_cpu) if not name.startswith(".")}
SPELLED_OPERATORS = set(_quoted(_spelled))
