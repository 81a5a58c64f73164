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

MOST_UNROLLED = 2  # columns of A; more are handled by a loop, whose compile time does not grow with them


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
    """The design's columns made orthogonal to each other, and the targets' residuals."""
    shape = np.broadcast_shapes(design.shape[1:], weights.shape)
    count, design = len(design), xp.broadcast_to(design, (len(design), *shape))
    if count <= MOST_UNROLLED or not xp.traced:
        basis = []
        for _ in range(count):
            basis.append(column := design[0])
            share = _regressor(xp, column, weights)[1]
            design, targets = (table - column * _slopes(share, table) for table in (design[1:], targets))
        return xp.stack(basis), targets

    shape = np.broadcast_shapes(shape, targets.shape[1:])
    whole = xp.concatenate([xp.broadcast_to(table, (len(table), *shape)) for table in (design, targets)])
    places = np.arange(len(whole)).reshape(-1, *(1,) * len(shape))

    def step(index: Any, table: Any) -> Any:
        slopes = _slopes(_regressor(xp, table[index], weights)[1], table)
        return table - table[index] * xp.where(places > index, slopes, 0.0)

    whole = xp.repeat_steps(count, step, whole)
    return whole[:count], whole[count:]


def _pivots(xp: Any, basis: Any, weights: Any) -> Any:
    lengths = (weights * basis * basis).sum(axis=1, keepdims=True)
    return xp.where(lengths == 0, 1.0, lengths)


def _columns_last(xp: Any, table: Any) -> Any:
    return xp.moveaxis(table, (0, 1), (-1, -2))


def residuals(xp: Any, design: Any, targets: Any, weights: Any) -> Any:
    """What is left of each target column after its weighted regression on the design."""
    design, targets, (weights,) = _columns_first(xp, design, targets, weights[..., None])
    return _columns_last(xp, _sweep(xp, design, targets, weights)[1])


def log_integral(xp: Any, design: Any, targets: Any, weights: Any, copies: Any) -> Any:
    """The log of the integral, without its powers of 2 pi, for several copies of a table that differ in c.

    The first target is the copies' mean c. The others have the same sums of squares and products as the
    copies' deviations from that mean.
    """
    design, targets, (weights,) = _columns_first(xp, design, targets, weights[..., None])
    basis, left = _sweep(xp, design, targets, weights)
    log_determinant = xp.log(_pivots(xp, basis, weights)).sum(axis=(0, 1))
    squares = (weights * left * left).sum(axis=1)
    return -0.5 * (copies * (log_determinant + squares[0]) + squares[1:].sum(axis=0))


def log_integral_slopes(xp: Any, design: Any, targets: Any, weights: Any, copies: Any) -> tuple[Any, ...]:
    """Its derivatives, for the price of one sweep.

    With r the residuals, v the best effects and S their covariance, the derivatives for one copy are
    -W r in c, -W (r v' + A S) in A, and -(r^2 + diag(A S A')) / 2 in the weights. Rows of an identity matrix
    are put below A, with no weight. The sweep leaves v in them, and a factor of S.
    """
    copies = xp.asarray(copies)[..., None, None]
    design, targets, (weights,), ((copies,),) = _columns_first(
        xp, design, targets, weights[..., None], copies
    )
    count, rows = design.shape[:2]
    below = [(0, 0), (0, count), *[(0, 0)] * (design.ndim - 2)]
    identity = np.eye(count, rows + count, rows).reshape(count, -1, *(1,) * (design.ndim - 2))
    swept = _sweep(xp, xp.pad(design, below) + identity, xp.pad(targets, below), xp.pad(weights, below[1:]))
    (basis, root), (left, best) = ((table[:, :rows], table[:, rows:]) for table in swept)

    scaled = basis / _pivots(xp, basis, weights)
    counts = xp.where(np.arange(len(left)).reshape(-1, *(1,) * (left.ndim - 1)) == 0, copies, 1.0)
    pull = counts * weights * left
    # A huge weight times a residual that rounded to zero says nothing. That the pulls balance says it all.
    imbalance = (basis[:, None] * pull).sum(axis=2, keepdims=True)
    pull = pull - (imbalance * (weights * scaled)[:, None]).sum(axis=0)
    spread = (root[:, :, None] * scaled[:, None]).sum(axis=0)
    in_design = -(best[:, :, None] * pull[:, None]).sum(axis=0) - copies * weights * spread
    in_weights = -0.5 * ((counts * left * left).sum(axis=0) + copies * (basis * scaled).sum(axis=0))
    return _columns_last(xp, in_design), _columns_last(xp, -pull), xp.moveaxis(in_weights, 0, -1), None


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
