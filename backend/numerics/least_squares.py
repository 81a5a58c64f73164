"""Integrate exp(-sum of w (A v + c)^2 / 2) over v, for many small tables at once.

This is the modified Gram-Schmidt process, with weights. It takes A's columns in turn, and removes from
every later column its weighted regression on that one. What is left of c is its residual, and the columns'
squared lengths, the pivots, multiply to det(A'WA).

The normal equations would be shorter, but they square the table: data near 1e5 with noise 1e-2 would keep
two digits. Here the error stays that of rounding the data. Only plain arithmetic is used, since a LAPACK
call would stop XLA from making the sampler one kernel.

Arguments have any leading axes, then rows, then columns. A column of zeros in A is padding, and is ignored.
"""

from typing import Any

import numpy as np

MOST_UNROLLED = 3  # columns of A; more are handled by a loop, whose compile time does not grow with them


def _columns_first(xp: Any, *tables: Any) -> list[Any]:
    """As (columns, rows, *leading axes), so that the arithmetic runs along the many tables."""
    rank = max(table.ndim for table in tables)
    padded = (table.reshape((1,) * (rank - table.ndim) + table.shape) for table in tables)
    moved = [xp.moveaxis(table, (-1, -2), (0, 1)) for table in padded]
    return moved if xp.traced else [np.ascontiguousarray(table) for table in moved]


def _regressor(xp: Any, column: Any, weights: Any) -> tuple[Any, Any]:
    """A column's pivot, and each row's share in a regression on that column.

    Dividing before summing makes the share of an overwhelming row exactly 1. Its residual is then exactly
    0, where a rounding error would be multiplied by its huge weight.
    """
    pivot = (weights * column * column).sum(axis=0)
    pivot = xp.where(pivot == 0, 1.0, pivot)
    return pivot, weights * column / pivot


def _slopes(share: Any, table: Any) -> Any:
    return (share * table).sum(axis=1, keepdims=True)


def _sweep(xp: Any, design: Any, targets: Any, weights: Any) -> tuple[Any, Any]:
    """log det(A'WA), and the targets' residuals."""
    if len(design) <= MOST_UNROLLED or not xp.traced:
        log_determinant = 0.0
        while len(design):
            column, design = design[0], design[1:]
            pivot, share = _regressor(xp, column, weights)
            design, targets = (table - column * _slopes(share, table) for table in (design, targets))
            log_determinant = log_determinant + xp.log(pivot)
        return log_determinant, targets

    def step(index: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        log_determinant, table = state
        pivot, share = _regressor(xp, table[index], weights)
        return log_determinant + xp.log(pivot), table - table[index] * _slopes(share, table)

    shape = np.broadcast_shapes(design.shape[1:], targets.shape[1:], weights.shape)
    whole = xp.concatenate([xp.broadcast_to(table, (len(table), *shape)) for table in (design, targets)])
    log_determinant, whole = xp.repeat_steps(len(design), step, (xp.zeros(shape[1:]), whole))
    return log_determinant, whole[len(design) :]


def residuals(xp: Any, design: Any, targets: Any, weights: Any) -> Any:
    """What is left of each target column after its weighted regression on the design."""
    design, targets, (weights,) = _columns_first(xp, design, targets, weights[..., None])
    return xp.moveaxis(_sweep(xp, design, targets, weights)[1], (0, 1), (-1, -2))


def log_integral(xp: Any, design: Any, targets: Any, weights: Any, copies: Any) -> Any:
    """The log of the integral, without its powers of 2 pi, for several copies of a table that differ in c.

    The first target is the copies' mean c. The others have the same sums of squares and products as the
    copies' deviations from that mean.
    """
    design, targets, (weights,) = _columns_first(xp, design, targets, weights[..., None])
    log_determinant, left = _sweep(xp, design, targets, weights)
    squares = (weights * left * left).sum(axis=1)
    return -0.5 * (copies * (log_determinant + squares[0]) + squares[1:].sum(axis=0))


def draw(xp: Any, noise: Any, design: Any, target: Any, weights: Any) -> Any:
    """In NumPy, turn standard normal noise into a draw of v, whose density is the integrand's for one c."""
    noise, design, target, (weights,) = _columns_first(
        xp, noise[..., None], design, target[..., None], weights[..., None]
    )
    free_parts, couplings = [], []
    for standard in noise[0]:
        column, design = design[0], design[1:]
        pivot, share = _regressor(xp, column, weights)
        on_later, on_target = _slopes(share, design), _slopes(share, target)
        free_parts.append(standard / np.sqrt(pivot) - on_target[0, 0])
        couplings.append(on_later[:, 0])
        if len(design):
            design, target = design - column * on_later, target - column * on_target
    values = np.empty(noise.shape[1:])
    for index in reversed(range(len(values))):
        values[index] = free_parts[index] - (couplings[index] * values[index + 1 :]).sum(axis=0)
    return np.moveaxis(values, 0, -1)
