"""How the chains moved: trace plots and rank plots."""

import numpy as np

from dsl.pictures.figure import GREY, Figure, colour, label_edges, panels
from dsl.pictures.selection import Shown

MOST_POINTS = 1000  # of one chain's trace
RANK_BINS = 20


def traces(chosen: Shown) -> Figure:
    figure, grid = panels(chosen.titles, (2.5, 1.5), 4)
    for axes, chains in zip(grid, chosen.draws, strict=True):
        draws = np.arange(0, chains.shape[1], -(-chains.shape[1] // MOST_POINTS))
        for number, chain in enumerate(chains):
            axes.plot(draws + 1, chain[draws], color=colour(number), linewidth=0.5, alpha=0.7)
            axes.plot([], color=colour(number), label=f"chain {number + 1}")
        axes.margins(x=0)
    label_edges(grid, "draw", "value")
    figure.key(grid[0])
    figure.note(chosen.note)
    return figure


def ranks(chosen: Shown) -> Figure:
    """Each chain's histogram of its draws' ranks among all draws (Vehtari et al., 2021)."""
    figure, grid = panels(chosen.titles, (2.5, 1.5), 4)
    rng = np.random.default_rng(0)
    for axes, chains in zip(grid, chosen.draws, strict=True):
        order = np.lexsort((rng.random(chains.size), chains.ravel()))  # ties fall at random
        shares = (np.argsort(order).reshape(chains.shape) + 0.5) / chains.size
        counts = np.array([np.histogram(chain, RANK_BINS, (0, 1))[0] for chain in shares])
        scale, floors = 0.9 / counts.max(), np.arange(len(chains)) + 1.0
        for number, (floor, own) in enumerate(zip(floors, counts, strict=True)):
            edges = np.linspace(0, 1, RANK_BINS + 1)
            axes.stairs(
                floor + scale * own, edges, baseline=floor, fill=True, color=colour(number), alpha=0.7
            )
        axes.hlines(
            floors + scale * counts.mean(),
            0,
            1,
            GREY,
            "dashed",
            linewidth=0.7,
            label="level if the chains agree",
        )
        shown = floors[:: -(-len(floors) // 5)]
        axes.set_yticks(shown + 0.4, [f"{floor:.0f}" for floor in shown])
        axes.set_xticks([0, 0.5, 1])
    label_edges(grid, "rank, as a share of all draws", "chain")
    figure.key(grid[0])
    figure.note(chosen.note)
    return figure
