"""Say what the compiler did with each unknown, why some have a slower sampler, and what a step costs."""

from collections import defaultdict

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Ids, joined
from dsl.backend.kernels.rules import assign
from dsl.backend.lowering.target import Target
from dsl.grammar.errors import Span

SCALES = {
    "log": "on a log scale",
    "logit": "on a logit scale",
    "embedded": "through a multivariate bijection",
}
DIALECTS = {"winbugs": "WinBUGS", "jags": "JAGS", "nimble": "NIMBLE", None: "either dialect"}
QUOTED_LENGTH = 70  # of a statement


def explain(model: BoundModel, roles: Roles, targets: list[Target]) -> str:
    observed = sum(factor.x.size for factor in roles.observed)
    sizes = f"{counted(observed, 'observation')} and {counted(len(model.unknowns), 'unknown')}"
    sections = [section for target in targets for section in _treatment(target)]
    sections += [
        (
            "Censored, so only their probability of lying within bounds counts",
            joined([factor.x for factor in roles.censored]),
        ),
        (
            "Drawn forwards afterwards, as no data depend on them",
            joined([factor.x for factor in roles.forward]),
        ),
    ]
    return "\n".join(
        [
            f"{model.program.source.name}: {sizes}, read as {DIALECTS[model.dialect]}",
            *(f"{title}: {names}" for title, cells in sections if (names := in_words(model, cells))),
            *(line for target in targets for line in (*_why_no_gradient(target), *_why_not_summed(target))),
            *map(cost, targets),
        ]
    )


def _treatment(target: Target) -> list[tuple[str, Ids]]:
    blocks, summation = target.coordinates.blocks, target.summation
    places = np.arange(len(target.position))
    kept = target.graph.resolve(target.kept)
    walled = Cone(target.graph, [target.state.walled], [kept]).reached
    return [
        ("Given by the levels above the cut", target.given),
        *(
            (f"Sampled by {rule.description}", target.unknowns_at(chosen))
            for rule, chosen in assign(target).items()
        ),
        *(
            (f"  {words}", joined([block.cells for block in blocks if block.kind == kind]))
            for kind, words in SCALES.items()
        ),
        ("  kept in order by a bijection", joined([target.state.ordered, *target.mirrors.ordered])),
        ("  kept within bounds by rejection", target.kept[walled[kept]]),
        (
            "  centred or not, element by element, as warm-up finds best",
            target.unknowns_at(np.isin(places, target.standardised)),
        ),
        ("Computed from an observed sum", target.state.solved),
        ("Integrated out exactly, and drawn afterwards", target.integrated),
        ("Summed out, and drawn afterwards", summation.cells[~summation.open]),
        ("Summed out up to a limit that is checked, and drawn afterwards", summation.cells[summation.open]),
    ]


def _why_no_gradient(target: Target) -> list[str]:
    """The statements whose jumps have a continuous unknown behind them."""
    model, jumping = target.model, target.state.jumping
    if not jumping.size:
        return []
    graph, roles = model.graph, target.stated_roles
    cone = Cone(graph, roles.roots, [target.unknowns, target.given])
    jumps: dict[Span, list[Ids]] = defaultdict(list)
    for part in cone.parts:
        if target.graph.nodes[part.index].op.jumps and part.index in model.written_at:  # so no kink
            # A pass may have turned some of a statement's comparisons into constraints.
            remaining = part.restricted(~target.graph.known[target.graph.resolve(part.ids[:, 0])])
            jumps[model.written_at[part.index]] += remaining.args if remaining.rows.size else []
    lines, unexplained = [], jumping
    for span in sorted(jumps, key=lambda span: span.start):
        if (behind := jumping[cone.ancestors(graph.mask(*jumps[span]))[jumping]]).size:
            lines.append(f"No gradient for {in_words(model, behind)}: the density jumps at {quoted(span)}")
            unexplained = np.setdiff1d(unexplained, behind)
    if lines and unexplained.size:
        lines.append(
            f"No gradient for {in_words(model, unexplained)}: a bound ties it to a node that has none"
        )
    return lines


def _why_not_summed(target: Target) -> list[str]:
    refused: dict[tuple[Span, str], list[Ids]] = defaultdict(list)
    for record in target.summation.not_summed:
        refused[record.span, record.reason].append(record.cells)
    return [
        f"Not summed out: {in_words(target.model, joined(cells))} ({quoted(span)}), because {reason}"
        for (span, reason), cells in refused.items()
    ]


def cost(target: Target) -> str:
    if not target.position.size:
        return "Cost: no chain is needed, and the draws are independent"
    operations = float(f"{target.density.program.values_per_run:.2g}")  # two digits: it is only a guide
    coordinates = counted(len(target.position), "coordinate")
    return f"Cost: {coordinates}, and about {operations:,.0f} operations each time the density is computed"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(span: Span) -> str:
    text = " ".join(span.text.split())
    return f"line {span.line}, {text if len(text) <= QUOTED_LENGTH else text[: QUOTED_LENGTH - 3] + '...'}"


def in_words(model: BoundModel, cells: Ids) -> str:
    """Variables' names, with a count where only some of their unknown elements are meant."""
    meant, unknown, observed = (defaultdict[str, int](int) for _ in range(3))
    for factor in model.factors:
        name, is_data = factor.statement.target.name, model.graph.known[factor.x]
        meant[name] += int(np.isin(factor.x[~is_data], cells).sum())
        unknown[name] += int((~is_data).sum())
        observed[name] += int(is_data.sum())

    def described(name: str) -> str:
        share = "" if meant[name] == unknown[name] else f" ({meant[name]:,} of {unknown[name]:,})"
        return f"the missing elements of {name}{share}" if observed[name] else name + share

    return ", ".join(described(name) for name in meant if meant[name])
