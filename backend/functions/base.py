"""What the binder needs to know about a function.

Each argument and the result has a leading axis of rows, which may have length 1, and then its own axes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dsl.backend.graph.cells import Cells, concatenate
from dsl.backend.graph.store import Shape


@dataclass(frozen=True, eq=False)
class Function:
    build: Callable[..., Cells]  # raises ValueError, with a plain sentence, if shapes do not fit
    least: int = 1  # number of arguments
    most: float = 1
    padding: float | None = None  # the neutral value with which ragged ranges may be filled
    elementwise: bool = False
    parameters: tuple[str, ...] = ()  # the names by which a call may give its arguments


def describe(shape: Shape) -> str:
    """Words for an argument's own shape."""
    if math.prod(shape) == 1:
        return "a single number"
    if len(shape) == 1:
        return f"a vector of length {shape[0]}"
    return f"a {' by '.join(map(str, shape))} {'matrix' if len(shape) == 2 else 'array'}"


def long_axes(x: Cells) -> Shape:
    """An argument's own axes, less those of length 1, which BUGS does not count."""
    return tuple(length for length in x.shape[1:] if length != 1)


def as_scalar(x: Cells) -> Cells:
    if long_axes(x):
        raise ValueError(f"a single number is needed, not {describe(x.shape[1:])}")
    return x.reshape(len(x))


def as_vector(x: Cells) -> Cells:
    if len(long_axes(x)) > 1:
        raise ValueError(f"a vector is needed, not {describe(x.shape[1:])}")
    return flatten(x)


def as_matrix(x: Cells) -> Cells:
    if x.ndim == 3:
        return x
    if len(shape := long_axes(x) or (1, 1)) != 2:
        raise ValueError(f"a matrix is needed, not {describe(x.shape[1:])}")
    return x.reshape(len(x), *shape)


def as_square(x: Cells) -> Cells:
    shape = long_axes(x) or (1, 1)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"a square matrix is needed, not {describe(x.shape[1:])}")
    return x.reshape(len(x), *shape)


def flatten(x: Cells) -> Cells:
    """Each row's elements, first index fastest."""
    reversed_axes = x.ids.transpose(0, *range(x.ndim - 1, 0, -1))
    return Cells(x.graph, reversed_axes.reshape(len(x), math.prod(x.shape[1:])))


def join(*args: Cells) -> Cells:
    """All the arguments' elements as one vector a row."""
    rows = next((len(each) for each in args if len(each) != 1), 1)
    return concatenate([each.broadcast_to((rows, each.shape[1])) for each in map(flatten, args)])


def align(*args: Cells) -> list[Cells]:
    """The arguments of an elementwise operation: arrays of one shape, and single numbers."""
    model = max(args, key=lambda each: (bool(long_axes(each)), each.ndim))
    for each in args:
        if long_axes(each) not in ((), long_axes(model)):
            raise ValueError(f"{describe(model.shape[1:])} and {describe(each.shape[1:])} do not match")
    own = model.shape[1:]
    return [each.reshape(len(each), *(own if long_axes(each) else (1,) * len(own))) for each in args]


def with_ranks(args: Sequence[Cells], ranks: Sequence[int]) -> list[Cells]:
    """Arguments with these numbers of axes. A function of scalars alone works element by element."""
    if not any(ranks):
        return align(*args)
    return [(as_scalar, as_vector, as_matrix)[rank](arg) for arg, rank in zip(args, ranks, strict=True)]


def elementwise(formula: Callable[..., Cells], count: int = 1) -> Function:
    return Function(lambda *args: formula(*align(*args)), count, count, elementwise=True)
