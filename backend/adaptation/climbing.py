"""Climb the density from many points at once, by L-BFGS, with one batch of evaluations a round."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsl.backend.graph.store import Floats, Mask

Evaluate = Callable[
    [Floats], tuple[Floats, Floats]
]  # points -> log densities, and gradients of the smooth part
MEMORY = 6  # steps from which the curvature is learnt; the usual choice
ENOUGH_GAIN = 0.02  # of log density: a mode's height matters only to within far more than this
SUFFICIENT_SHARE = 1e-4  # of the gain that the slope promises, for a step to be taken (Armijo's rule)
GROWTH = 4.0  # how fast steps lengthen where the density is not curved downwards, and shorten after a miss
LEAST_SHARE = 1e-7  # of a step: a climb that cannot take even this much stands at a wall or on a kink


class Climbs(NamedTuple):
    points: Floats
    heights: Floats
    gradients: Floats


def climb(
    evaluate: Evaluate, start: Climbs, scales: Floats, rounds: int, done: Callable[[Floats], Mask]
) -> Climbs:
    """`scales` has a row of rough scales for each point. A coordinate whose scale is 0 stays where it is.

    A climb also ends where `done` says that its point needs no more.
    """
    points, heights, gradients = (array.copy() for array in start)
    smooth, live = gradients.shape[1], np.flatnonzero(np.isfinite(heights) & scales.any(axis=1))
    slopes = (gradients * scales)[live]
    moves, turns = np.zeros((2, MEMORY, len(live), smooth))  # the last steps, and the falls of the slope
    inverse_products = np.zeros((MEMORY, len(live), 1))
    with np.errstate(all="ignore"):
        stiffness = np.maximum(
            np.abs(slopes).max(axis=1, keepdims=True, initial=0), 1e-6
        )  # a first step of 1
        shares, calm = np.ones((len(live), 1)), np.zeros(len(live), int)
        for number in range(rounds):
            if not live.size:
                break
            newest_first = [(number - 1 - age) % MEMORY for age in range(min(number, MEMORY))]
            step = shares * _direction(slopes, stiffness, moves, turns, inverse_products, newest_first)
            trial = points[live]
            trial[:, :smooth] += step * scales[live]
            height, gradient = evaluate(trial)
            gain, promised = height - heights[live], _dot(step, slopes)[:, 0]
            taken = (gain >= SUFFICIENT_SHARE * promised) & (promised > 0)

            slot, new_slopes = number % MEMORY, gradient * scales[live]
            turn = slopes - new_slopes
            product, size = _dot(step, turn), _dot(turn, turn)
            curved = taken[:, None] & (product > 0) & np.isfinite(size / product)
            moves[slot], turns[slot] = np.where(curved, step, 0), np.where(curved, turn, 0)
            inverse_products[slot] = np.where(curved, 1 / product, 0)
            stiffness = np.where(
                curved, size / product, np.where(taken[:, None], stiffness / GROWTH, stiffness)
            )
            # A step that gains nearly all that the slope promised was too short, as on an exponential wall.
            longest = np.where(gain > 0.6 * promised, np.inf, 1)[:, None]
            shares = np.where(taken[:, None], np.minimum(2 * shares, longest), shares / GROWTH)
            shares = np.where(curved & (shares < 1), np.minimum(1, shares * GROWTH), shares)

            moved = live[taken]
            points[moved], heights[moved], gradients[moved] = trial[taken], height[taken], gradient[taken]
            slopes[taken] = new_slopes[taken]
            calm = np.where(taken, np.where(curved[:, 0] & (gain < ENOUGH_GAIN), calm + 1, 0), calm)
            going = (calm < 3) & (shares[:, 0] > LEAST_SHARE) & ~done(points[live])
            if not going.all():
                live, slopes, stiffness, shares, calm = (
                    x[going] for x in (live, slopes, stiffness, shares, calm)
                )
                moves, turns, inverse_products = (x[:, going] for x in (moves, turns, inverse_products))
    return Climbs(points, heights, gradients)


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->i", first, second)[:, None]


def _direction(
    slopes: Floats,
    stiffness: Floats,
    moves: Floats,
    turns: Floats,
    inverse_products: Floats,
    slots: list[int],
) -> Floats:
    """The slopes times the inverse of the curvature, by Nocedal's two loops."""
    direction, amounts = slopes.copy(), {}
    for slot in slots:
        amounts[slot] = inverse_products[slot] * _dot(moves[slot], direction)
        direction -= amounts[slot] * turns[slot]
    direction /= stiffness
    for slot in reversed(slots):
        direction += (amounts[slot] - inverse_products[slot] * _dot(turns[slot], direction)) * moves[slot]
    return direction
