"""The density that the sampler sees, integrated or differentiated without any sampling."""

import numpy as np
from scipy import special

import dsl
from dsl.backend.adaptation.start import first_settings
from dsl.backend.graph.instructions import Machine
from dsl.backend.graph.namespace import JAX
from dsl.backend.lowering.target import compile_target
from dsl.backend.passes.pipeline import PIPELINE

# These tests are about the coordinates of nodes that other passes could integrate out.
UNDER_TEST = {"step constraints", "linear constraints", "mirrors", "summing out", "kinks", "centring"}
OTHER_PASSES = frozenset(step.name for step in PIPELINE if step.optional) - UNDER_TEST


class Sampled:
    def __init__(self, body, data=None, dialect=None):
        self.model = dsl.compile(f"model {{ {body} }}", data, dialect=dialect)
        self.bound = self.model.bound
        self.target = compile_target(self.bound, self.model.roles, without=OTHER_PASSES)
        self.settings = first_settings(self.target)

    def log_density(self, positions):
        positions = np.array(positions, float).reshape(len(positions), len(self.target.position))
        terms = self.target.density.evaluate(self.target.arguments(positions, self.settings))
        with np.errstate(all="ignore"):
            total = terms.sum(axis=1) + self.target.density.constant
        return np.where(np.isnan(total), -np.inf, total)

    def values(self, positions):
        values = self.target.values(positions, self.settings)[0]
        return dict(zip(self.bound.names(self.target.kept), values.T, strict=True))

    def on_grid(self, *axes):
        """Each unknown's value and the probability of each point, and the log of the whole mass."""
        positions = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
        volumes = np.prod(np.meshgrid(*map(np.gradient, axes)), axis=0).ravel()
        logs = self.log_density(positions) + np.log(volumes)
        return self.values(positions), special.softmax(logs), special.logsumexp(logs)

    def traced(self, position):
        """The density and its gradient in JAX."""
        import jax

        def density(position):
            machine = Machine(JAX, self.target.density.arrays, ())
            terms, walls = self.target.density.code.terms(machine, [position, self.settings])
            return sum(part.sum() for part in (*terms, *walls)) + self.target.density.constant

        with jax.enable_x64():
            value, gradient = jax.jit(jax.value_and_grad(density))(np.array(position, float))
        return float(value), np.asarray(gradient)

    def variables(self, cells):
        return sorted({name.partition("[")[0] for name in self.bound.names(np.unique(cells))})

    @property
    def without_gradient(self):
        stepwise = np.arange(len(self.target.position)) >= self.target.smooth
        return self.variables(self.target.unknowns_at(stepwise))

    @property
    def forward(self):
        return [name for factor in self.model.roles.forward for name in self.bound.names(factor.x.ravel())]
