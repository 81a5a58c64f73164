"""True against estimated values, as a parameter recovery study is reported."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dsl.grammar.errors import Error
from dsl.pictures.extra import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dsl.pictures.figure import Figure

MOST_PANELS, MOST_COLUMNS = 24, 4
MOST_INTERVALS = 150  # in a panel; more would hide the points
MANY_POINTS = 2000  # are drawn as pixels, so that a vector file stays small


def plot_recovery(table: Any, *parameters: str) -> "Figure":
    """A panel for each parameter, or for the named ones, from the result of `dsl.recover` or from a table.

    The table has the columns `parameter`, `truth` and `mean`, and may have `2.5%` and `97.5%`.
    """
    require("matplotlib")
    import pandas as pd

    from dsl.pictures.figure import label_edges, panels

    rows = pd.DataFrame(table if isinstance(table, pd.DataFrame | dict) else getattr(table, "table", None))
    if missing := {"parameter", "truth", "mean"} - set(rows.columns):
        raise Error(f"a table of recovered values needs the columns {', '.join(sorted(missing))}")
    groups = {str(name): group for name, group in rows.groupby("parameter", sort=False)}
    for name in set(parameters) - groups.keys():
        raise Error(f"no parameter is called {name}", hint=f"There are {', '.join(groups)}.")
    names = list(parameters or groups)
    figure, grid = panels(names[:MOST_PANELS], (2.7, 2.7), MOST_COLUMNS)
    for axes, name in zip(grid, names, strict=False):
        _scatter(axes, groups[name])
    label_edges(grid, "true value", "posterior mean")
    if len(names) > MOST_PANELS:
        figure.note(f"Left out: {', '.join(names[MOST_PANELS:])}.")
    return figure


def _scatter(axes: "Axes", rows: Any) -> None:
    from dsl.pictures.figure import BLUE, GREY, PALE_BLUE

    truth, means = rows["truth"].to_numpy(float), rows["mean"].to_numpy(float)
    if {"2.5%", "97.5%"} <= set(rows.columns) and len(rows) <= MOST_INTERVALS:
        axes.vlines(truth, rows["2.5%"], rows["97.5%"], color=PALE_BLUE, linewidth=0.8, zorder=1)
    size = np.clip(1500 / len(rows), 3, 16)
    axes.scatter(truth, means, size, BLUE, alpha=0.8, linewidths=0, rasterized=len(rows) > MANY_POINTS)
    limits = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot(limits, limits, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    axes.set(xlim=limits, ylim=limits, aspect="equal")
    if len(rows) > 2 and np.ptp(truth) and np.ptp(means):
        axes.text(
            0.05, 0.95, f"r = {np.corrcoef(truth, means)[0, 1]:.2f}", transform=axes.transAxes, va="top"
        )
