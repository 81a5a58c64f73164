"""The density that is sampled, and the way back from its coordinates to the model's unknowns."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph.batching import SMALL
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone, flood
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats, Graph, Ids, joined
from dsl.backend.lowering.density import Density
from dsl.backend.lowering.sweeps import plan_sweep
from dsl.backend.passes import structure
from dsl.backend.passes.coordinates import reparameterise
from dsl.backend.passes.observed_sums import solve_sums
from dsl.backend.passes.order import EITHER, Order, collect_order
from dsl.backend.passes.pieces import pieces_of
from dsl.backend.passes.summing.elimination import Recovery
from dsl.backend.passes.summing.summation import Summation
from dsl.backend.passes.terms import weighted_terms

MOST_PIECES = 12
FIRST_WINDOW = 48  # states of a count with no upper limit


class Target:
    """Applies every rewrite, in order, to a fork of the model's graph.

    The density is a function of a position (the smooth coordinates, then the stepwise ones) and of
    settings (each standardised coordinate's weight, then its pull, then the values of the `given` cells).
    With `specialise`, observed values may shape the program, which is then faster but fits only them.
    """

    def __init__(
        self,
        model: BoundModel,
        roles: Roles,
        specialise: bool,
        window: int = FIRST_WINDOW,
        given: Ids | None = None,
        sliced_walls: bool = True,
    ) -> None:
        self.model, self.stated_roles, self.specialise, self.window = model, roles, specialise, window
        self.given = joined([]) if given is None else given
        graph = model.graph.fork()
        roles = Roles(**{name: list(each) for name, each in vars(roles).items()})
        self.unknowns = roles.unknowns(graph)
        given_leaves = graph.leaves(self.given.shape)
        graph.connect(self.given, given_leaves)
        roles.follow_links(graph)

        self.solved = solve_sums(model, graph, roles)
        structure.read_step_constraints(graph, roles)
        self.mirrors = structure.find_mirrors(graph, roles)
        self.order = order = collect_order(model, graph, roles)
        self.pieces = pieces_of(roles, specialise)
        unknowns = roles.unknowns(graph)
        in_sums = (
            np.flatnonzero(Cone(graph, [self.solved], [unknowns]).reached)
            if self.solved.size
            else self.solved
        )
        self.summation = Summation(
            graph, roles, order, self.pieces, np.append(in_sums, _choosing_priors(graph, roles)), window
        )

        jumps, jumping = _jumps(graph, roles, order)
        tainted = self.summation.tainted(graph)
        centred = graph.mask(
            jumping, *(each.x[each.rows_with(tainted, *each.parents)] for each in roles.sampled)
        )
        summed = graph.mask(self.summation.cells)
        wanted = order.walling(jumping) if sliced_walls else order
        self._has_sliced_walls = bool((wanted.keeper != order.keeper).any())
        self.coordinates, keeper = reparameterise(graph, roles, wanted, summed, tainted, centred)
        self.graph = graph = self.coordinates.graph

        inside = np.zeros(graph.size, bool)
        for block in self.coordinates.blocks:
            inside[block.cells] = block.kind not in ("count", "embedded")
        self.walled = joined([order.low[keeper == 0], order.high[keeper == 0]])
        inside[self.walled] = False
        self.ordered = joined(
            [
                order.low[(order.keeper == EITHER) & (keeper > 0)],
                order.high[(order.keeper == EITHER) & (keeper > 0)],
            ]
        )
        cells, self._conditionals = self.summation.terms(graph, inside)
        self.terms = weighted_terms(
            graph, [*cells, *(each.ids for each in self.coordinates.log_jacobians)], specialise
        )
        self.terms = replace(self.terms, constant=self.terms.constant + self.mirrors.log_copies)

        blocks, standardised = self.coordinates.blocks, self.coordinates.standardised
        everything = joined([each.coordinates for each in blocks])
        stepwise = Cone(graph, jumps, [self.summation.cells]).reached | graph.mask(
            *(each.coordinates for each in blocks if each.kind == "count")
        )
        self.position = np.concatenate([everything[~stepwise[everything]], everything[stepwise[everything]]])
        self.smooth = int((~stepwise[everything]).sum())
        self.place = np.full(graph.size, -1)
        self.place[self.position] = np.arange(len(self.position))
        self.standardised = self.place[joined(standardised.coordinates)]
        self.inputs = [self.position, joined([*standardised.weight, *standardised.pull, given_leaves])]
        pieces = _pieces(
            self.position,
            [self.place[each.coordinates].min() for each in blocks if each.coordinates.size],
            self.smooth,
        )
        self.density = Density(graph, self.terms, pieces, self.inputs[1])
        self.sweep = (
            plan_sweep(graph, self.terms, self.position[self.smooth :], pieces, self.inputs[1])
            if self.smooth < len(self.position)
            else None
        )

    def with_window(self, window: int) -> "Target":
        if window == self.window:
            return self
        return Target(self.model, self.stated_roles, self.specialise, window, self.given)

    @cached_property
    def unwalled(self) -> "Target | None":
        """A twin with bijections where slice updates keep walls. Starting values are easier to find there."""
        arguments = self.model, self.stated_roles, self.specialise, self.window, self.given
        return Target(*arguments, sliced_walls=False) if self._has_sliced_walls else None

    @cached_property
    def count_limits(self) -> tuple[Floats, Floats]:
        """The interval of each coordinate whose floor is a count; infinite for the others."""
        low, high = np.full(len(self.position), -np.inf), np.full(len(self.position), np.inf)
        for block in (each for each in self.coordinates.blocks if each.kind == "count"):
            low[self.place[block.coordinates]] = np.ceil(self.graph.value[self.order.floor[block.cells]])
            high[self.place[block.coordinates]] = (
                np.floor(self.graph.value[self.order.ceiling[block.cells]]) + 1
            )
        return low, high

    @cached_property
    def kept(self) -> Ids:
        """The sampled unknowns that are not summed out."""
        return np.setdiff1d(self.unknowns, self.summation.cells)

    def evaluate(self, program: Program, positions: Floats, settings: Floats) -> list[Floats]:
        return program.evaluate(len(positions), self.arguments(positions, settings))

    @staticmethod
    def arguments(positions: Floats, settings: Floats) -> list[Floats]:
        return [positions, np.broadcast_to(settings, (len(positions), settings.shape[-1]))]

    @cached_property
    def priors(self) -> Program:
        """Each standardised coordinate's value, prior location and precision, and unit of weight."""
        record = self.coordinates.standardised
        return Program(
            self.graph,
            [joined(each) for each in (record.free, record.location, record.precision, record.noise)],
            self.inputs,
        )

    @cached_property
    def _values(self) -> Program:
        return Program(self.graph, [self.kept, joined(self.mirrors.images)], self.inputs)

    def values(self, positions: Floats, settings: Floats) -> tuple[Floats, Floats]:
        """The kept unknowns, and the same with each mirrored one replaced by its image."""
        values, images = self.evaluate(self._values, positions, settings)
        watched = values.copy() if images.size else values
        watched[:, np.searchsorted(self.kept, joined(self.mirrors.hidden))] = images
        return values, watched

    def shuffled(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Undo the ordering of the inputs of `sort`."""
        for rows in self.mirrors.ordered:
            columns = np.searchsorted(self.kept, rows)
            values[:, columns] = rng.permuted(values[:, columns], axis=-1)
        return values

    @cached_property
    def _recovery(self) -> Recovery:
        return Recovery(self.graph, self._conditionals, self.summation.sizes, self.inputs)

    def recover(self, positions: Floats, settings: Floats, rng: np.random.Generator) -> Floats:
        """Draws of the summed-out unknowns."""
        if not self.summation.cells.size:
            return np.empty((len(positions), 0))
        return self._recovery.draw(self.arguments(positions, settings), rng) + self.summation.low

    def inverse(self, values: Floats) -> Program:
        """From values by cell (NaN if not given) to each block's free coordinates, given its parents'."""
        graph, blocks = self.graph, self.coordinates.blocks
        outputs = [
            each.inverse(Cells(graph, graph.constants(values[each.cells])))
            .broadcast_to(each.coordinates.shape)
            .ids
            for each in blocks
        ]
        return Program(graph, [joined(outputs)], self.inputs)


def _pieces(position: Ids, starts: list[int], smooth: int) -> list[Ids]:
    """The position cut into its blocks. If there are many, neighbouring small ones stay together."""
    cuts = np.unique([*starts, len(position)])
    if len(cuts) > MOST_PIECES:
        large = np.diff(cuts) > SMALL
        cuts = cuts[:-1][large | np.roll(large, 1)]
    return [each for each in np.split(position, np.union1d(cuts, [smooth])) if each.size]


def _choosing_priors(graph: Graph, roles: Roles) -> Ids:
    """The labels that do nothing but choose the priors of nodes that can be standardised.

    Summed out, such a label would leave those nodes with several modes. Sampled, it takes them along.
    """
    labels, varying = roles.unknowns(graph, discrete=True), ~graph.known[: graph.size]
    led = [
        each
        for each in roles.sampled
        if labels.size
        and each.distribution.standard
        and not each.conditional
        and any(varying[ids].any() for ids in each.parameters[1:])
    ]
    if not led:
        return joined([])
    cone = Cone(graph, roles.roots, [roles.unknowns(graph)])
    others = replace(roles, sampled=[each for each in roles.sampled if each not in led])
    elsewhere = cone.ancestors(graph.mask(*others.roots))
    return labels[cone.reached[labels] & ~elsewhere[labels]]


def _jumps(graph: Graph, roles: Roles, order: Order) -> tuple[list[Ids], Ids]:
    """The cells that the density jumps in, and the continuous unknowns among and behind them.

    Slice updates do best between plain walls, so whatever bounds such an unknown joins it.
    """
    unknowns, continuous = roles.unknowns(graph), roles.unknowns(graph, discrete=False)
    jumps = [
        arg for part in Cone(graph, roles.roots, [unknowns]).parts if part.node.op.jumps for arg in part.args
    ]
    behind = Cone(graph, jumps, [unknowns]).reached & graph.mask(continuous)
    if behind.any():
        behind = flood(behind, np.append(order.low, order.high), np.append(order.high, order.low))
    jumping = continuous[behind[continuous]]
    return [*jumps, jumping], jumping
