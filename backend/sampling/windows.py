"""Keep the window over which a count with no upper limit is summed wide enough."""

import numpy as np

from dsl.backend.graph.store import Floats
from dsl.backend.lowering.target import Target
from dsl.backend.passes.summing.summation import MOST_STATES

WINDOW_MARGIN = 0.75  # a cut-off count that reaches this share of its window needs a wider one


class WindowTooNarrow(Exception):
    """Some count that was cut off for summing has mass near its cut-off."""


def check_window(target: Target, positions: Floats, settings: Floats, rng: np.random.Generator) -> None:
    if (summation := target.summation).open.any():
        states = target.recover(positions[:: max(1, len(positions) // 500)], settings, rng) - summation.low
        if (states >= WINDOW_MARGIN * summation.sizes[:-1])[:, summation.open].any():
            raise WindowTooNarrow


def widened(target: Target, fault: Exception) -> Target:
    """The target to try after this fault: with a wider window, or at last with its counts sampled."""
    window = 4 * target.options.window
    return target.with_window(window if window <= MOST_STATES else 0)
