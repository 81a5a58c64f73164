"""A target's density and gradient at many points, each with settings of its own, compiled once."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl.backend.graph.cells import Cells
from dsl.backend.graph.instructions import Machine
from dsl.backend.graph.namespace import JAX
from dsl.backend.graph.program import Code, Program
from dsl.backend.graph.store import Floats
from dsl.backend.posterior.density import DensityCode
from dsl.backend.posterior.target import Target, joined
from dsl.grammar.errors import Error

CHUNK_VALUES, MOST_LANES = 200_000, 256


def traced_density(code: DensityCode, arrays: Any, position: Any, settings: Any) -> Any:
    """Without the density's constant."""
    terms, walls = code.terms(Machine(JAX, arrays, ()), [position, settings])
    return sum((each.sum() for each in (*terms, *walls)), jnp.zeros(()))


@lru_cache(maxsize=32)
def _compiled(density: DensityCode, jacobian: Code) -> Callable[..., Any]:
    def value(position: Any, settings: Any, dropped: Any, arrays: Any) -> Any:
        (stretch,) = jacobian.run(Machine(JAX, arrays[1], ()), [position, settings])
        return traced_density(density, arrays[0], position, settings) - dropped * stretch.sum()

    return jax.jit(jax.vmap(jax.value_and_grad(value), (0, 0, None, None)))


class Objective:
    def __init__(self, target: Target) -> None:
        if target.smooth < len(target.position):
            blocks = target.coordinates.blocks
            cells = joined([b.cells for b in blocks if (target.place[b.coordinates] >= target.smooth).any()])
            raise Error(
                f"the density jumps with {target.model.listed(cells)}, so no gradient leads to its maximum",
                target.model.factor_of(cells[0]).span,
                "Use a method that samples: evidence by bridge sampling, loo, or estimate='bayes'.",
            )
        terms = joined([each.ids for each in target.coordinates.log_jacobians])
        jacobian = Program(target.graph, [Cells(target.graph, terms).sum().ids], target.inputs)
        self.constant, self.function = target.density.constant, _compiled(target.density.code, jacobian.code)
        self.lanes = int(np.clip(CHUNK_VALUES // (1 + target.density.program.values_per_run), 1, MOST_LANES))
        with jax.enable_x64():
            self.arrays = jax.device_put((target.density.arrays, jacobian.arrays))

    def __call__(self, points: Floats, settings: Floats, with_jacobian: bool) -> tuple[Floats, Floats]:
        """Without the Jacobian, it is the density of the model's own unknowns."""
        count, parts = len(points), []
        with jax.enable_x64():
            for start in range(0, count, self.lanes):
                rows = np.minimum(np.arange(start, start + self.lanes), count - 1)
                parts.append(self.function(points[rows], settings[rows], 1.0 - with_jacobian, self.arrays))
            values, gradients = (np.concatenate(each)[:count] for each in zip(*parts, strict=True))
        values = np.where(np.isfinite(values), values + self.constant, -np.inf)
        return values, np.where(np.isfinite(gradients), gradients, 0.0)
