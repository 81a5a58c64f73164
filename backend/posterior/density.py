"""A weighted sum of terms as a program of the sampler's position and settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsl.backend.graph.instructions import Machine
from dsl.backend.graph.program import Code, Program
from dsl.backend.graph.store import Floats, Graph, Ids
from dsl.backend.posterior.terms import Terms


@dataclass(frozen=True)
class DensityCode:
    """What a traced density depends on. The arrays after the program's own are the terms' weights."""

    code: Code
    smooth: int  # the number of outputs that are not walls

    def terms(self, machine: Machine, inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        values, xp = self.code.run(machine, inputs), machine.xp
        weights = machine.arrays[len(machine.arrays) - self.smooth :]
        return [xp.where(w != 0, w * each, 0.0) for w, each in zip(weights, values, strict=False)], values[
            self.smooth :
        ]


class Density:
    def __init__(self, graph: Graph, terms: Terms, inputs: list[Ids]) -> None:
        self.cells = np.concatenate([np.empty(0, np.intp), *terms.cells, *terms.walls])
        self.weights = np.concatenate(
            [np.empty(0), *terms.weights, *(np.ones(len(each)) for each in terms.walls)]
        )
        self.constant = terms.constant
        self.program = Program(graph, [*terms.cells, *terms.walls], inputs)
        self.code = DensityCode(self.program.code, len(terms.cells))
        grids = (shape for _, shape in self.program.code.outputs)
        shaped = [
            w[:1].reshape(()) if (w == w[0]).all() else w.reshape(grid)
            for w, grid in zip(terms.weights, grids, strict=False)
        ]
        self.arrays = [*self.program.arrays, *shaped]

    def evaluate(self, inputs: list[Floats]) -> Floats:
        """Every weighted term in NumPy, as (points, terms). The constant is not among them."""
        count = len(inputs[0])
        values = np.concatenate([np.empty((count, 0)), *self.program.evaluate(count, inputs)], axis=1)
        with np.errstate(all="ignore"):
            return np.where(self.weights != 0, values * self.weights, 0.0)
