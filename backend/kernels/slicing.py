"""Slice updates (Neal, 2003, by shrinkage), which need no gradient and suit any range."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import ChainState, Inputs, Pace
from dsl.backend.kernels.sweeping import SweepCode, SweepData
from dsl.backend.kernels.tuning import Tuning

MOST_SHRINKS = 60  # by then the bracket is down to rounding error, and the coordinate stays where it is
WIDENING = 4.0  # brackets are up to e to this power wider than usual, now and then, to reach other modes
FAR_SHARE = 0.03  # and in this share of updates, that much wider again
WHOLE_RANGE = 64  # a count with this few values is drawn from all of them


class Search(NamedTuple):
    """The state of one colour's search for points in their slices."""

    tries: Array
    pending: Array
    values: Array
    level: Array
    left: Array
    right: Array


@dataclass(frozen=True)
class Slice:
    code: SweepCode  # the terms that its coordinates affect
    smooth: int
    # Only NumPy reads this, so it is no part of the compiled code's key.
    share: float = field(
        default=1.0, repr=False
    )  # of the iterations in which it runs, once a walk has its strides
    noise_width = 1

    def parameters(self, tuning: Tuning) -> Sequence[Any]:
        return tuning.widths, tuning.sweeping

    def draw_noise(self, rng: np.random.Generator, tuning: Tuning, pace: Pace, out: Floats) -> None:
        out[:, 0] = rng.random(len(out)) < (1 if tuning.strides is None else self.share)

    def step(self, state: ChainState, inputs: Inputs) -> ChainState:
        (data, arrays), (widths, sweeping), key = (
            SweepData.split(inputs.data),
            inputs.parameters,
            inputs.key(),
        )
        moving, count = state.position[: self.smooth], len(data.colours)

        def update(colour: Array, current: Array) -> Array:
            owners = data.owners_of(colour)

            def attempt(search: Search) -> Search:
                """The first attempt is at the current point, and sets the slice's level and the bracket."""
                own_key = jax.random.fold_in(key, colour * (MOST_SHRINKS + 1) + search.tries)
                uniform = jax.random.uniform(own_key, (3 * count + 1,))
                far, (within, offset, widening) = uniform[0] < FAR_SHARE, uniform[1:].reshape(3, count)
                first = search.tries == 0
                trying = search.pending & ~first
                offer = jnp.where(trying, search.left + within * (search.right - search.left), search.values)
                height = data.totals(owners, self.code.terms(arrays, moving, offer, inputs.settings))
                taken = trying & (height > search.level)

                width = widths * jnp.exp(WIDENING * (widening**4 + far))
                whole = data.high - data.low <= WHOLE_RANGE
                left = jnp.where(whole, data.low, jnp.maximum(current - offset * width, data.low))
                right = jnp.where(whole, data.high, jnp.minimum(current + (1 - offset) * width, data.high))
                return Search(
                    tries=search.tries + 1,
                    pending=search.pending & ~taken,
                    values=jnp.where(taken, offer, search.values),
                    level=jnp.where(first, height + jnp.log1p(-within), search.level),
                    left=jnp.where(first, left, jnp.where(offer < current, offer, search.left)),
                    right=jnp.where(first, right, jnp.where(offer < current, search.right, offer)),
                )

            def unfinished(search: Search) -> Array:
                return search.pending.any() & (search.tries <= MOST_SHRINKS)

            start = Search(jnp.zeros((), "int32"), data.colours == colour, current, current, current, current)
            return lax.while_loop(unfinished, attempt, start).values

        colours = jnp.where(inputs.active & sweeping & (inputs.noise[0] == 1), len(data.owners), 0).astype(
            "int32"
        )
        stepwise = lax.fori_loop(0, colours, update, state.position[self.smooth :])
        return state._replace(position=jnp.concatenate([moving, stepwise]), fresh=jnp.zeros((), bool))
