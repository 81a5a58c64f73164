"""Express each unknown through unconstrained coordinates, so that no proposal meets a removable wall.

A node with an unknown prior precision is also standardised. Let m and t be its prior location and
precision, and let the data act on it like one normal observation y of precision w. Then it is sampled as

    u = (v - (t m + w y) / (t + w)) sqrt(t + w),

which is the non-centred form at w = 0, the centred form as w grows, and free of funnels in between.
Warm-up estimates w and y for each element. They are inputs of the program, so that needs no recompiling.
Where the observations share an unknown precision, w is a multiple of it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import Factor
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells, apply, broadcast
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.store import Graph, Ids, Mask, Op, Shape
from dsl.backend.passes.noise import noise_of
from dsl.backend.passes.order import EITHER, HIGH, LOW, Order

SHORT_VECTOR = 5  # its elements are standardised one given another, so correlations make no funnel
TINY_SHAPE, TAIL_START = 0.02, 10.0
WRIGHT_OMEGA = Op("wright_omega", lambda xp, x: xp.wrightomega(x))  # w + log w = x
LONGEST_STANDARDISED_CHAIN = 3000  # a longer one would cost more as a scan than it gains


@dataclass
class Block:
    """The coordinates of some unknowns."""

    cells: Ids
    coordinates: Ids
    inverse: Callable[[Cells], Cells]  # from the cells' values: v if standardised, or else the coordinates
    kind: str


@dataclass
class Standardised:
    coordinates: list[Ids] = field(default_factory=list)
    free: list[Ids] = field(default_factory=list)
    location: list[Ids] = field(default_factory=list)
    precision: list[Ids] = field(default_factory=list)
    noise: list[Ids] = field(default_factory=list)  # the unit of the next two
    weight: list[Ids] = field(default_factory=list)  # w
    pull: list[Ids] = field(default_factory=list)  # w y


class Coordinates:
    """Links every sampled unknown that is not summed out to an expression of new leaves."""

    def __init__(
        self, graph: Graph, roles: Roles, order: Order, keeper: Ids, summed: Mask, centred: Mask, noise: Ids
    ) -> None:
        self.graph, self.order, self.summed, self.centred = graph, order, summed, centred
        self.noise = noise
        self.blocks: list[Block] = []
        self.standardised = Standardised()
        self.log_jacobians: list[Cells] = []
        self.lower = self._ends(
            order.floor, order.high[keeper == HIGH], order.low[keeper == HIGH], sym.maximum
        )
        self.upper = self._ends(
            order.ceiling, order.low[keeper == LOW], order.high[keeper == LOW], sym.minimum
        )
        for factor in _parents_first(graph, roles):
            cells = (
                factor.x[~graph.known[factor.x] & ~summed[factor.x]]
                if factor.distribution.discrete
                else factor.x
            )
            if factor.distribution.discrete:
                self._count(cells)
            elif factor.distribution.embed:
                self._embed(factor)
            else:
                self._elementwise(factor)

    def _ends(self, fixed: Ids, cells: Ids, bounds: Ids, tighter: Callable[..., Cells]) -> Ids:
        """Each cell's tightest bound: its fixed one and all those that it keeps."""
        ends = fixed.copy()
        owners = np.unique(cells)
        owners = owners[np.isfinite(self.graph.value[fixed[owners]])]
        order = np.argsort(cells := np.concatenate([cells, owners]), kind="stable")
        cells, bounds = cells[order], np.concatenate([bounds, fixed[owners]])[order]
        while (second := np.flatnonzero(ragged_ranges(np.unique(cells, return_counts=True)[1])[1] % 2)).size:
            bounds[second - 1] = tighter(
                Cells(self.graph, bounds[second - 1]), Cells(self.graph, bounds[second])
            ).ids
            cells, bounds = np.delete(cells, second), np.delete(bounds, second)
        ends[cells] = bounds
        return ends

    def _count(self, cells: Ids) -> None:
        if cells.size:
            free = Cells(self.graph, self.graph.leaves(cells.shape))
            self.graph.connect(cells, sym.floor(free).ids)
            self.blocks.append(Block(cells, free.ids, lambda x: x + 0.5, "count"))

    def _embed(self, factor: Factor) -> None:
        assert factor.distribution.embed
        made: list[tuple[Ids, Cells]] = []

        def fresh(shape: Shape, location: Any = None, precision: Any = None) -> Cells:
            wanted = precision is not None and self._may_standardise(factor)
            made.append(
                self._fresh(shape, 0 if location is None else location, precision if wanted else None)
            )
            return made[0][1]

        value, log_jacobian, inverse = factor.distribution.embed(
            fresh, len(factor), *factor.arguments(self.graph)
        )
        missing = ~self.graph.known[factor.x]
        self.graph.connect(factor.x[missing], np.broadcast_to(value.ids, factor.x.shape)[missing])
        self.log_jacobians.append(log_jacobian)
        self.blocks.append(Block(factor.x, made[0][0], inverse, "embedded"))

    def _elementwise(self, factor: Factor) -> None:
        distribution, x, arguments = (
            factor.distribution,
            Cells(self.graph, factor.x),
            factor.arguments(self.graph),
        )
        support = [
            each if isinstance(each, float | int) else math.nan for each in distribution.support(*arguments)
        ]
        if distribution.name == "dgamma" and (arguments[0].value < TINY_SHAPE).all():
            self._bounded(x, support, [], long_tail=True)
        elif not distribution.standard or not self._may_standardise(factor):
            self._bounded(x, support, [])
        elif distribution.standard_given_later and x.shape[-1] <= SHORT_VECTOR:
            for j in reversed(range(x.shape[-1])):
                self._bounded(x[:, j], support, distribution.standard_given_later(x, j, *arguments))
        else:
            self._bounded(x, support, distribution.standard(*arguments))

    def _bounded(self, x: Cells, support: list[float], hints: Sequence[Any], long_tail: bool = False) -> None:
        """One block for each kind of bounds. The hints are a location and a precision, if any."""
        hints = broadcast(x, *hints)[1:]
        lower, upper = Cells(self.graph, self.lower[x.ids]), Cells(self.graph, self.upper[x.ids])
        has_lower, has_upper = lower.value != -math.inf, upper.value != math.inf
        for below, above in product((False, True), repeat=2):
            if not (here := ~x.known & (has_lower == below) & (has_upper == above)).any():
                continue
            low, high = lower[here] if below else None, upper[here] if above else None
            location = precision = centre = None
            if hints and hints[1][here].known.all():
                centre = hints[0][here] if support == [-math.inf, math.inf] else None
            elif hints:
                if support == [-math.inf, math.inf]:
                    location, precision = _within(hints[0][here], hints[1][here], low, high)
                elif (lower[here].value == support[0]).all() and (upper[here].value == support[1]).all():
                    location, precision = hints[0][here], hints[1][here]
            coordinates, free = self._fresh(
                (int(here.sum()),), location, precision, Cells(self.graph, self.noise[x.ids[here]])
            )
            if long_tail and high is None and (lower[here].value == 0).all():
                self._long_tail(x.ids[here], free)
            else:
                self._interval(x.ids[here], low, high, coordinates, free, centre)

    def _long_tail(self, cells: Ids, u: Cells) -> None:
        """The log of a gamma of shape r reaches down to about -1 / r. This draws that tail in."""
        excess = -TAIL_START - u
        log = u - sym.exp(excess)
        self.graph.connect(cells, sym.exp(log).ids)
        self.log_jacobians += [log, sym.softplus(excess)]
        self.blocks.append(
            Block(cells, u.ids, lambda x: sym.log(x) + apply(WRIGHT_OMEGA, -TAIL_START - sym.log(x)), "log")
        )

    def _may_standardise(self, factor: Factor) -> bool:
        return not factor.conditional and not self.centred[factor.x].any()

    def _fresh(self, shape: Shape, location: Any, precision: Any, noise: Any = 1) -> tuple[Ids, Cells]:
        graph, record = self.graph, self.standardised
        u = Cells(graph, graph.leaves(shape))
        if precision is None or u.lift(precision).known.all():
            return u.ids, u
        location, precision, noise = map(u.lift, (location, precision, noise))
        weight, pull = (Cells(graph, graph.leaves(shape)) for _ in range(2))
        spread = sym.sqrt(total := precision + noise * weight)
        free = (precision * location + noise * pull + u * spread) / total
        self.log_jacobians.append(-0.5 * sym.log(total))
        for ids, cells in zip(
            vars(record).values(), (u, free, location, precision, noise, weight, pull), strict=True
        ):
            ids.append(cells.broadcast_to(shape).ids.ravel())
        return u.ids, free

    def _interval(
        self,
        cells: Ids,
        low: Cells | None,
        high: Cells | None,
        coordinates: Ids,
        free: Cells,
        centre: Cells | None,
    ) -> None:
        """A fixed prior centre lies at coordinate 0, near which chains start: models rely on that."""

        def unbounded(x: Cells) -> Cells:
            if low is None:
                return x if high is None else sym.log(high - x)
            return sym.log(x - low) if high is None else sym.log(x - low) - sym.log(high - x)

        origin = free.lift(0)
        if centre is not None and centre.known.any() and not centre.is_literal(0).all():
            origin = free.lift(np.nan_to_num(unbounded(centre).value, posinf=0, neginf=0))
        free = free + origin
        value, kind = free, "real"
        if low is not None and high is not None:
            share, width = sym.ilogit(free), high - low
            value, kind = low + width * share, "logit"
            self.log_jacobians += [
                sym.log(width) + sym.log(share) + sym.log1m(share),
                sym.require(sym.at_most(low, high, True)),
            ]
        elif low is not None or high is not None:
            value, kind = high - sym.exp(free) if low is None else low + sym.exp(free), "log"
            self.log_jacobians.append(free)
        self.graph.connect(cells, value.ids)
        self.blocks.append(Block(cells, coordinates, lambda x: unbounded(x) - origin, kind))


def _within(mean: Cells, precision: Cells, low: Cells | None, high: Cells | None) -> tuple[Cells, Cells]:
    """The rough location and precision of a bounded normal on its log or logit scale."""
    gaps = [(sign, sign * (mean - end)) for sign, end in ((1, low), (-1, high)) if end is not None]
    if not gaps:
        return mean, precision
    # In standard deviations, and never under one, since that much of the distribution lies inside.
    squares = [(sign, sym.square(sym.maximum(gap, 0)) * precision + 1) for sign, gap in gaps]
    logs = sym.total([0.5 * sign * sym.log(each) for sign, each in squares])
    if len(squares) == 2:
        return logs, 1 / (1 / squares[0][1] + 1 / squares[1][1])
    return gaps[0][0] * logs - 0.5 * sym.log(precision), squares[0][1]


def _parents_first(graph: Graph, roles: Roles) -> list[Factor]:
    """So that each formula sees how its arguments were made."""
    rank = {part.index: place for place, part in enumerate(Cone(graph, [roles.unknowns(graph)]).parts)}
    return sorted(roles.sampled, key=lambda each: max(rank[index] for index in graph.owners(each.x)))


def reparameterise(
    graph: Graph, roles: Roles, order: Order, summed: Mask, tainted: Mask, centred: Mask
) -> tuple[Coordinates, Ids]:
    """Coordinates on a fork of the graph, and who keeps each inequality (0 if it stays a wall).

    An order is built upwards. Where that would make a node depend on itself, it is tried downwards.
    """
    free = graph.mask(
        *(each.x for each in roles.sampled if not each.distribution.discrete and not each.distribution.embed)
    )
    free &= ~graph.known[: graph.size]
    tainted = np.pad(tainted, (0, graph.size - len(tainted)))
    may_high = free[order.high] & ~tainted[order.low] & np.isin(order.keeper, (HIGH, EITHER))
    may_low = free[order.low] & ~tainted[order.high] & np.isin(order.keeper, (LOW, EITHER))
    centred = centred | _long_chains(graph, roles)
    noise = noise_of(
        graph,
        roles,
        graph.mask(np.flatnonzero(summed | centred), order.low, order.high) & ~graph.known[: graph.size],
    )
    while True:
        keeper = np.where(may_high, HIGH, np.where(may_low, LOW, 0))
        coordinates = Coordinates(graph.fork(), roles, order, keeper, summed, centred, noise)
        fork = coordinates.graph
        if not (order.keeper == EITHER).any() or not (
            cycles := Cone(fork, [order.low, order.high], [np.flatnonzero(summed)]).cycles()
        ):
            return coordinates, keeper
        cyclic = fork.mask(*cycles)
        blamed = (order.keeper == EITHER) & cyclic[fork.resolve(order.low)] & cyclic[fork.resolve(order.high)]
        blamed = blamed if (blamed & (keeper > 0)).any() else order.keeper == EITHER
        may_low &= ~blamed | may_high
        may_high &= ~blamed


def _long_chains(graph: Graph, roles: Roles) -> Mask:
    long = np.zeros(graph.size, bool)
    for stage in Cone(graph, [roles.unknowns(graph)]).stages:
        if stage.edges and max(len(part.rows) for part in stage.parts) > LONGEST_STANDARDISED_CHAIN:
            for part in stage.parts:
                long[part.ids] = True
    return long
