"""Slice updates (Neal, 2003, by shrinkage) of all the coordinates of one colour at once."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from dsl.backend.graph.instructions import Machine
from dsl.backend.graph.namespace import JAX
from dsl.backend.kernels.protocol import Control, SweepArrays
from dsl.backend.lowering.density import DensityCode

MOST_SHRINKS = 60
WIDENING = 4.0  # brackets are up to e to this power wider than usual, now and then, to reach other modes
FAR_SHARE = 0.03  # and in this share of updates, that much wider again
WHOLE_RANGE = 64  # a count with this few values is drawn from all of them


def sweep(
    density: DensityCode, swept: SweepArrays, control: Control, key: Array, position: Array, active: Array
) -> Array:
    count = len(swept.colours)
    moving = position[: len(position) - count]

    def terms_at(stepwise: Array) -> Array:
        smooth, walls = density.terms(
            Machine(JAX, swept.arrays, ()), [jnp.concatenate([moving, stepwise]), control.settings]
        )
        values = jnp.concatenate([jnp.zeros(0), *(each.ravel() for each in (*smooth, *walls))])
        return jnp.where(jnp.isfinite(values), values, -jnp.inf)

    def update(colour: Array, current: Array) -> Array:
        owners = lax.dynamic_index_in_dim(swept.owners, colour, keepdims=False)

        def attempt(state: tuple[Array, ...]) -> tuple[Array, ...]:
            """The first attempt is at the current point, and sets the slice's level and the bracket."""
            tries, pending, result, level, left, right = state
            uniform = jax.random.uniform(
                jax.random.fold_in(key, colour * (MOST_SHRINKS + 1) + tries), (3 * count + 1,)
            )
            uniform, far, first = uniform[1:].reshape(3, count), uniform[0] < FAR_SHARE, tries == 0
            proposal = jnp.where(pending & ~first, left + uniform[0] * (right - left), result)
            value = jnp.zeros(count + 1).at[owners].add(terms_at(proposal), mode="promise_in_bounds")[:count]
            taken = pending & ~first & (value > level)
            width = control.widths * jnp.exp(WIDENING * (uniform[2] ** 4 + far))
            whole = swept.high - swept.low <= WHOLE_RANGE
            new_left = jnp.where(whole, swept.low, jnp.maximum(current - uniform[1] * width, swept.low))
            new_right = jnp.where(
                whole, swept.high, jnp.minimum(current + (1 - uniform[1]) * width, swept.high)
            )
            return (
                tries + 1,
                pending & ~taken,
                jnp.where(taken, proposal, result),
                jnp.where(first, value + jnp.log1p(-uniform[0]), level),
                jnp.where(first, new_left, jnp.where(proposal < current, proposal, left)),
                jnp.where(first, new_right, jnp.where(proposal < current, right, proposal)),
            )

        start: tuple[Array, ...] = jnp.zeros((), "int32"), swept.colours == colour, *[current] * 4
        return lax.while_loop(lambda state: state[1].any() & (state[0] <= MOST_SHRINKS), attempt, start)[2]

    colours = jnp.where(active, len(swept.owners), 0).astype("int32")
    return jnp.concatenate([moving, lax.fori_loop(0, colours, update, position[len(moving) :])])
