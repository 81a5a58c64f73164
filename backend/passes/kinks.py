"""Tell a kink from a jump. Only a jump costs the unknowns behind it their gradient.

    ifelse(p < 1.0E-5, 1.0E-5, p)        step(x - k) * (x - k)        b[1 + step(x - k)] * (x - k)

Each has a comparison, which jumps, and yet each is continuous, because its two sides meet where the
comparison turns. There are endless ways to spell that, so this pass looks at values and not at spelling. For
a few rows of each comparison it makes a *probe*:

1. Find two values of the unknowns between which the comparison turns, and close in on the place.
2. Evaluate the parameters of the densities just before and just after it. If they differ, this is a jump.
3. They may also agree because something else happens to hide the comparison there. So flip it by force, away
   from that place. Only if that changes them has the probe seen two sides meet.

A comparison is a kink if some probe saw its sides meet and none saw a jump. A wrong verdict could only slow
the sampler: the density is not changed, and the Metropolis test keeps a trajectory exact across a jump too.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.graph import ops
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import LEAF, Floats, Graph, Ids, Mask, Op, joined
from dsl.backend.passes.order import Order

PROBED_ROWS = 8  # of one operation. Its rows share a formula, but in some the data keep it from turning
WATCHED = 4  # parameters of each kind that a probe watches
POINTS, WIDEST_SCALE = 64, 1e7  # a turn may lie near a year or an income
SECTIONS, ROUNDS = 16, 9  # together they narrow an interval to 1.5e-11 of its length
MEETING, ROUNDING = 1e-7, 1e-10  # sides meet within these shares of a flip's effect and of the value
MOST_VALUES = 5_000_000  # in one array; beyond that, all comparisons stay jumps


def mark_kinks(graph: Graph, roles: Roles, order: Order) -> None:
    """Change the op of each node that jumps while the density does not."""
    unknowns = roles.unknowns(graph)
    if not any(node.op.jumps for node in graph.nodes):
        return
    cone = Cone(graph, roles.roots, [unknowns])
    moving = cone.descendants(graph.mask(roles.unknowns(graph, discrete=False)))
    stepwise = [part for part in cone.parts if part.node.op.jumps and part.reads_any(moving).any()]
    if not stepwise:
        return
    # One that only other steps read is judged with them: if they jump, all that is behind them is sliced.
    outermost = moving & Cone(graph, roles.roots, [unknowns, *(part.ids for part in stepwise)]).reached
    # `round` and the like turn in many places, and a few probes would miss a small lake on a map.
    scalar_steps = [part for part in stepwise if not part.node.event and part.node.op.range == ops.UNIT]
    candidates = {part.index: part.ids[outermost[part.ids]] for part in scalar_steps}
    probed = joined([_evenly_spaced(cells, PROBED_ROWS) for cells in candidates.values()])
    if not probed.size or not (probes := _probe(graph, roles, order, cone, probed)):
        return
    is_harmless = probes.meets | (~probes.turns & _validity_tests(cone)[probed])
    for index, cells in candidates.items():
        own = graph.owner[probed] == index
        if not cells.size or (is_harmless[own].any() and not probes.jumps[own].any()):
            graph.change_op(index, _as_kink(graph.nodes[index].op))


@cache
def _as_kink(op: Op) -> Op:
    return replace(op, name=f"kink_{op.name}", jumps=False, kink=True)


def _evenly_spaced(cells: Ids, most: int) -> Ids:
    return cells[np.linspace(0, len(cells) - 1, min(most, len(cells))).astype(np.intp)]


def _validity_tests(cone: Cone) -> Mask:
    """Tests such as `tau > 0` within a density that is used as a function. Usually the priors ensure them."""
    graph, tests = cone.graph, np.zeros(len(cone.computed), bool)
    for part in cone.parts:
        if part.node.op is ops.WHERE:
            test, _, otherwise = np.broadcast_arrays(*part.args)
            tests[test[graph.known[otherwise] & ~np.isfinite(graph.value[otherwise])]] = True
    return tests


@dataclass
class _Probes:
    """For each probed cell: whether it was seen to turn, and then whether the sides met or jumped."""

    turns: Mask
    meets: Mask
    jumps: Mask


def _probe(graph: Graph, roles: Roles, order: Order, cone: Cone, probed: Ids) -> _Probes | None:
    if (pairs := _watched(graph, roles, cone, probed)) is None:
        return None
    watched, watcher = pairs
    needed = cone.ancestors(graph.mask(watched, probed)) & ~graph.known[: graph.size]
    unknown = graph.mask(roles.unknowns(graph))
    leaves = np.flatnonzero(needed & (unknown | (graph.owner[: graph.size] == LEAF)))
    if len(leaves) * max(len(probed) * SECTIONS, POINTS) > MOST_VALUES:
        return None
    continuous = graph.mask(roles.unknowns(graph, discrete=False))[leaves]
    if (behind := _leaves_behind(graph, probed, leaves)) is None:
        return None
    limits = graph.value[order.floor[leaves]], graph.value[order.ceiling[leaves]]
    space = _Space(*limits, _prior_centres(graph, roles)[leaves], continuous)
    tests = Program(graph, [probed], [leaves])
    start, end = space.brackets(tests, behind)
    before, after = _closed_in(tests, start, end)

    points = np.concatenate([before, after, start, end])
    values, outcomes = Program(graph, [watched, probed], [leaves]).evaluate(len(points), [points])
    values, outcomes = values.reshape(4, len(probed), -1), outcomes.reshape(4, len(probed), -1)
    own = np.arange(len(probed))
    turns = np.abs(outcomes[0, own, own] - outcomes[1, own, own]) > 0
    outcomes[2:, own, own] = outcomes[1::-1, own, own]  # at each end, as on the other side of the turn
    inputs = [points[2 * len(probed) :], outcomes[2:].reshape(-1, len(probed))]
    (flipped,) = Program(graph, [watched], [leaves, probed]).evaluate(2 * len(probed), inputs)

    columns = np.arange(len(watched))
    values, flipped = values[:, watcher, columns], flipped.reshape(2, len(probed), -1)[:, watcher, columns]
    with np.errstate(invalid="ignore"):
        effect = np.nan_to_num(np.abs(flipped - values[2:]), posinf=0).max(axis=0)
        gap, noise = np.abs(values[0] - values[1]), ROUNDING * np.abs(values[0])
        met = np.isfinite(gap) & (gap <= MEETING * effect + noise)
    differ = ~met & np.isfinite(values[:2]).any(axis=0)
    counts = turns & _keeps_order(order, leaves, behind, before)

    def in_any_watched(flags: Mask) -> Mask:
        return np.asarray(counts & (np.bincount(watcher, flags, len(probed)) > 0))

    return _Probes(turns, in_any_watched(met & (effect > noise)), in_any_watched(differ))


def _watched(graph: Graph, roles: Roles, cone: Cone, probed: Ids) -> tuple[Ids, Ids] | None:
    """Some of the densities' inputs that each probed cell affects, and that cell's place among the probed."""
    if (pairs := cone.influence(probed, MOST_VALUES)) is None:
        return None
    is_input = graph.mask(*roles.roots)[pairs[0]]
    cells, probes = pairs[0][is_input], pairs[1][is_input]
    kinds = probes * len(graph.nodes) + graph.owner[cells]
    by_kind, sizes = np.argsort(kinds, kind="stable"), np.unique(kinds, return_counts=True)[1]
    kind, place = ragged_ranges(sizes)
    chosen = by_kind[place % -(-sizes[kind] // WATCHED) == 0]
    return cells[chosen], probes[chosen]


def _leaves_behind(graph: Graph, probed: Ids, leaves: Ids) -> Mask | None:
    """Whether each probed cell depends on each leaf."""
    if (pairs := Cone(graph, [probed], [leaves]).influence(leaves, MOST_VALUES)) is None:
        return None
    place = np.full(graph.size, len(probed))
    place[probed] = np.arange(len(probed))
    behind = np.zeros((len(probed) + 1, len(leaves)), bool)
    behind[place[pairs[0]], pairs[1]] = True
    return behind[:-1]


def _prior_centres(graph: Graph, roles: Roles) -> Floats:
    """By cell: where a fixed prior puts an unknown, or else 0. A model may saturate anywhere else."""
    centres = np.zeros(graph.size)
    for factor in roles.sampled:
        distribution, arguments = factor.distribution, factor.arguments(graph)
        if distribution.standard and all(argument.known.all() for argument in arguments):
            location = arguments[0].lift(distribution.standard(*arguments)[0]).value
            if (support := distribution.support(*arguments)) == (0, np.inf):
                centres[factor.x] = np.exp(location)
            elif support == (-np.inf, np.inf):
                centres[factor.x] = location
    return centres


class _Space:
    """Arbitrary values of the leaves, within their fixed limits. They are the same at every compilation."""

    def __init__(self, low: Floats, high: Floats, centres: Floats, continuous: Mask) -> None:
        self.low, self.high, self.centres, self.continuous = low, high, centres, continuous
        self.units = np.where((low >= 0) & (centres > 0), centres, 1)
        self.rng = np.random.default_rng(0)

    def points(self, scales: Floats) -> Floats:
        """One point of about each size. A range that is not much wider is covered evenly."""
        shape, low, high = (len(scales), len(self.low)), self.low, self.high
        free = self.centres + self.units * scales[:, None] * self.rng.standard_normal(shape)
        with np.errstate(invalid="ignore"):
            reflected = np.where(np.isfinite(low), low + np.abs(free), high - np.abs(free))
            values = np.where((free > low) & (free < high), free, reflected)
            is_narrow = high - low < 100 * np.maximum(scales[:, None], 1)
            values = np.where(is_narrow, low + (high - low) * self.rng.random(shape), values)
        counts = np.clip(self.rng.integers(0, 3, shape) + np.ceil(np.maximum(low, 0)), low, np.floor(high))
        return np.where(self.continuous, values, counts)

    def brackets(self, tests: Program, moved: Mask) -> tuple[Floats, Floats]:
        """For each test, two points at which it differs, if any are found. Only its own leaves are wild."""
        powers = np.linspace(0, 1, POINTS) * np.resize([1, 1, 1, -1], POINTS)
        points = self.points(WIDEST_SCALE**powers)
        points[:, ~self.continuous] = points[0, ~self.continuous]
        (outcomes,) = tests.evaluate(POINTS, [points])
        first = np.isfinite(outcomes).argmax(axis=0)
        second = (np.abs(outcomes - outcomes[first, np.arange(len(first))]) > 0).argmax(axis=0)
        base = self.points(np.ones(len(moved)))
        return np.where(moved, points[first], base), np.where(moved, points[second], base)


def _closed_in(tests: Program, start: Floats, end: Floats) -> tuple[Floats, Floats]:
    """For each test, two close points on the line from its start to its end, between which it first turns."""
    own, shares = np.arange(len(start)), np.linspace(0, 1, SECTIONS + 1)[:, None, None]
    for _ in range(ROUNDS):
        line = np.where(shares < 1, start + shares * (end - start), end)
        (outcomes,) = tests.evaluate(line.size // line.shape[-1], [line.reshape(-1, line.shape[-1])])
        outcomes = outcomes.reshape(len(line), len(own), -1)[:, own, own]
        turn = (outcomes[1:] != outcomes[0]).argmax(axis=0)
        start, end = line[turn, own], line[turn + 1, own]
    # Either might lie exactly on the turn, where step(x - k) and step(k - x) are both 1.
    return start - (end - start), end + (end - start)


def _keeps_order(order: Order, leaves: Ids, behind: Mask, points: Floats) -> Mask:
    """Whether each probe's own leaves are in their stated order. Pieces may meet only if their knots are."""
    between = np.isin(order.low, leaves) & np.isin(order.high, leaves)
    low, high = (np.searchsorted(leaves, side[between]) for side in (order.low, order.high))
    return np.asarray(~((points[:, low] > points[:, high]) & (behind[:, low] | behind[:, high])).any(axis=1))
