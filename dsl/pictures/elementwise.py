"""Predictions beside the data, element by element, for data that are few enough to be seen singly."""

import warnings
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from dsl.backend.graph.store import Floats, Ids
from dsl.pictures.figure import BLUE, PALE_BLUE, Figure, label_edges, label_places, panels, whole_ticks
from dsl.pictures.selection import finite, is_whole, shortened
from dsl.results.checks import Comparison, Pair
from dsl.results.grouping import Column
from dsl.results.nodes import Selection

MOST_ACROSS, MOST_PANELS = 60, 12
MOST_STATES = 40  # of a count that is drawn as squares
PAGE_WIDTH, LEAST_PANEL_WIDTH = 10, 3.3  # inches


def arrangement(node: Selection, x: Column | None) -> Ids | None:
    """The elements as (panels, places across), or None if they cannot each have a place of their own."""
    elements: Ids = np.arange(node.places.size).reshape(node.places.shape or (1,))
    if x is None:  # of the last two axes, the longer runs across
        across = -2 if elements.ndim > 1 and elements.shape[-2] > elements.shape[-1] else -1
    else:
        values = x.values[elements]
        varying = [axis for axis in range(values.ndim) if (values != values.take([0], axis)).any()]
        if len(varying) != 1 or len(np.unique(values)) != values.shape[varying[0]]:
            return None
        (across,) = varying
    elements = np.moveaxis(elements, across, -1).reshape(-1, elements.shape[across])
    return elements if len(elements) <= MOST_PANELS and elements.shape[1] <= MOST_ACROSS else None


def elementwise(comparison: Comparison, elements: Ids, x: Column | None) -> Figure:
    node, values = comparison.node, comparison.values
    subscripts = np.array(np.unravel_index(node.places.reshape(-1)[elements], node.whole.shape or (1,)))
    # The node's axis that runs across is the one on which a panel's first and last elements differ.
    axis = int(np.flatnonzero(subscripts[:, 0, 0] != subscripts[:, 0, -1]).max(initial=-1)) % len(subscripts)
    states = _few_states(values)
    pitch, height = (0.1, 2.2) if states is None else (0.22, 3.0)  # inches
    size = (float(np.clip(pitch * elements.shape[1], LEAST_PANEL_WIDTH, PAGE_WIDTH)), height)
    titles = [_title(node, first, axis) for first in subscripts[:, :, 0].T]
    figure, grid = panels(titles, size, int(PAGE_WIDTH // size[0]))
    if x is not None:
        levels = map(x.level, x.values[elements[0]])
        ticks = [level if isinstance(level, str) else f"{level:.4g}" for level in levels]
    else:
        ticks = [node.plates[axis].title(place) if node.plates else "" for place in subscripts[axis, 0]]
    for axes, own in zip(grid, elements, strict=True):
        _panel(axes, values.take(own), states, size)
        label_places(axes, ticks, size[0])
    label_edges(grid, x.name if x else node.plates[axis].name if node.plates else "", node.name)
    figure.key(*grid)
    return figure


def _title(node: Selection, first: Ids, axis: int) -> str:
    """Such as `k[2,] Ann`, for the panel whose first element has these subscripts."""
    if len(first) == 1:
        return node.name
    slots = ["" if other == axis else str(place + 1) for other, place in enumerate(first)]
    pairs = (pair for other, pair in enumerate(zip(node.plates, first, strict=True)) if other != axis)
    labels = ", ".join(plate.title(place) for plate, place in pairs if plate.labels)
    return f"{node.name}[{','.join(slots)}] {shortened(labels)}".rstrip()


def _few_states(values: Pair) -> Floats | None:
    """The counts that the data and nearly all predictions take, if they are counts and those are few."""
    likely = np.quantile(finite(values.predicted), [0.0005, 0.9995], method="nearest")
    ends = np.append(likely, finite(values.observed))
    if is_whole(values.predicted) and is_whole(values.observed) and np.ptp(ends) < MOST_STATES:
        return np.arange(ends.min(), ends.max() + 1)
    return None


def _panel(axes: Axes, values: Pair, states: Floats | None, size: tuple[float, float]) -> None:
    across = np.arange(values.predicted.shape[1])
    if states is None:
        interval_bars(axes, across, values.predicted)
        style = "o"
    else:
        _squares(axes, values.predicted, states, size)
        style = "s-" if len(states) > 2 else "s"
    mark_observed(axes, across, values.observed, style)


def mark_observed(axes: Axes, places: Floats | Ids, observed: Floats, style: str = "o") -> None:
    """Values that differ from draw to draw, such as residuals, are marked at their mean."""
    if not np.isnan(observed).all():
        means = observed.mean(axis=0)
        axes.plot(places, means, style, color="black", markersize=3, linewidth=0.8, label="observed")


def central_limits(draws: Floats) -> Floats:
    """The 2.5%, 25%, 75% and 97.5% quantiles of each column."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an undefined element has no interval
        return np.nanquantile(draws, [0.025, 0.25, 0.75, 0.975], axis=0)


def interval_bars(axes: Axes, places: Floats | Ids, draws: Floats) -> None:
    lowest, low, high, highest = central_limits(draws)
    width = 4 if len(places) > 8 else 9
    axes.vlines(places, lowest, highest, PALE_BLUE, linewidth=width, label="95% predicted")
    axes.vlines(places, low, high, BLUE, linewidth=width, alpha=0.7, label="50% predicted")
    axes.plot(places, (low + high) / 2, "_", color=BLUE, markersize=width)  # a certain value has no bar


def _squares(axes: Axes, draws: Floats, states: Floats, size: tuple[float, float]) -> None:
    """A square for each count, with an area in proportion to its mass (Shiffrin et al., 2008)."""
    mass = np.array([(draws == state).mean(axis=0) for state in states])
    up, across = np.nonzero(mass)
    side = min(0.3, 0.72 * size[0] / mass.shape[1], 1.3 * size[1] / len(states))  # inches, at a mass of 1
    scatter = partial(axes.scatter, c=PALE_BLUE, marker="s", edgecolors=BLUE, linewidths=0.3)
    scatter(across, states[up], (72 * side) ** 2 * mass[up, across])
    scatter([], [], 50, label="predicted (area is mass)")
    margin = max(0.6, 0.9 * side * len(states) / size[1])  # room for a whole square at either end
    axes.set_ylim(states[0] - margin, states[-1] + margin)
    axes.set_yticks([tick for tick in whole_ticks().tick_values(states[0], states[-1]) if tick in states])
