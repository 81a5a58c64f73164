"""A model's posterior as a pure JAX function, for users' own samplers and optimisers."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl.backend import xla
from dsl.backend.adaptation.start import find_starts, first_settings
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.instructions import Machine
from dsl.backend.graph.namespace import JAX
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats
from dsl.backend.lowering.target import Target
from dsl.grammar.errors import Error


class LogDensity:
    """Made by `model.density()`. A position is a flat vector of `size` unconstrained numbers.

    Discrete unknowns are summed out, and those that no data inform are left out. The arithmetic is in double
    precision whatever JAX is set to, and results have the position's type.
    """

    def __init__(self, target: Target) -> None:
        self._target, self._settings = target, first_settings(target)
        self.size = len(target.position)
        self._log_density = _in_double_precision(self._total)

    def log_density(self, position: Any) -> jax.Array:
        """With every constant and Jacobian, so that it integrates to the joint density's own integral."""
        return self._log_density(self._checked(position))

    def initial_position(self, seed: int | None = None) -> Floats:
        """A position at which the density is positive. Different seeds give dispersed ones."""
        return find_starts(self._target, self._settings, 1, np.random.default_rng(seed))[0]

    def values(self, position: Any) -> dict[str, jax.Array]:
        """Each variable that the position decides, by its BUGS name and in its own shape."""
        names, program = self._variables
        position = self._checked(position)
        with xla.own_settings():
            inputs = [position.astype(float), jnp.asarray(self._settings)]
            results = program.run(JAX, inputs, list(map(jnp.asarray, program.arrays)))
            return {
                name: jnp.asarray(x).astype(position.dtype) for name, x in zip(names, results, strict=True)
            }

    def _checked(self, position: Any) -> jax.Array:
        position = jnp.asarray(position)
        if position.shape != (self.size,):
            hint = "Use jax.vmap for many positions."
            raise Error(f"a position has shape ({self.size},), not {position.shape}", hint=hint)
        return position if jnp.issubdtype(position.dtype, jnp.floating) else position.astype(float)

    def _total(self, position: jax.Array) -> jax.Array:
        density = self._target.density
        machine = Machine(JAX, list(map(jnp.asarray, density.arrays)), ())
        terms, walls = density.code.terms(machine, [position, jnp.asarray(self._settings)])
        total = sum((term.sum() for term in (*terms, *walls)), jnp.asarray(density.constant))
        return jnp.where(jnp.isfinite(total), total, -jnp.inf)

    @cached_property
    def _variables(self) -> tuple[list[str], Program]:
        target, model = self._target, self._target.model
        graph, cells = target.graph, [model.variables[name] for name in model.defined]
        cone = Cone(graph, cells, target.inputs)
        random = cone.descendants(graph.mask(*(part.ids for part in cone.parts if part.node.op.random)))
        names = [
            name
            for name, own in zip(model.defined, cells, strict=True)
            if not random[graph.resolve(own)].any() and not model.graph.known[own].all()
        ]
        return names, Program(graph, [model.variables[name] for name in names], target.inputs)

    def __repr__(self) -> str:
        return f"<dsl density of {self._target.model.program.source.name}: {self.size} coordinates>"


def _in_double_precision(function: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    """JAX would trace a gradient after our settings have ended. So it gets one that was made under them."""
    value, value_and_gradient = jax.jit(function), jax.jit(jax.value_and_grad(function))

    @jax.custom_jvp
    def wrapped(position: jax.Array) -> jax.Array:
        with xla.own_settings():
            return value(position.astype(float)).astype(position.dtype)

    @wrapped.defjvp
    def _(positions: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
        with xla.own_settings():
            result, gradient = value_and_gradient(positions[0].astype(float))
            gradient = jnp.where(jnp.isfinite(gradient), gradient, 0.0).astype(positions[0].dtype)
            result = result.astype(positions[0].dtype)
        return result, (gradient * tangents[0]).sum()

    return wrapped
