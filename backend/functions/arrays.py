"""Functions that reduce, join or reshape arrays."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from dsl.backend.functions.base import Function, as_vector, describe, flatten, join, long_axes
from dsl.backend.functions.scalars import multiply
from dsl.backend.graph import symbolic
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import Op
from dsl.grammar.limits import ELEMENTS

PAIRWISE = 4  # up to this many elements are combined two at a time, in ops that the rewrites can read


def _extreme(name: str, kind: str) -> Op:
    """Its gradient goes by position, as XLA may round two copies of one value differently."""
    return Op(
        name,
        lambda xp, x: getattr(x, kind)(axis=-1),
        ranks=(1,),
        partials=lambda xp, x: (getattr(x, f"arg{kind}")(axis=-1)[..., None] == np.arange(x.shape[-1]),),
    )


PRODUCT = Op("product", lambda xp, x: x.prod(axis=-1), ranks=(1,))
LARGEST, SMALLEST = _extreme("largest", "max"), _extreme("smallest", "min")


def _reduction(pair: Callable[..., Cells], op: Op, neutral: float) -> Function:
    def build(*args: Cells) -> Cells:
        x = join(*args)
        if not x.shape[1]:
            return x.lift(neutral).broadcast_to((len(x),))
        return reduce(pair, (x[:, k] for k in range(x.shape[1]))) if x.shape[1] <= PAIRWISE else apply(op, x)

    return Function(build, 1, math.inf, neutral)


def _mean(x: Cells) -> Cells:
    x = flatten(x)
    return x.sum() / x.shape[1]


def variance(x: Cells) -> Cells:
    x = flatten(x)
    return symbolic.square(x - _mean(x)[:, None]).sum() / (x.shape[1] - 1)


def _inprod(a: Cells, b: Cells) -> Cells:
    if math.prod(a.shape[1:]) != math.prod(b.shape[1:]):
        raise ValueError(f"{describe(a.shape[1:])} and {describe(b.shape[1:])} do not match")
    return multiply(flatten(a), flatten(b)).sum()


def _transpose(x: Cells) -> Cells:
    if x.ndim != 3:
        return as_vector(x)[:, None, :]
    return x.swapaxes(1, 2)


def _matrix_product(a: Cells, b: Cells) -> Cells:
    """A vector is a row on the left and a column on the right, or the other way if only that fits."""
    lefts = [a] if a.ndim == 3 else [as_vector(a)[:, None, :], as_vector(a)[:, :, None]]
    rights = [b] if b.ndim == 3 else [as_vector(b)[:, :, None], as_vector(b)[:, None, :]]
    for left in lefts:
        for right in rights:
            if left.shape[2] == right.shape[1]:
                product = (left[:, :, None, :] * right.swapaxes(1, 2)[:, None, :, :]).sum()
                return product.reshape(len(product), *long_axes(product))
    raise ValueError(f"{describe(a.shape[1:])} cannot be multiplied by {describe(b.shape[1:])}")


def _repeat(x: Cells, times: Cells) -> Cells:
    x, counts = flatten(x), as_vector(times).value
    if not ((counts >= 0) & (counts == np.floor(counts))).all():
        raise ValueError("the number of repeats must be a fixed whole number, and not negative")
    if (counts != counts[0]).any():
        raise ValueError("the number of repeats must be the same throughout a loop")
    ELEMENTS.check(counts[0].sum() * (x.shape[1] if counts.shape[1] == 1 else 1), "the result of rep")
    if counts.shape[1] == 1:
        return x[:, np.tile(np.arange(x.shape[1]), int(counts[0, 0]))]
    if counts.shape[1] != x.shape[1]:
        raise ValueError(f"{x.shape[1]} values cannot be repeated by {counts.shape[1]} counts")
    return x[:, np.repeat(np.arange(x.shape[1]), counts[0].astype(int))]


def _literal(x: Cells, value: Any) -> Cells:
    return Cells(x.graph, x.graph.literals(value))[None]


TABLE = {
    "sum": Function(lambda *args: join(*args).sum(), 1, math.inf, 0.0),
    "prod": _reduction(lambda a, b: a * b, PRODUCT, 1.0),
    "max": _reduction(symbolic.maximum, LARGEST, -math.inf),
    "min": _reduction(symbolic.minimum, SMALLEST, math.inf),
    "mean": Function(_mean),
    "sd": Function(lambda x: symbolic.sqrt(variance(x))),
    "inprod": Function(_inprod, 2, 2, 0.0),
    "%*%": Function(_matrix_product, 2, 2),
    "t": Function(_transpose),
    "c": Function(join, 1, math.inf),
    "rep": Function(_repeat, 2, 2),
    "length": Function(lambda x: _literal(x, math.prod(x.shape[1:]))),
    "dim": Function(lambda x: _literal(x, x.shape[1:] or (1,))),
}
