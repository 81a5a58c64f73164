"""Exact Gibbs updates of counts with few values, by enumeration.

Terms that only one coordinate affects, such as its own observations', are tabulated once for all colours. The
shared terms at the current values are carried along, so a colour of binary nodes costs one evaluation of
them. The other values are tried in turn, and each replaces the one held with the chance of its share of the
mass seen so far. That leaves a draw from the full conditional.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import ChainState, Inputs, Pace
from dsl.backend.kernels.sweeping import SweepCode, SweepData
from dsl.backend.kernels.tuning import Tuning

LARGEST_GAIN = 600.0  # of log density: as good as certain, and its exponential is still finite


class Held(NamedTuple):
    values: Array
    shared_terms: Array  # at those values
    private_totals: Array
    odds: Array  # by coordinate: the mass of all the values tried, over that of the one held
    uniform: Array  # what is left of each coordinate's random number


@dataclass(frozen=True)
class Gibbs:
    shared: SweepCode  # the terms that several of its coordinates affect
    private: SweepCode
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
        (data, (private_owners, *arrays)), (sweeping,) = SweepData.split(inputs.data), inputs.parameters
        moving, start = state.position[: self.smooth], state.position[self.smooth :]
        uniform, fractions = inputs.noise.reshape(2, -1)
        own, sizes, others = data.colours >= 0, data.high - data.low, np.int32(self.most_values - 1)
        # A count is the floor of its coordinate, whose fraction is uniform. It is drawn anew here.
        fractions = fractions.astype("float32").clip(0, 1 - 2.0**-20).astype(float)
        start = jnp.where(own, jnp.floor(start) + fractions, start)

        running = inputs.active & sweeping

        def shifted(shift: Array) -> Array:
            """Every coordinate so many values on, around its range."""
            moved = jnp.where(start + shift < data.high, start + shift, start + shift - sizes)
            return jnp.where(own & (shift < sizes), moved, start)

        def tabulate(shift: Array, table: Array) -> Array:
            terms = self.private.terms(arrays, moving, shifted(shift), inputs.settings)
            return lax.dynamic_update_index_in_dim(table, data.totals(private_owners, terms), shift, 0)

        rows = jnp.where(running, self.most_values, 0).astype("int32")
        table = lax.fori_loop(0, rows, tabulate, jnp.zeros((self.most_values, self.stepwise)))

        def attempt(turn: Array, held: Held) -> Held:
            """Turn -1 changes nothing, and only finds the terms at the start."""
            colour, shift = lax.div(jnp.maximum(turn, 0), others), 1 + lax.rem(turn, others)
            trying = (data.colours == colour) & (shift < sizes) & (turn >= 0)
            offer, private = jnp.where(trying, shifted(shift), held.values), table[shift]
            owners, terms = data.owners_of(colour), self.shared.terms(arrays, moving, offer, inputs.settings)
            changes = jnp.where(terms == held.shared_terms, 0.0, terms - held.shared_terms)
            gain = data.totals(owners, changes) + private - held.private_totals
            ratio = jnp.exp(jnp.where(trying & (gain > -jnp.inf), jnp.minimum(gain, LARGEST_GAIN), -jnp.inf))
            chance = ratio / (held.odds + ratio)
            taken = held.uniform < chance
            with_term = (
                jnp.append(taken, False).at[owners].get(mode="promise_in_bounds", wrap_negative_indices=False)
            )
            return Held(
                values=jnp.where(taken, offer, held.values),
                shared_terms=jnp.where(with_term | (turn < 0), terms, held.shared_terms),
                private_totals=jnp.where(taken, private, held.private_totals),
                odds=jnp.where(taken, 1 / chance, held.odds + ratio),
                # Given how it compared with the chance, the number is still uniform on one side of it.
                uniform=jnp.where(taken, held.uniform / chance, (held.uniform - chance) / (1 - chance)),
            )

        turns = jnp.where(running, len(data.owners) * others, -1).astype("int32")
        held = Held(start, jnp.zeros(data.owners.shape[1]), table[0], jnp.ones(self.stepwise), uniform)
        values = lax.fori_loop(np.int32(-1), turns, attempt, held).values
        position = jnp.where(inputs.active, jnp.concatenate([moving, values]), state.position)
        return state._replace(position=position, fresh=jnp.zeros((), bool))
