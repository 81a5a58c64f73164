"""Read a hypothesis such as `0 < mu["easy"] < mu["hard"], sigma = 0` as relations between a fit's nodes."""

import os
import re
from typing import NamedTuple

import numpy as np

from dsl.backend.binding.expressions import Evaluator
from dsl.backend.binding.factors import BoundModel
from dsl.backend.binding.rows import Rows
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.store import Ids
from dsl.grammar import ir
from dsl.grammar.errors import Error, Span
from dsl.results.nodes import Nodes

RELATION = re.compile(r"<=|>=|==|<|>|=")
AND = re.compile(r"&+|;|,|\band\b")
OR = re.compile(r"\|\||!=")
QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'")
EXAMPLES = "Relate nodes, formulas and numbers, as in 'delta = 0', '0 < p[1] < p[2]' or 'v[, 2] > v[, 1]'."


class Relation(NamedTuple):
    """For each pair of cells. `symbol` is "<", "<=" or "="."""

    left: Ids
    symbol: str
    right: Ids
    span: Span


def is_hypothesis(text: object) -> bool:
    """As opposed to a model's text or a file's name."""
    return (
        isinstance(text, str) and bool(RELATION.search(text)) and "{" not in text and not os.path.exists(text)
    )


def read_hypothesis(text: str, nodes: Nodes, model: BoundModel) -> list[Relation]:
    """The cells of its formulas are added to `model`, which should be a fork of the nodes' own."""
    scope = Evaluator(model.graph, model.data, model.dialect, set(model.defined))
    scope.variables = model.variables
    relations = []
    for chain in _split(text, AND)[::2]:
        if OR.search(_outermost(chain)):  # any other condition is a formula that must be true
            chain = f"({chain}) > 0"
        parts = _split(chain, RELATION)
        if len(parts) < 3 or not all(map(str.strip, parts)):
            raise Error(f"{chain.strip()!r} is not a hypothesis", hint=EXAMPLES)
        sides = [nodes.parse(side.strip()) for side in parts[::2]]
        for left, symbol, right in zip(sides, parts[1::2], sides[1:], strict=False):
            relations.append(_relation(scope, left, symbol, right))
    return relations


def _relation(scope: Evaluator, left: ir.Expression, symbol: str, right: ir.Expression) -> Relation:
    if symbol.startswith(">"):
        left, symbol, right = right, symbol.replace(">", "<"), left
    first, second = (np.squeeze(scope.cells(side, Rows()).resolved) for side in (left, right))
    if first.shape != second.shape and first.ndim and second.ndim:
        raise Error(f"{left.span.text} has size {first.shape}, but {right.span.text} has size {second.shape}")
    first, second = (cells.ravel() for cells in np.broadcast_arrays(first, second))
    varies = ~(Cells(scope.graph, first).known & Cells(scope.graph, second).known) & (first != second)
    if not varies.any():
        raise Error(
            f"{left.span.text} {symbol} {right.span.text} is about nothing that varies", hint=EXAMPLES
        )
    return Relation(first[varies], symbol.replace("==", "="), second[varies], left.span)


def _outermost(text: str) -> str:
    """The text with blanks for all that is in brackets or quotes."""
    depth, kept = 0, []
    for character in QUOTED.sub(lambda label: " " * len(label[0]), text):
        depth += character in "(["
        kept.append(" " if depth else character)
        depth -= character in ")]"
    return "".join(kept)


def _split(text: str, separator: re.Pattern[str]) -> list[str]:
    """The parts, with the separators between them."""
    cuts = [end for match in separator.finditer(_outermost(text)) for end in match.span()]
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True)]
