"""Cut a posterior's space into boxes that each hold one mode of its draws.

One normal is a poor proposal for several modes. Each box is therefore integrated on its own, and the
integrals are added. Any cut leaves that sum right, however often the chains were in each box.
"""

from typing import NamedTuple

import numpy as np

from dsl.backend.graph.store import Floats, Mask

LEAST_DRAWS = 150  # in a box; a lighter mode stays with its neighbour
SLICES = 50  # of equally many draws, whose widths show a valley
VALLEY = 6.0  # times as wide as a typical slice on either side; a single hill has no slice near twice as wide


class Box(NamedTuple):
    low: Floats
    high: Floats

    def holds(self, points: Floats) -> Mask:
        return np.asarray(((points >= self.low) & (points < self.high)).all(axis=-1))


def boxes_around_modes(points: Floats) -> list[Box]:
    """From (draws, coordinates). The boxes fill the space."""
    edges = np.full(points.shape[1], np.inf)
    found, pending = [], [Box(-edges, edges)]
    while pending:
        box = pending.pop()
        if (valley := _deepest_valley(points[box.holds(points)])) is None:
            found.append(box)
            continue
        is_cut = np.arange(len(edges)) == valley[0]
        pending += [
            Box(box.low, np.where(is_cut, valley[1], box.high)),
            Box(np.where(is_cut, valley[1], box.low), box.high),
        ]
    return found


def _deepest_valley(points: Floats) -> tuple[int, float] | None:
    """A coordinate, and a place on it with much denser draws on both sides."""
    ranks = np.linspace(0, len(points) - 1, SLICES + 1).astype(np.intp)
    marks = np.sort(points, axis=0)[ranks]
    widths, best, deepest = np.diff(marks, axis=0), None, VALLEY
    for place in range(1, SLICES - 1):
        if min(ranks[place], len(points) - ranks[place + 1]) < LEAST_DRAWS:
            continue
        sides = np.maximum(
            *(np.quantile(side, 0.25, axis=0) for side in (widths[:place], widths[place + 1 :]))
        )
        depths = widths[place] / np.where(sides > 0, sides, np.inf)
        if depths.max() > deepest:
            coordinate, deepest = int(depths.argmax()), depths.max()
            inside = np.sort(points[:, coordinate])[ranks[place] : ranks[place + 1] + 1]
            widest = np.diff(inside).argmax()
            best = coordinate, float(inside[widest : widest + 2].mean())
    return best
