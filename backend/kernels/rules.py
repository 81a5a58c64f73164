"""Which kernel updates each coordinate: the first rule in the list that accepts it. No JAX is imported."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsl.backend.graph.store import Mask
from dsl.backend.lowering.target import Target

FEW_VALUES = 6  # a slice update takes about this many evaluations, so enumerating as many costs no more


class Rule(NamedTuple):
    kernel: str  # its name in `assembly.BUILDERS`
    description: str  # completes "Sampled by ..."
    accepts: Callable[[Target], Mask]  # by place in the position


def _has_gradient(target: Target) -> Mask:
    return np.arange(len(target.position)) < target.smooth


def _has_few_values(target: Target) -> Mask:
    low, high = target.count_limits
    return high - low <= FEW_VALUES


def _anything(target: Target) -> Mask:
    return np.ones(len(target.position), bool)


RULES = (
    Rule("hamiltonian", "Hamiltonian Monte Carlo", _has_gradient),
    Rule("gibbs", "Gibbs updates, as they have few values", _has_few_values),
    Rule("slice", "slice updates, as they have no useful gradient", _anything),
)


def assign(target: Target) -> dict[Rule, Mask]:
    """The rules that take any coordinate, and what each takes."""
    left, taken = _anything(target), {}
    for rule in RULES:
        if (chosen := left & rule.accepts(target)).any():
            taken[rule] = chosen
            left = left & ~chosen
    return taken
