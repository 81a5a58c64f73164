"""Forms of a few operations that XLA's CPU backend vectorises, where it does not vectorise its own."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from dsl.backend.graph.namespace import JAX
from dsl.backend.numerics import gamma
from dsl.backend.xla import apart

WORTH_VECTORISING = 200  # elements; below this the longer code only costs compile time
UNROLLED = 8  # sums across so few rows are unrolled and vectorised as they stand
ROOT_HALF_BITS, TWO_TO_52_BITS = 0x3FE6A09E667F3BCD, 0x4330000000000000


@jax.custom_jvp
def _series_log(x: Array) -> Array:
    """e log 2 + 2 atanh((m - 1) / (m + 1)), where x = m 2^e with m within a factor of sqrt 2 of 1."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    biased = lax.shift_right_logical(bits + ((1023 << 52) - ROOT_HALF_BITS), jnp.int64(52))
    mantissa = lax.bitcast_convert_type(bits - ((biased - 1023) << 52), jnp.float64)
    exponent = lax.bitcast_convert_type(biased | TWO_TO_52_BITS, jnp.float64) - 2.0**52
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = square * (2 / 19) + 2 / 17
    for power in range(15, 0, -2):
        series = series * square + 2 / power
    result = jnp.where(exponent > 0, exponent - 1023, -math.inf) * math.log(2) + ratio * series
    return jnp.where(
        (x > 0) & (x < math.inf), result, jnp.where(x == 0, -math.inf, jnp.where(x > 0, x, math.nan))
    )


_series_log.defjvps(lambda change, _, x: change / x)


def log(x: Array) -> Array:
    return _series_log(x) if jnp.size(x) >= WORTH_VECTORISING else jnp.log(x)


@jax.custom_jvp
def _series_log1p(x: Array) -> Array:
    # Near zero, 1 + x loses digits that the series keeps.
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))))
    return jnp.where(jnp.abs(x) < 1e-3, series, _series_log(1 + x))


_series_log1p.defjvps(lambda change, _, x: change / (1 + x))


def log1p(x: Array) -> Array:
    return _series_log1p(x) if jnp.size(x) >= WORTH_VECTORISING else jnp.log1p(x)


@jax.custom_jvp
def gammaln(x: Array) -> Array:
    """XLA's own is slower, and from JAX 0.12 a call out of the kernel. The gradient is for positive x."""
    return gamma.log_gamma(JAX, jnp.asarray(x, float))


gammaln.defjvps(lambda change, _, x: change * gamma.digamma(JAX, x))


def sum_over(x: Array, axes: tuple[int, ...]) -> Array:
    """A long sum down the columns is a product with ones, since XLA would add one column at a time."""
    leading = next((axis for axis in range(x.ndim) if axis not in axes), 0)
    rows = math.prod(x.shape[:leading])
    if rows <= UNROLLED or x.size < WORTH_VECTORISING or x.size < 4 * rows:
        return x.sum(axes)
    columns = (jnp.ones(rows) @ x.reshape(rows, -1)).reshape(x.shape[leading:])
    return columns.sum(tuple(axis - leading for axis in axes if axis > leading))


def _plain_gather(x: Array, index: Array) -> Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


_apart = apart(_plain_gather)  # fused, it would keep the arithmetic around it from vectorising


@jax.custom_vjp
def _gather_both_ways(x: Array, index: Array, readers: Array) -> Array:
    return _apart(x, index)


_gather_both_ways.defvjp(
    lambda x, index, readers: (_apart(x, index), readers),
    lambda readers, cotangent: (sum_over(_apart(jnp.append(cotangent, 0.0), readers), (0,)), None, None),
)


def gather(x: Array, index: Array, readers: Array | None) -> Array:
    return _plain_gather(x, index) if readers is None else _gather_both_ways(x, index, readers)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _spread(x: Array, own: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    return jnp.broadcast_to(x, shape)


def _gather_back(own: tuple[int, ...], shape: tuple[int, ...], _: None, cotangent: Array) -> tuple[Array]:
    axes = tuple(axis for axis, length in enumerate(shape) if own[axis] != length)
    return (sum_over(cotangent, axes).reshape(own),)


_spread.defvjp(lambda x, own, shape: (jnp.broadcast_to(x, shape), None), _gather_back)


def spread(x: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast down the columns of a large array, with `sum_over` as the gradient. Else leave x as it is."""
    wanted = (
        x.ndim == len(shape) > 1
        and x.shape[0] < shape[0]
        and x.size >= 4
        and math.prod(shape) > UNROLLED * x.size
    )
    return _spread(x, x.shape, shape) if wanted and math.prod(shape) >= WORTH_VECTORISING else x
