"""Draws of every cell of a model. What MCMC did not sample is worked out only when it is asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph.compiled import evaluate
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats, Ids, joined
from dsl.backend.lowering.target import Target
from dsl.backend.sampling.run import Run
from dsl.grammar.limits import STORED_VALUES


@dataclass
class Source:
    """Some unknowns, and how to get their draws as (chains * draws, unknowns)."""

    cells: Ids
    make: Callable[[], Floats]

    @cached_property
    def values(self) -> Floats:
        return self.make()


def _conditional_draws(
    target: Target, cells: Ids, arguments: list[Floats], earlier: list[Source], rng: np.random.Generator
) -> Floats:
    """Random cells of the target's graph, given its arguments and those earlier draws that they read."""
    reached = Cone(target.graph, [cells], [source.cells for source in earlier]).reached
    needed = [source for source in earlier if reached[source.cells].any()]
    program = Program(target.graph, [cells], [*target.inputs, *(source.cells for source in needed)])
    return program.evaluate(len(arguments[0]), [*arguments, *(source.values for source in needed)], rng)[0]


class Draws:
    def __init__(self, model: BoundModel, shape: tuple[int, int], sources: Sequence[Source] = ()) -> None:
        self.model, self.shape, self.sources = model, shape, list(sources)
        self.count = shape[0] * shape[1]
        self.derived: dict[type, Any] = {}  # costly results that follow from these draws, kept by their class

    def for_fork(self, model: BoundModel) -> "Draws":
        """The same draws, read through a model whose graph is a fork with further cells."""
        return Draws(model, self.shape, self.sources)

    def add(
        self, cells: Ids, make: Callable[[np.random.Generator], Floats], seed: np.random.SeedSequence
    ) -> None:
        """Each source has a seed of its own, so results do not depend on the order of asking."""

        def checked() -> Floats:
            STORED_VALUES.check(
                float(self.count) * cells.size, f"keeping the draws of {self.model.listed(cells, 2)}"
            )
            return make(np.random.default_rng(seed))

        if cells.size:
            self.sources.append(Source(cells, checked))

    def add_positions(
        self,
        target: Target,
        positions: Floats,
        settings: Floats,
        values: Floats,
        seed: np.random.SeedSequence,
    ) -> None:
        self.add(target.kept, partial(target.shuffled, values.reshape(self.count, -1)), seed.spawn(1)[0])
        first_recovered = len(self.sources)
        self.add(target.summation.cells, partial(target.recover, positions, settings), seed.spawn(1)[0])
        for record in target.state.integrated:
            earlier, arguments = self.sources[first_recovered:], target.arguments(positions, settings)
            self.add(
                record.cells,
                partial(_conditional_draws, target, record.draws, arguments, earlier),
                seed.spawn(1)[0],
            )

    def add_run(self, run: Run, seed: np.random.SeedSequence) -> None:
        self.add_positions(run.target, run.flat_positions, run.settings, run.values, seed)

    def add_forward(self, roles: Roles, seed: np.random.SeedSequence) -> None:
        cells = joined([each.x for each in roles.forward])
        self.add(cells, partial(self._evaluate, [cells], list(self.sources)), seed)

    def _evaluate(
        self, outputs: list[Ids], sources: list[Source], rng: np.random.Generator | None = None
    ) -> Floats:
        graph = self.model.graph
        reached = Cone(graph, outputs, [each.cells for each in sources]).reached
        needed = [each for each in sources if reached[each.cells].any()]
        program = Program(graph, outputs, [each.cells for each in needed])
        return evaluate(program, self.count, [source.values for source in needed], rng)[0]

    def simulate(self, cells: Ids, rng: np.random.Generator) -> Floats:
        """Like indexing, for cells that depend on random nodes which no source has."""
        STORED_VALUES.check(float(self.count) * cells.size, "these replicates")
        return self._evaluate([cells], self.sources, rng).reshape(*self.shape, *cells.shape)

    def __getitem__(self, cells: Ids) -> Floats:
        """As (chains, draws, *the cells' shape)."""
        STORED_VALUES.check(float(self.count) * cells.size, "this node's draws")
        return self._evaluate([cells], self.sources).reshape(*self.shape, *cells.shape)

    def starting_with(self, earlier: "Draws") -> "Draws":
        """These draws with the first ones of each chain replaced."""

        def spliced(source: Source) -> Floats:
            later = source.values.reshape(*self.shape, -1)[:, earlier.shape[1] :]
            return np.concatenate([earlier[source.cells], later], axis=1).reshape(self.count, -1)

        return Draws(
            self.model, self.shape, [Source(each.cells, partial(spliced, each)) for each in self.sources]
        )
