"""Figures in the house style. They stay out of pyplot, so they need no screen and leave nothing behind."""

import io
import math
import textwrap
from typing import Any

import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from dsl.pictures.selection import shortened

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
BLUE, ORANGE, GREY, PALE_BLUE = COLOURS[0], COLOURS[1], "#666666", "#a9c6da"
STEPS = (1, 2, 5, 10)  # between ticks
CHARACTERS_AN_INCH = 11
TICKS_AN_INCH, LONGEST_LEVEL_TICK = 4, 3  # a longer tick label is slanted
SMALL, SCREEN_DPI, LEAST_WIDTH, LEAST_HEIGHT = 9, 110, 5.6, 2.9


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that Jupyter shows without `%matplotlib`."""

    def png(self, dpi: int = SCREEN_DPI) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=dpi)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()

    def note(self, *sentences: str) -> None:
        """Say above the panels what they leave out."""
        if text := " ".join(sentence for sentence in sentences if sentence):
            wrapped = textwrap.fill(text, int(13 * self.get_figwidth()))
            self.suptitle(literal(wrapped), fontsize=SMALL, color=GREY)

    def key(self, *panels: Axes) -> None:
        """One legend for these panels, below them."""
        entries = {
            label: handle
            for axes in panels
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        columns = max(1, int(self.get_figwidth() / (0.55 + 0.065 * max(map(len, entries), default=0))))
        self.legend(
            entries.values(),
            entries,
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize=SMALL,
        )


def literal(text: str) -> str:
    """Matplotlib would typeset what lies between dollar signs."""
    return text.replace("$", r"\$")


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def styled(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=SMALL)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=STEPS))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=STEPS))
    return axes


def whole_ticks() -> MaxNLocator:
    return MaxNLocator(8, steps=STEPS, integer=True, min_n_ticks=1)


def panels(titles: list[str], size: tuple[float, float], most_columns: int) -> tuple[Figure, list[Axes]]:
    """A grid with a titled panel of this size, in inches, for each title."""
    rows = math.ceil(len(titles) / most_columns)
    columns = math.ceil(len(titles) / rows)
    figure = Figure(
        (max(LEAST_WIDTH, size[0] * columns), max(LEAST_HEIGHT, size[1] * rows + 0.8)),
        layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.06),
    )
    grid = [styled(figure.add_subplot(rows, columns, place + 1)) for place in range(len(titles))]
    for axes, title in zip(grid, titles, strict=True):
        axes.set_title(
            literal(textwrap.fill(title, int(CHARACTERS_AN_INCH * size[0]), max_lines=2)), fontsize=SMALL + 1
        )
    return figure, grid


def label_places(axes: Axes, labels: list[str], inches: float) -> None:
    """Label the places 0, 1, ... across a panel of this width, or as many of them as have room."""
    step = math.ceil(len(labels) / (TICKS_AN_INCH * inches))
    shown = [literal(shortened(label)) for label in labels[::step]]
    longest = max(map(len, shown))
    is_crowded = longest > LONGEST_LEVEL_TICK and longest * len(shown) > CHARACTERS_AN_INCH * 0.8 * inches
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(range(0, len(labels), step), shown, **slant)
    axes.set_xlim(-0.6, len(labels) - 0.4)


def label_edges(grid: list[Axes], x: str, y: str) -> None:
    """Name the axes of the panels at the bottom and on the left."""
    layout = grid[0].get_gridspec()
    columns = layout.ncols if layout else 1
    for axes in grid[-columns:]:
        axes.set_xlabel(literal(x), fontsize=SMALL)
    for axes in grid[::columns]:
        axes.set_ylabel(literal(y), fontsize=SMALL)
