"""Exact Gibbs updates of counts with few values, by enumeration.

The terms at the current values are carried along, so a colour of binary nodes costs one evaluation. The other
values are tried in turn, and each replaces the one held with the chance of its share of the mass seen so far.
That leaves a draw from the full conditional, and keeps no table.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import ChainState, Inputs, Pace
from dsl.backend.kernels.sweeping import SweepData
from dsl.backend.kernels.tuning import Tuning
from dsl.backend.lowering.density import DensityCode


class Held(NamedTuple):
    values: Array
    terms: Array  # at those values
    odds: Array  # by coordinate: the mass of all the values tried, over that of the one held
    uniform: Array  # what is left of each coordinate's random number


@dataclass(frozen=True)
class Gibbs:
    code: DensityCode  # the terms that its coordinates affect
    smooth: int
    stepwise: int
    most_values: int

    @property
    def noise_width(self) -> int:
        return 2 * self.stepwise

    def parameters(self, tuning: Tuning) -> Sequence[Any]:
        return (tuning.sweeping,)

    def draw_noise(self, rng: np.random.Generator, tuning: Tuning, pace: Pace, out: Floats) -> None:
        out[:] = rng.random(out.shape)

    def step(self, state: ChainState, inputs: Inputs) -> ChainState:
        data, (sweeping,) = SweepData.from_flat(inputs.data), inputs.parameters
        moving, start = state.position[: self.smooth], state.position[self.smooth :]
        uniform, fractions = inputs.noise.reshape(2, -1)
        own, sizes, others = data.colours >= 0, data.high - data.low, np.int32(self.most_values - 1)
        # A count is the floor of its coordinate, whose fraction is uniform. It is drawn anew here.
        fractions = fractions.astype("float32").clip(0, 1 - 2.0**-20).astype(float)
        start = jnp.where(own, jnp.floor(start) + fractions, start)

        def attempt(turn: Array, held: Held) -> Held:
            """Turn -1 changes nothing, and only finds the terms at the start."""
            colour = lax.div(jnp.maximum(turn, 0), others)
            shift = 1 + lax.rem(turn, others)
            trying = (data.colours == colour) & (shift < sizes) & (turn >= 0)
            shifted = jnp.where(start + shift < data.high, start + shift, start + shift - sizes)
            offer = jnp.where(trying, shifted, held.values)
            owners, terms = data.owners_of(colour), data.terms(self.code, moving, offer, inputs.settings)
            gain = data.totals(owners, jnp.where(terms == held.terms, 0.0, terms - held.terms))
            ratio = jnp.exp(jnp.where(trying & (gain > -jnp.inf), jnp.minimum(gain, 600.0), -jnp.inf))
            chance = ratio / (held.odds + ratio)
            taken = held.uniform < chance
            with_term = jnp.append(taken, False).at[owners].get(mode="promise_in_bounds")
            return Held(
                values=jnp.where(taken, offer, held.values),
                terms=jnp.where(with_term | (turn < 0), terms, held.terms),
                odds=jnp.where(taken, 1 / chance, held.odds + ratio),
                # Given how it compared with the chance, the number is still uniform on one side of it.
                uniform=jnp.where(taken, held.uniform / chance, (held.uniform - chance) / (1 - chance)),
            )

        turns = jnp.where(inputs.active & sweeping, len(data.owners) * others, -1).astype("int32")
        held = Held(start, jnp.zeros(data.owners.shape[1]), jnp.ones(self.stepwise), uniform)
        values = lax.fori_loop(np.int32(-1), turns, attempt, held).values
        position = jnp.where(inputs.active, jnp.concatenate([moving, values]), state.position)
        return state._replace(position=position, fresh=jnp.zeros((), bool))
