"""Densities, cdfs and quantiles as functions, in the distributions' own parameters."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dsl.backend.distributions import catalogue, circular
from dsl.backend.distributions.base import Distribution, FreeValue
from dsl.backend.distributions.shapes import same_length
from dsl.backend.distributions.spatial import describes_map, spectrum
from dsl.backend.functions.base import Function, as_vector, describe, with_ranks
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.symbolic import at_most, exp, floor


def _where_met(value: Cells, tests: list[Cells], otherwise: float) -> Cells:
    """Each test has the value's axes, and may have more."""
    for test in tests:
        if not test.is_literal(1).all():
            while test.ndim > value.ndim:
                test = apply(ops.EQUAL, test.sum(), test.shape[-1])
            value = apply(ops.WHERE, test, value, otherwise)
    return value


def _holds(x: Cells, low: object, high: object, strict: bool = False) -> Cells:
    return at_most(x.lift(low), x.lift(high), strict)


def _log_density(distribution: Distribution, x: Cells, *parameters: Cells) -> Cells:
    low, high = distribution.support(*parameters)
    tests = [_holds(x, low, x), _holds(x, x, high)]
    conditions = distribution.conditions(FreeValue(x.graph, x.ids), *parameters)
    tests += [_holds(x, condition.low, condition.high, condition.strict) for condition in conditions]
    return _where_met(distribution.log_density(x, *parameters), tests, -math.inf)


def _log_cdf(distribution: Distribution, x: Cells, *parameters: Cells) -> Cells:
    assert distribution.log_mass
    return distribution.log_mass(None, x, *parameters)


def _log_survival(distribution: Distribution, x: Cells, *parameters: Cells) -> Cells:
    assert distribution.log_mass
    return distribution.log_mass(floor(x) + 1 if distribution.discrete else x, None, *parameters)


def _quantile(distribution: Distribution, p: Cells, *parameters: Cells) -> Cells:
    assert distribution.quantile
    return distribution.quantile(p, *parameters)


def _function(formula: Callable[..., Cells], distribution: Distribution) -> Function:
    ranks = distribution.ranks or (0,) * len(distribution.parameters)

    def build(x: Cells, *parameters: Cells) -> Cells:
        if not any(ranks):  # elementwise, as one long column
            args = with_ranks((x, *parameters), (0, *ranks))
            shape = np.broadcast_shapes(*(each.shape for each in args))
            return formula(distribution, *(each.broadcast_to(shape).reshape(-1) for each in args)).reshape(
                *shape
            )
        given = with_ranks(parameters, ranks)
        event = distribution.event(*(each.shape[1:] for each in given)) if distribution.event else ()
        if math.prod(x.shape[1:]) != math.prod(event):
            raise ValueError(f"the value must be {describe(event)}, not {describe(x.shape[1:])}")
        return formula(distribution, x.reshape(len(x), *event), *given)

    return Function(build, len(ranks) + 1, len(ranks) + 1, elementwise=not any(ranks))


def functions_of(name: str, distribution: Distribution) -> dict[str, Function]:
    """Under JAGS's names and MultiBUGS's, and a few more in their pattern."""
    stem, make = name.removeprefix("d"), partial(_function, distribution=distribution)
    found = {
        f"logdensity.{stem}": make(_log_density),
        f"dev.{stem}": make(lambda *args: -2 * _log_density(*args)),
        **dict.fromkeys((f"d{stem}", f"pdf.{stem}"), make(lambda *args: exp(_log_density(*args)))),
    }
    if distribution.log_mass:
        found |= dict.fromkeys((f"p{stem}", f"cdf.{stem}"), make(lambda *args: exp(_log_cdf(*args))))
        found[f"survival.{stem}"] = make(lambda *args: exp(_log_survival(*args)))
        found |= {f"logcdf.{stem}": make(_log_cdf), f"logsurvival.{stem}": make(_log_survival)}
    if distribution.quantile:
        found |= dict.fromkeys((f"q{stem}", f"quantile.{stem}"), make(_quantile))
    return found


def _gamma_bound(end: int, *args: Cells) -> Cells:
    """An end of the range of car.proper's gamma. MultiBUGS puts adj before C."""
    c, adj, num, m = map(as_vector, args)
    same_length(C=c.shape[1:], adj=adj.shape[1:])
    same_length(num=num.shape[1:], M=m.shape[1:])
    if describes_map(c.value, num.value) and not describes_map(adj.value, num.value):
        c, adj = adj, c
    return 1 / spectrum(c, adj, num, m)[:, end]


def _table(distributions: dict[str, Distribution]) -> dict[str, Function]:
    return {
        name: function
        for spelling, distribution in distributions.items()
        if spelling.startswith("d") and distribution.draw
        for name, function in functions_of(spelling, distribution).items()
    }


def _with_shift_last(function: Function) -> Function:
    """The jags-wald module's functions take nu before theta, though its distribution does not."""
    return replace(function, build=lambda x, alpha, nu, theta: function.build(x, alpha, theta, nu))


def _periodic(function: Function) -> Function:
    """As a function, a density of angles takes any angle, such as a negative error."""
    return replace(function, build=lambda x, *rest: function.build(apply(circular.WRAPPED, x), *rest))


TABLE = _table(
    catalogue.STANDARD | {alias: catalogue.BUILTIN[name] for alias, name in catalogue.ALIASES.items()}
)
TABLE |= {
    "dlogwiener": TABLE["logdensity.wiener"],
    "min.bound": Function(partial(_gamma_bound, 0), 4, 4),
    "max.bound": Function(partial(_gamma_bound, -1), 4, 4),
}

ADD_ONS = _table({name: entry for name, entry in catalogue.BUILTIN.items() if name not in catalogue.STANDARD})
ADD_ONS |= {name: _with_shift_last(ADD_ONS[name]) for name in ("dswald", "pswald", "qswald")}
ADD_ONS |= {name: _periodic(ADD_ONS[name]) for name in functions_of("dvonmises", circular.VON_MISES)}
