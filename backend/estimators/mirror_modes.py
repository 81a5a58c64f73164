"""Modes that convergence does not see, though each of them holds its share of the evidence."""

from collections.abc import Iterator

import numpy as np

from dsl.backend.adaptation.start import position_from
from dsl.backend.analysis.readings import name_of
from dsl.backend.estimators.bridge import fitted_normal, log_density
from dsl.backend.graph.store import Floats, Ids, joined
from dsl.backend.lowering.target import Target
from dsl.backend.sampling.run import Run
from dsl.grammar.errors import Error

MOST_LABELS, EXAMINED_DRAWS = 12, 500
ELSEWHERE = 5.0  # standard deviations beyond the usual distance from the mean


def refuse_missed_modes(run: Run) -> None:
    if run.target.position.size:
        _refuse_hidden(run)
        _refuse_relabelled(run)


def _refuse_hidden(run: Run) -> None:
    target = run.target
    if target.mirrors.hidden:
        columns = np.isin(target.kept, np.concatenate(target.mirrors.hidden))
        values, images = target.values(run.flat_positions, run.settings)
        mirrored = (values != images)[:, columns].reshape(*run.positions.shape[:2], -1)
        if (stuck := (mirrored.all(axis=1) | ~mirrored.any(axis=1)).any(axis=0)).any():
            cells = target.kept[columns][stuck]
            raise Error(
                f"abs or sort hides mirror modes of {target.model.listed(cells)}, and the chains miss some",
                target.model.factor_of(cells[0]).span,
                "For the evidence, write the prior with T(0,) or `constrain` instead.",
            )


def _refuse_relabelled(run: Run) -> None:
    """Chains that all keep to one labelling of a mixture's components agree with each other."""
    target, settings = run.target, run.settings
    positions = run.flat_positions[:: max(1, len(run.flat_positions) // EXAMINED_DRAWS)]
    densities = log_density(target, positions, settings)
    best, values = positions[densities.argmax()], np.full(target.model.graph.size, np.nan)
    values[target.kept] = target.values(best[None], settings)[0][0]
    for cells, relabelled in _relabellings(target, values):
        point = position_from(target, settings, relabelled, best)
        if log_density(target, point[None], settings)[0] > np.median(densities):
            mean, factor = fitted_normal(run.flat_positions)
            if np.linalg.norm(np.linalg.solve(factor, point - mean)) > len(point) ** 0.5 + ELSEWHERE:
                raise Error(
                    f"{target.model.listed(cells)} fit as well with their labels swapped, "
                    "and no chain went there",
                    target.model.factor_of(cells[0]).span,
                    "Give them an order, as in `constrain mu[1] < mu[2]`. That leaves the evidence as it is.",
                )


def _relabellings(target: Target, values: Floats) -> Iterator[tuple[Ids, Floats]]:
    """Neighbouring labels swapped along every axis of one length, with the cells that this moves."""
    model, sampled = target.model, target.stated_roles.sampled
    arrays = [model.variables[name] for name in dict.fromkeys(map(name_of, sampled))]
    arrays = [each for each in arrays if np.isfinite(values[each]).any()]
    rates = joined([each.parameters[0] for each in sampled if each.distribution.name == "dbern"])
    for length in {n for each in arrays for n in each.shape if 2 <= n <= MOST_LABELS}:
        for first in range(length - 1):
            order, swapped = np.arange(length), values.copy()
            order[first : first + 2] = first + 1, first
            for cells in arrays:
                swapped[cells] = values[
                    cells[np.ix_(*(order if n == length else range(n) for n in cells.shape))]
                ]
            if (moved := np.flatnonzero(np.isfinite(values) & (swapped != values))).size:
                yield moved, swapped
                if length == 2 and rates.size:  # two classes, of which a dbern chooses one
                    swapped[rates] = 1 - swapped[rates]
                    yield moved, swapped
