"""Checks that a distribution's parameters agree in size."""

from dsl.backend.graph.store import Shape


def square_side(shape: Shape) -> int:
    if shape[0] != shape[1]:
        raise ValueError(f"the matrix must be square, but is {shape[0]} by {shape[1]}")
    return shape[0]


def same_length(**shapes: Shape) -> Shape:
    (first, shape), *others = shapes.items()
    for name, other in others:
        if other != shape:
            raise ValueError(f"{first} has length {shape[0]}, but {name} has length {other[0]}")
    return shape


def mean_and_matrix(mu: Shape, matrix: Shape, *scalars: Shape) -> Shape:
    if (side := square_side(matrix)) != mu[0]:
        raise ValueError(f"the mean has length {mu[0]}, but the matrix is {side} by {side}")
    return mu
