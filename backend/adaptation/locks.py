"""Tell a discrete unknown that the data settle from one that is stuck.

Both keep one value in every draw. A site at which a species was seen is occupied, whatever else is true. But
if exactly one of fifty indicators must be 1, none can change alone, and the chains show only where they
started.

So each such unknown is moved by one, up and down. It is in order if that costs little, as the kernels then
offered the move and it is merely rare. It is also in order if the cost comes from terms that no other
doubtful unknown has a part in. That clears some, which may clear more. Those that are left hold each other in
place.
"""

import numpy as np

from dsl.backend.graph.store import Floats, Mask
from dsl.backend.lowering.sweeps import plan_sweep
from dsl.backend.lowering.target import Target

PROHIBITIVE = 10.0  # a loss of log density that a usual run would not overcome once
IMPOSSIBLE = 1e100  # stands for an infinite loss in sums


def locked(target: Target, position: Floats, settings: Floats, constant: Mask) -> Mask:
    """Which of the constant counts hold each other in place. Both masks are by place in the position."""
    places = np.flatnonzero(constant)
    sweep = plan_sweep(target.graph, target.terms, target.position[places], target.pieces, target.inputs[1])
    count, colours = len(places), len(sweep.owners)
    points = np.tile(position, (2, colours, 1))
    points[:, sweep.colours, places] += np.array([[-1], [1]])
    points = np.vstack([position, *points])
    terms = sweep.density.evaluate(target.arguments(points, settings))
    losses = np.nan_to_num(terms[0] - terms[1:], nan=IMPOSSIBLE, posinf=IMPOSSIBLE, neginf=IMPOSSIBLE)
    losses = losses.reshape(2, colours, -1)

    def summed(chosen_terms: Mask) -> Floats:
        weights = np.where(chosen_terms, losses, 0).reshape(2, -1)
        return np.array([np.bincount(sweep.owners.ravel(), own, count + 1)[:count] for own in weights])

    low, high = (limit[places] for limit in target.count_limits)
    beyond = np.array([position[places] - 1 < low, position[places] + 1 >= high])
    free = (summed(np.ones(losses.shape[-1], bool)) < PROHIBITIVE) | beyond
    doubtful = np.ones(count, bool)
    while True:
        doubts_in_term = np.append(doubtful, False)[sweep.owners].sum(axis=0)
        cleared = doubtful & (free | (summed(doubts_in_term <= 1) >= PROHIBITIVE)).all(axis=0)
        if not cleared.any():
            return np.isin(np.arange(len(position)), places[doubtful])
        doubtful &= ~cleared
