"""The two distributions of the difference in fit that model mimicry gives."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

from dsl.pictures.extra import require

if TYPE_CHECKING:
    from dsl.pictures.figure import Figure

BINS = 40
VIEW = (0.005, 0.995)  # of each distribution; a long tail would squeeze the part where they overlap


class Mimicry(Protocol):
    """What the picture needs of the result of `dsl.mimicry`."""

    @property
    def names(self) -> tuple[str, str]: ...
    @property
    def observed(self) -> float: ...
    @property
    def criterion(self) -> float: ...
    @property
    def differences(self) -> tuple[np.ndarray, np.ndarray]: ...


def plot_mimicry(result: Mimicry) -> "Figure":
    """The first model's data sets point up and the second's down, with the observed difference marked."""
    require("matplotlib")
    from matplotlib.ticker import FuncFormatter

    from dsl.pictures.figure import GREY, colour, label_edges, literal, panels
    from dsl.pictures.selection import finite, shortened

    names = [shortened(name) for name in result.names]
    marks = finite(np.array([result.observed, result.criterion]))
    ends = [
        np.quantile(finite(own), VIEW, method="nearest") for own in result.differences if finite(own).size
    ]
    edges = np.histogram_bin_edges(np.concatenate([marks, *ends]), BINS)
    figure, (axes,) = panels([f"Mimicry of {names[0]} and {names[1]}"], (6.5, 3.2), 1)
    outside = []
    for number, (name, differences) in enumerate(zip(names, result.differences, strict=True)):
        shares = np.histogram(finite(differences), edges)[0] / len(differences)
        label = literal(f"data from {name}")
        axes.stairs((-1) ** number * shares, edges, fill=True, color=colour(number), alpha=0.6, label=label)
        if (lost := 1 - shares.sum()) > 1e-9:
            outside.append(f"{lost:.1%} of the data sets from {name} lie out of view.")
    axes.axvline(result.observed, color="black", label="observed")
    axes.axvline(result.criterion, color=GREY, linestyle="--", label="best criterion")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{abs(share):g}"))
    label_edges(
        [axes], f"greatest log likelihood of {names[0]} less that of {names[1]}", "share of data sets"
    )
    figure.key(axes)
    figure.note(*outside)
    return figure
