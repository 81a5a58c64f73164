"""What the kernels share that update many coordinates at once, each by its own terms of the density.

Coordinates of one colour share no term. So one evaluation of the terms, with all of them changed, tells each
what its own change is worth.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dsl.backend.graph.instructions import Machine
from dsl.backend.graph.namespace import JAX
from dsl.backend.graph.store import Mask
from dsl.backend.lowering.density import DensityCode
from dsl.backend.lowering.sweeps import Sweep
from dsl.backend.lowering.target import Target


class SweepData(NamedTuple):
    """By coordinate without a gradient, whichever kernel has it."""

    colours: Any  # -1 for those of other kernels
    owners: Any  # (colours, terms): the coordinate that the term depends on, or the number of coordinates
    low: Any
    high: Any
    arrays: Sequence[Any]

    @classmethod
    def of(cls, target: Target, sweep: Sweep, chosen: Mask) -> "SweepData":
        """`chosen` marks the sweep's coordinates in the position."""
        own = np.flatnonzero(chosen[target.smooth :])
        colours = np.full(len(chosen) - target.smooth, -1, np.int32)
        colours[own] = sweep.colours
        owners = np.append(own, len(colours))[sweep.owners].astype(np.int32)
        low, high = (limit[target.smooth :] for limit in target.count_limits)
        return cls(colours, owners, low, high, sweep.density.arrays)

    @classmethod
    def from_flat(cls, arrays: Sequence[Any]) -> "SweepData":
        colours, owners, low, high, *others = arrays
        return cls(colours, owners, low, high, others)

    @property
    def flat(self) -> list[Any]:
        return [*self[:-1], *self.arrays]

    def terms(self, code: DensityCode, moving: Array, stepwise: Array, settings: Array) -> Array:
        """Every term that a swept coordinate affects. None is NaN."""
        position = jnp.concatenate([moving, stepwise])
        smooth, walls = code.terms(Machine(JAX, self.arrays, ()), [position, settings])
        values = jnp.concatenate([jnp.zeros(0), *(term.ravel() for term in (*smooth, *walls))])
        return jnp.where(jnp.isfinite(values), values, -jnp.inf)

    def owners_of(self, colour: Array) -> Array:
        return lax.dynamic_index_in_dim(self.owners, colour, keepdims=False, allow_negative_indices=False)

    def totals(self, owners: Array, terms: Array) -> Array:
        """For each coordinate of a colour, the sum of its terms."""
        count = len(self.colours)
        return jnp.zeros(count + 1).at[owners].add(terms, mode="promise_in_bounds")[:count]
