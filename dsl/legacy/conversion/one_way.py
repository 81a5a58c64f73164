"""WinBUGS's one-way bounds, for JAGS.

In `b ~ dnorm(0, 1) I(a, )`, nothing that is known about b reaches the unknown a. JAGS has no such cut, and
its censoring would let b push a down. Only where b is a prediction does `T(a, )` give the same posterior.
"""

from dataclasses import replace

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph import ops
from dsl.backend.graph.cone import Cone
from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.grammar.printer import format_statement
from dsl.legacy.conversion.editing import Blocks, factors_of, rewrite_relations
from dsl.legacy.conversion.report import Report


def has_one_way_bound(model: BoundModel, statement: ir.Stochastic) -> bool:
    ends = [end for factor in factors_of(model, statement) for end in factor.censoring.ends]
    if not statement.bounds or not ends:
        return False
    return any(part.node.op is ops.CUT for part in Cone(model.graph, ends, [model.unknowns]).parts)


def with_one_way_bounds_truncated(model: BoundModel, roles: Roles, report: Report) -> ir.Program | None:
    """The program with `T(,)` for each one-way bound, or None if it has no such bound."""
    informative = {id(factor.statement) for factor in (*roles.observed, *roles.sampled, *roles.censored)}
    truncated: list[ir.Statement] = []

    def rewrite(relation: ir.Relation, blocks: Blocks) -> list[ir.Statement]:
        if not isinstance(relation, ir.Stochastic) or not has_one_way_bound(model, relation):
            return [relation]
        bounds, is_scalar = relation.bounds[-1], factors_of(model, relation)[0].x.ndim == 1
        if id(relation) in informative or len(relation.bounds) > 1 or not is_scalar:
            raise Error(
                f"JAGS cannot bound {relation.target.name} by an unknown that learns nothing from it",
                bounds.span,
                "dsl runs this model as it is: convert it without --to jags. For a different model that JAGS "
                "can run, write T(,) to truncate the distribution, or `constrain` for an order.",
            )
        truncated.append(replace(relation, bounds=(replace(bounds, kind="T"),)))
        reason = "a truncated prediction, like a one-way bound, tells nothing about the bound"
        report.changed(relation.span, format_statement(relation), format_statement(truncated[-1]), reason)
        return [truncated[-1]]

    statements = rewrite_relations(model.program.model, rewrite)
    return replace(model.program, model=statements) if truncated else None
