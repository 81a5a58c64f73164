"""Predictive checks: replicated data beside the real ones."""

import warnings
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from dsl.backend.graph.store import Floats
from dsl.grammar.errors import Error
from dsl.pictures.figure import BLUE, SMALL, Figure, label_edges, literal, panels, whole_ticks
from dsl.pictures.selection import finite, is_whole, shortened
from dsl.results.predictions import Predictions
from dsl.results.result import Result

MOST_ACROSS, MOST_PANELS = 60, 12  # past these, all elements are pooled
MOST_STATES = 40  # of a count that is drawn as squares
REPLICATED_VALUES, LEAST_REPLICATES = 2_000_000, 20
MOST_TICKS, CURVES = 12, 40
SQUARE = "#a9c6da"


def replicates_of(fit: Result, name: str) -> Floats:
    """As (replicates, ...), from fewer draws for large data. An unobserved node is its own prediction."""
    if name not in fit.nodes.observed:
        return np.concatenate(fit[name])
    count = max(LEAST_REPLICATES, REPLICATED_VALUES // fit.nodes.find(name).places.size)
    return Predictions(fit).replicates(name, count)[0]


def predictive(fit: Result, key: str, replicated: Floats, x: str | None = None) -> Figure:
    """`replicated` holds the whole variable, of which `key` may name a part."""
    bound = fit.nodes.bound
    found = fit.nodes.find(key)
    name, cells, places = found.name, found.whole, found.places
    places = np.atleast_2d(places)
    lengths = bound.data.values.get(x or "", np.empty(max(places.shape[-2:]))).shape
    if lengths == places.shape[-2:-1] != places.shape[-1:]:  # the longer axis runs across, or the one of x
        places = places.swapaxes(-1, -2)
    places = places.reshape(-1, places.shape[-1])
    draws, observed = (
        replicated.reshape(len(replicated), -1)[:, places],
        bound.graph.value[cells].flat[places],
    )
    if not np.isfinite(draws).any():
        raise Error(f"{key} has no finite predictions")
    if len(places) > MOST_PANELS or places.shape[1] > MOST_ACROSS:
        figure = _pooled(key, draws, observed)
        if any(each.statement.target.name == name for each in fit.roles.censored):
            figure.note("Censored values are left out, so the data may differ even under a good model.")
        return figure
    index = np.reshape(np.unravel_index(places, cells.shape or (1,)), (-1, *places.shape))
    axis = int(np.flatnonzero(index[:, 0, 0] != index[:, 0, -1]).max(initial=-1)) % len(index)
    labels = {(name, axis): plate.labels for axis, plate in enumerate(found.plates)}

    def title(first: np.ndarray) -> str:
        slots = ["" if each == axis else str(place + 1) for each, place in enumerate(first)]
        words = [
            labels[name, each][place]
            for each, place in enumerate(first)
            if each != axis and place < len(labels.get((name, each), ()))
        ]
        return f"{name}[{','.join(slots)}] {shortened(', '.join(words))}".rstrip() if len(first) > 1 else name

    low, high = np.quantile(finite(draws), [0.0005, 0.9995], method="nearest")
    low, high = np.nanmin([low, *observed.flat]), np.nanmax([high, *observed.flat])
    as_squares = is_whole(draws) and is_whole(observed) and high - low < MOST_STATES
    pitch, height = (0.22, 3.0) if as_squares else (0.1, 2.2)  # inches
    size = (max(3.3, min(10, pitch * places.shape[1])), height)
    figure, grid = panels([title(first) for first in index[:, :, 0].T], size, int(10 // size[0]))
    across = np.arange(places.shape[1])
    for axes, own, seen in zip(grid, draws.swapaxes(0, 1), observed, strict=True):
        if as_squares:
            _squares(axes, own, np.arange(low, high + 1), size)
            marker, line = "s", "-" if high - low > 1 else "none"
        else:
            _intervals(axes, own)
            marker, line = "o", "none"
        if not np.isnan(seen).all():
            axes.plot(
                across,
                seen,
                marker=marker,
                linestyle=line,
                color="black",
                markersize=3,
                linewidth=0.8,
                label="observed",
            )
        ticks = _ticks(fit, x, labels.get((name, axis), ()), index[axis, 0], (cells.shape or (1,))[axis])
        step, is_long = -(-len(ticks) // (MOST_TICKS * round(size[0] / 3.3))), max(map(len, ticks)) > 3
        axes.set_xticks(
            across[::step], ticks[::step], rotation=45 * is_long, ha="right" if is_long else "center"
        )
        axes.set_xlim(-0.6, len(across) - 0.4)
    label_edges(grid, x or f"subscript{f' {axis + 1}' * (len(index) > 1)} of {name}", name)
    if not cells.ndim:
        grid[0].set(xticks=[], xlabel="")
    figure.key(*grid)
    return figure


def _ticks(fit: Result, x: str | None, labels: tuple[str, ...], places: np.ndarray, length: int) -> list[str]:
    if x is None:
        return [literal(shortened(labels[each])) if each < len(labels) else str(each + 1) for each in places]
    data = fit.nodes.bound.data
    if x not in data.values or data.values[x].shape != (length,):
        raise Error(f"x must name a vector of {length} numbers in the data, and {x} does not")
    levels, values = data.labels.get(x), data.values[x][places]
    return [
        literal(shortened(levels[int(each) - 1])) if levels and each > 0 else f"{each:.4g}" for each in values
    ]


def _squares(axes: Axes, draws: Floats, states: Floats, size: tuple[float, float]) -> None:
    """A square for each count, with an area in proportion to its mass (Shiffrin et al., 2008)."""
    mass = np.array([(draws == state).mean(axis=0) for state in states])
    up, across = np.nonzero(mass)
    side = min(0.3, 0.72 * size[0] / mass.shape[1], 1.3 * size[1] / len(states))  # inches, at a mass of 1
    scatter = partial(axes.scatter, c=SQUARE, marker="s", edgecolors=BLUE, linewidths=0.3)
    scatter(across, states[up], (72 * side) ** 2 * mass[up, across])
    scatter([], [], 50, label="predicted (area is mass)")
    margin = max(0.6, 0.9 * side * len(states) / size[1])  # room for a whole square at either end
    axes.set_ylim(states[0] - margin, states[-1] + margin)
    axes.set_yticks([each for each in whole_ticks().tick_values(states[0], states[-1]) if each in states])


def _intervals(axes: Axes, draws: Floats, places: Floats | None = None) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an undefined element has no interval
        ends = np.nanquantile(draws, [0.025, 0.25, 0.75, 0.975], axis=0)
    across = np.arange(draws.shape[1]) if places is None else places
    axes.vlines(across, ends[0], ends[3], SQUARE, linewidth=4, label="95% predicted")
    axes.vlines(across, ends[1], ends[2], BLUE, linewidth=4, alpha=0.7, label="50% predicted")
    axes.plot(across, (ends[1] + ends[2]) / 2, "_", color=BLUE, markersize=4)  # a certain value has no bar


def _pooled(key: str, draws: Floats, observed: Floats) -> Figure:
    """The distribution of all the observed elements, in the data and in each replicate."""
    has_data = not np.isnan(observed).all()
    compared = ~np.isnan(observed if has_data else draws[0])
    draws, observed = draws[:, compared], observed[compared]
    figure, (axes,) = panels([f"{key}: all {observed.size:,} values"], (6, 3), 1)
    everything = finite(np.append(draws, observed))
    if is_whole(everything) and np.ptp(everything) < MOST_STATES:
        states = np.arange(everything.min(), everything.max() + 1)
        _intervals(axes, np.transpose([(draws == state).mean(axis=1) for state in states]), states)
        if has_data:
            axes.plot(
                states, [(observed == state).mean() for state in states], "ko", markersize=3, label="observed"
            )
        axes.set(xlim=(states[0] - 0.6, states[-1] + 0.6))
        axes.xaxis.set_major_locator(whole_ticks())
        axes.set_ylabel("share of the values", fontsize=SMALL)
    else:
        shares = np.linspace(0, 1, min(observed.size, 500))
        with np.errstate(invalid="ignore"):
            curves = np.quantile(draws[:: max(1, len(draws) // CURVES)], shares, axis=1, method="nearest")
        axes.plot(curves, shares, color=BLUE, alpha=0.15, linewidth=0.8)
        axes.plot([], color=BLUE, alpha=0.5, label="replicated data sets")
        if has_data:
            axes.plot(
                np.quantile(observed, shares, method="nearest"), shares, color="black", label="observed"
            )
        axes.locator_params(nbins=10)
        axes.set_ylabel("share at or below", fontsize=SMALL)
    axes.set_xlabel(literal(key), fontsize=SMALL)
    figure.key(axes)
    return figure
