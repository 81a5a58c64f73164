"""Say what the compiler did with each unknown."""

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Ids, joined
from dsl.backend.lowering.target import Target

SCALES = {
    "log": "on a log scale",
    "logit": "on a logit scale",
    "embedded": "through a multivariate bijection",
}


def explain(model: BoundModel, roles: Roles, targets: list[Target]) -> str:
    observed = sum(each.x.size for each in roles.observed)
    dialect = {"winbugs": "WinBUGS", "jags": "JAGS", None: "either dialect"}[model.dialect]
    sizes = f"{observed:,} observations and {len(model.unknowns):,} unknowns"
    lines = [f"{model.program.source.name}: {sizes}, read as {dialect}"]
    sections: list[tuple[str, Ids]] = []
    for target in targets:
        sections += _treatment(target)
    sections += [
        (
            "Censored, so only their probability of lying within bounds counts",
            joined([each.x for each in roles.censored]),
        ),
        ("Drawn forwards afterwards, as no data depend on them", joined([each.x for each in roles.forward])),
    ]
    return "\n".join(
        lines + [f"{title}: {names}" for title, cells in sections if (names := _grouped(model, cells))]
    )


def _treatment(target: Target) -> list[tuple[str, Ids]]:
    blocks, summation = target.coordinates.blocks, target.summation
    standardised = np.zeros(len(target.position), bool)
    standardised[target.standardised] = True

    def having(chosen: np.ndarray) -> Ids:
        """The unknowns with a coordinate that is marked, by position."""
        marks = [(each, chosen[target.place[each.coordinates]]) for each in blocks]
        return joined(
            [
                each.cells[mark]
                if each.cells.shape == mark.shape
                else each.cells[: len(each.cells) * mark.any()]
                for each, mark in marks
            ]
        )

    kept = target.graph.resolve(target.kept)
    walled = Cone(target.graph, [target.state.walled], [kept]).reached
    smooth = np.arange(len(target.position)) < target.smooth
    return [
        ("Given by the stages above the cut", target.given),
        ("Sampled by Hamiltonian Monte Carlo", having(smooth)),
        ("Sampled by slice updates, as they have no useful gradient", having(~smooth)),
        *(
            (f"  {words}", joined([each.cells for each in blocks if each.kind == kind]))
            for kind, words in SCALES.items()
        ),
        (
            "  kept in order by a bijection",
            np.concatenate([target.state.ordered, joined(target.mirrors.ordered)]),
        ),
        ("  kept within bounds by rejection", target.kept[walled[kept]]),
        ("  centred or not, element by element, as warm-up finds best", having(standardised)),
        ("Computed from an observed sum", target.state.solved),
        ("Summed out, and drawn afterwards", summation.cells[~summation.open]),
        ("Summed out up to a limit that is checked, and drawn afterwards", summation.cells[summation.open]),
    ]


def _grouped(model: BoundModel, cells: Ids) -> str:
    """Variables' names, with a count where only some of their unknown elements are meant."""
    counts: dict[str, np.ndarray] = {}
    for factor in model.factors:
        own = factor.x[~model.graph.known[factor.x]]
        name = factor.statement.target.name
        counts[name] = counts.get(name, 0) + np.array([np.isin(own, cells).sum(), own.size])
    return ", ".join(
        name if some == every else f"{name} ({some} of {every})"
        for name, (some, every) in counts.items()
        if some
    )
