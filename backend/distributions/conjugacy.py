"""What a distribution declares so that the compiler can integrate its conjugate partner out exactly.

The compiler reads these records, and never a distribution's name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from dsl.backend.graph.cells import Cells, stack


class Quantity(Enum):
    """An unknown q that has a conjugate prior, and the form that a likelihood must take in it."""

    CHANCE = "q^t[0] (1 - q)^t[1], under a beta prior"
    SHARES = "the product of q[k]^t[k], under a Dirichlet prior"
    RATE = "q^t[0] exp(-q t[1]), under a gamma prior"


@dataclass(frozen=True)
class ConjugatePrior:
    quantity: Quantity
    # (*parameters) -> those of the equal beta, Dirichlet or gamma as (rows, k), or None if there is none
    hyperparameters: Callable[..., Cells | None]


@dataclass(frozen=True)
class ConjugateLikelihood:
    """The density is the quantity's form in the first parameter, times a part that is free of it."""

    quantity: Quantity
    # (x, *other parameters) -> the amounts that a row adds to t, and their places in t; both (rows, j)
    tally: Callable[..., tuple[Cells, Any]]
    # (x, *other parameters) -> the log of the free part
    log_rest: Callable[..., Cells]


@dataclass(frozen=True)
class Gaussian:
    """x, or its log, is normal, and the first parameter is its mean."""

    # (*other parameters) -> the precision: a number, or a matrix if x is a vector
    precision: Callable[..., Cells] = lambda precision: precision
    on_log_scale: bool = False


def pair(first: Any, second: Any) -> Cells:
    return stack([first, second])


def two_tallies(first: Any, second: Any) -> tuple[Cells, Any]:
    return pair(first, second), np.arange(2)


def no_rest(x: Cells, *parameters: Cells) -> Cells:
    return x.lift(0)
