"""Operators and functions that work element by element."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dsl.backend.distributions.terms import choose
from dsl.backend.functions.base import elementwise
from dsl.backend.graph import ops, symbolic
from dsl.backend.graph.cells import Cells, apply, cases
from dsl.backend.graph.store import Graph, Ids, Op
from dsl.backend.numerics.gamma import digamma
from dsl.backend.numerics.incomplete import gamma_tails

EQUALS_TOLERANCE = 16 * sys.float_info.epsilon  # as in JAGS
SUMS_AROUND_A_LOG = 6


def _plain(name: str, **fields: Any) -> Callable[..., Cells]:
    """The function of this name in NumPy and JAX."""
    return partial(apply, Op(name, lambda xp, x: getattr(xp, name)(x), **fields))


def _link_op(name: str, value: Callable[..., Any], slope: Callable[..., Any]) -> Op:
    return Op(name, value, partials=lambda xp, p: (xp.where((p > 0) & (p < 1), slope(xp, p), 0.0),))


# Unlike the densities' log, a model's is NaN below zero.
REAL_LOG = Op("real_log", lambda xp, x: xp.log(x), partials=ops.LOG.partials)
LOGIT = _link_op("logit", lambda xp, p: xp.log(p) - xp.log1p(-p), lambda xp, p: 1 / (p * (1 - p)))
CLOGLOG = _link_op("cloglog", lambda xp, p: xp.log(-xp.log1p(-p)), lambda xp, p: 1 / ((p - 1) * xp.log1p(-p)))
PROBIT = _link_op(
    "probit",
    lambda xp, p: xp.where((p >= 0) & (p <= 1), xp.ndtri(p), math.nan),
    lambda xp, p: math.sqrt(2 * math.pi) * xp.exp(0.5 * xp.ndtri(p) ** 2),
)
ROUND = Op("round", lambda xp, x: xp.floor(x + 0.5), jumps=True)
EQUALS = ops.comparison("equals", lambda xp, a, b: (a == b) | (xp.abs(a - b) < EQUALS_TOLERANCE))
# A side that settles the answer makes the other one's being undefined harmless, as in `k <= 3 && v[k] > 0`.
OR = ops.comparison("or", lambda xp, a, b: (xp.abs(a) > 0) | (xp.abs(b) > 0))
_EITHER_ZERO = ops.comparison("either_zero", lambda xp, a, b: (a == 0) | (b == 0))
AND = Op("and", lambda xp, a, b: 1 - _EITHER_ZERO.apply(xp, a, b), jumps=True, range=ops.UNIT)


def _gammap(xp: Any, a: Any, x: Any) -> Any:
    lower = gamma_tails(xp, a, xp.log(xp.where(x == 0, 1.0, x)))[0]
    return xp.where(x == 0, 0.0, xp.exp(lower))


def _signed_digamma(xp: Any, x: Any) -> tuple[Any]:
    reflected = digamma(xp, 1 - x) - math.pi / xp.tan(math.pi * x)
    return (xp.where(x < 0, reflected, digamma(xp, x)),)


SIGNED_LOG_GAMMA = Op("signed_log_gamma", ops.LOG_GAMMA.apply, partials=_signed_digamma)


def _log(x: Cells) -> Cells:
    linked = x.made_by(ops.EXP) | x.made_by(ops.ILOGIT) | x.made_by(ops.PHI) | x.made_by(ops.ICLOGLOG)
    return cases([x], (linked, symbolic.log), (True, partial(apply, REAL_LOG)))


def multiply(a: Cells, b: Cells) -> Cells:
    """A model's product. Likelihoods written out by hand, as `y * log(p)`, rely on 0 log 0 being 0."""
    for factor, other in ((a, b), (b, a)):
        if _may_be_infinite(other.graph, other.resolved, SUMS_AROUND_A_LOG):
            return factor.times(other)
    return a * b


def _may_be_infinite(graph: Graph, ids: Ids, depth: int) -> bool:
    for node in (graph.nodes[index] for index in graph.owners(ids)):
        if node.op is REAL_LOG:
            return True
        linear = depth and node.op in (ops.ADD, ops.SUBTRACT, ops.NEGATE, ops.TIMES, ops.SUM)
        if linear and any(_may_be_infinite(graph, arg, depth - 1) for arg in graph.arguments(node)):
            return True
    return bool(np.isinf(graph.value[ids]).any())


def _link(op: Op, inverse: Op) -> Callable[[Cells], Cells]:
    return lambda p: cases([p], (p.made_by(inverse), lambda p: p.operand(0)), (True, partial(apply, op)))


INVERSE_LINKS: dict[str, Callable[[Cells], Cells]] = {
    "log": symbolic.exp,
    "logit": symbolic.ilogit,
    "cloglog": symbolic.icloglog,
    "probit": symbolic.phi,
}

_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_INVERSE_CIRCULAR = {name: _plain(f"arc{name}") for name in _CIRCULAR}
_UNARY: dict[str, Callable[..., Cells]] = {
    "neg": lambda x: -x,
    "abs": symbolic.absolute,
    "exp": symbolic.exp,
    "log": _log,
    "sqrt": symbolic.sqrt,
    **{name: _plain(name) for name in _CIRCULAR},
    **{prefix + name: each for name, each in _INVERSE_CIRCULAR.items() for prefix in ("a", "arc")},
    "loggam": partial(apply, SIGNED_LOG_GAMMA),
    "logfact": lambda x: apply(SIGNED_LOG_GAMMA, x + 1),
    "logit": _link(LOGIT, ops.ILOGIT),
    "cloglog": _link(CLOGLOG, ops.ICLOGLOG),
    "probit": _link(PROBIT, ops.PHI),
    "ilogit": symbolic.ilogit,
    "icloglog": symbolic.icloglog,
    "phi": symbolic.phi,
    "softplus": symbolic.softplus,
    "step": lambda x: x >= 0,
    "round": partial(apply, ROUND),
    "trunc": _plain("trunc", jumps=True),
    "cut": partial(apply, ops.CUT),
}
_BINARY: dict[str, Callable[..., Cells]] = {
    "^": symbolic.power,
    "pow": symbolic.power,
    "<": lambda a, b: a < b,
    "<=": lambda a, b: a <= b,
    ">": lambda a, b: a > b,
    ">=": lambda a, b: a >= b,
    "==": symbolic.equal,
    "!=": lambda a, b: 1 - symbolic.equal(a, b),
    "&&": partial(apply, AND),
    "||": partial(apply, OR),
    "equals": partial(apply, EQUALS),
    "gammap": partial(apply, Op("gammap", _gammap, range=ops.UNIT)),
}

TABLE = {
    **{name: elementwise(formula) for name, formula in _UNARY.items()},
    **{name: elementwise(formula, 2) for name, formula in _BINARY.items()},
    "ifelse": elementwise(choose, 3),
}
