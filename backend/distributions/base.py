"""What the compiler needs to know about a distribution.

Formulas are written on cells, so the graph computes their data-only parts once, shares repeated
parts and fuses them with links. Every argument has a leading axis of rows, which may have length 1,
and then its own axes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from dsl.backend.distributions.conjugacy import ConjugateLikelihood, ConjugatePrior, Gaussian
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.store import Shape


class Condition(NamedTuple):
    """`low <= high` elementwise, or `low < high`. `text` completes the sentence "dbin needs ..."."""

    low: Any
    high: Any
    text: str
    strict: bool = False


class FreeValue(Cells):
    """The first argument of a density that is called as a function. Nothing keeps it within the support."""


def may_be_any_value(x: Cells) -> bool:
    """An unknown never takes a value that its own distribution lacks, so it is spared the tests for that."""
    return isinstance(x, FreeValue) or bool(x.known.any())


class Fresh(Protocol):
    def __call__(self, shape: Shape, location: Any = None, precision: Any = None) -> Cells:
        """New unconstrained coordinates. Their rough prior location and precision guide the centring."""


class Embedding(NamedTuple):
    """A multivariate node as a function of the coordinates from one call of `Fresh`."""

    value: Cells
    log_jacobian: Cells  # of any shape: it is summed
    inverse: Callable[[Cells], Cells]  # from the node's value back to the coordinates


@dataclass(frozen=True, eq=False)
class Distribution:
    name: str
    parameters: tuple[str, ...]
    # (x, *parameters) -> one value a row. It may assume the support and the conditions.
    log_density: Callable[..., Cells]
    # (rng, shape, *arrays) -> draws of that whole shape; NaN where parameters are invalid. None: improper.
    draw: Callable[..., Any] | None
    # (*parameters) -> the least and greatest value of each element of x, as cells or numbers
    support: Callable[..., tuple[Any, Any]] = lambda *parameters: (-math.inf, math.inf)
    # (x, *parameters) -> all else that must hold for a positive density
    conditions: Callable[..., list[Condition]] = lambda x, *parameters: []
    discrete: bool = False
    ranks: tuple[int, ...] = ()  # each parameter's number of axes; all scalars by default
    event: Callable[..., Shape] | None = None  # x's shape from the parameters' shapes, if not a scalar
    # (lower, upper, *parameters) -> log P(lower <= X <= upper); either end may be None, or infinite
    log_mass: Callable[..., Cells] | None = None
    # (rng, shape, lower, upper, *arrays) -> draws within the bounds, which may be infinite
    draw_between: Callable[..., Any] | None = None
    # (*parameters) -> rough location and precision of x, of log x or of logit x, as the support suggests
    standard: Callable[..., tuple[Any, Any]] | None = None
    # (x, j, *parameters) -> the same for element j of a short vector, given the elements after it
    standard_given_later: Callable[..., tuple[Cells, Cells]] | None = None
    # (fresh, rows, *parameters), for a continuous multivariate node that does not fill its space
    embed: Callable[..., Embedding] | None = None
    # (p, *parameters) -> the least x whose cdf reaches p
    quantile: Callable[..., Cells] | None = None
    flat: bool = False  # the density is the same all over the support
    symmetric: bool = False  # about its first parameter
    has_precision: bool = False  # its first two parameters are a location and a precision, of x or of log x
    fixed_total: bool = False  # a vector of counts, whose parameters are their weights and their sum
    # (*parameters) -> r for each finite end of the support, where the density goes as distance^(r - 1)
    end_shapes: Callable[..., tuple[Any, ...]] | None = None
    # What lets it, or its first parameter, be integrated out exactly
    conjugate_prior: ConjugatePrior | None = None
    conjugate_likelihood: ConjugateLikelihood | None = None
    gaussian: Gaussian | None = None
    declared_for: Callable[..., Cells] | None = None  # the density of which those three hold; filled in
    signed_time: bool = False  # x is a response time, and its sign is the response

    def __post_init__(self) -> None:
        # A copy with another density, such as a tempered one, must not inherit the conjugate forms.
        if self.declared_for not in (None, self.log_density):
            for form in ("conjugate_prior", "conjugate_likelihood", "gaussian"):
                object.__setattr__(self, form, None)
        object.__setattr__(self, "declared_for", self.log_density)
