"""A random walk of the whole position along learnt strides, for coordinates that hold each other in place.

Large counts in an epidemic or a population are tied to each other and to their rates. Updates of one at a
time creep along that ridge, and no gradient can move them. A stride moves them all together, by whole
numbers, in a direction that the posterior's covariance allows (see `adaptation/strides.py`). Strides are
fixed before drawing and taken either way with equal chance, so the plain Metropolis test is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import ChainState, Inputs, Pace
from dsl.backend.kernels.tuning import Tuning

STRIDES = 512  # several times the most coordinates that are walked, so that they span every direction well


@dataclass(frozen=True)
class Walk:
    size: int
    tries: int  # an iteration

    @property
    def noise_width(self) -> int:
        return 2 * self.tries

    def parameters(self, tuning: Tuning) -> Sequence[Any]:
        if tuning.strides is None:
            return np.zeros((STRIDES, self.size)), False
        return tuning.strides, tuning.sweeping

    def draw_noise(self, rng: np.random.Generator, tuning: Tuning, pace: Pace, out: Floats) -> None:
        out[:, : self.tries] = rng.integers(2 * STRIDES, size=(len(out), self.tries))
        out[:, self.tries :] = -rng.standard_exponential((len(out), self.tries))

    def step(self, state: ChainState, inputs: Inputs) -> ChainState:
        strides, walking = inputs.parameters
        choices, log_uniforms = inputs.noise.reshape(2, -1)

        def attempt(turn: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            """Turn -1 stays, and only finds the density at the start."""
            position, log_density = now
            choice = choices[turn].astype("int32")
            sign = jnp.where(turn < 0, 0.0, jnp.where(choice < STRIDES, 1.0, -1.0))
            proposal = position + sign * strides[choice % STRIDES]
            offered = inputs.log_density(proposal)
            accepted = (turn < 0) | (log_uniforms[turn] < offered - log_density)
            return jnp.where(accepted, proposal, position), jnp.where(accepted, offered, log_density)

        tries = jnp.where(inputs.active & walking, self.tries, -1).astype("int32")
        position, _ = lax.fori_loop(np.int32(-1), tries, attempt, (state.position, state.log_density))
        return state._replace(position=position, fresh=jnp.zeros((), bool))
