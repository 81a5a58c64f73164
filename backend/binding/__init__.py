"""From a parsed model and its data to a bound model. Nothing here imports JAX."""

from dataclasses import replace

import numpy as np

from dsl.backend import distributions, functions
from dsl.backend.binding.binder import Binder
from dsl.backend.binding.checks import check_fixed_values, check_letter_case, misses_part_of_the_data
from dsl.backend.binding.cycles import cut_one_way_bounds, resolve_cycles, tells_of_its_bounds
from dsl.backend.binding.factors import BoundModel, Factor, Interval
from dsl.backend.binding.faults import Faults
from dsl.backend.binding.intervals import absorb_intervals
from dsl.backend.binding.masks import apply_masks
from dsl.backend.graph.program import Program
from dsl.grammar import dialect as dialects
from dsl.grammar import ir
from dsl.grammar.data import DataFile, share_numbering
from dsl.grammar.errors import Error

CHOOSE = "Pass dialect='winbugs' or dialect='jags' (--dialect on the command line)."


def bind(program: ir.Program, data: DataFile, dialect: ir.Dialect | None = None, seed: int = 0) -> BoundModel:
    """Read the model in the given dialect, or the one that the evidence points to, or the only valid one."""
    data = share_numbering(program, data)
    check_letter_case(program, data)
    if dialect is None or program.in_nimble_code:  # which no other engine reads
        dialect = dialects.indicated(program, _registered()) or data.dialect
    if dialect or not (difference := dialects.first_difference(program)):
        return _bind(program, data, dialect, seed)
    models, faults = [], []
    for each in ("winbugs", "jags"):
        try:
            models.append(_bind(program, data, each, seed))
        except Error as fault:
            faults.append(fault)
    models = [model for model in models if not misses_part_of_the_data(model)] or models
    if len(models) == 2 and not _same_structure(*models):
        span, as_winbugs, as_jags = difference
        raise Error(
            f"WinBUGS reads this as {as_winbugs}, and JAGS as {as_jags}",
            span,
            f"Add parentheses. Or: {CHOOSE}",
        )
    if not models:
        raise faults[0]
    return models[0]


def _registered() -> set[str]:
    return {*distributions.REGISTERED, *functions.REGISTERED}


def _same_structure(first: BoundModel, second: BoundModel) -> bool:
    """Whether two readings give the same graph, as they do where a division leaves no remainder."""

    def summary(model: BoundModel) -> tuple[object, ...]:
        factors = [
            (each.distribution, bool(each.truncation.ends), each.elements.tobytes()) for each in model.factors
        ]
        outputs = [model.variables[name] for name in model.defined]
        outputs += [ids for each in model.factors for ids in each.parents]
        outputs += [ids for each in model.constraints for ids in (each.low, each.high)]
        program = Program(model.graph, outputs, [model.unknowns])
        return factors, program.code, [each.tobytes() for each in program.arrays]

    return summary(first) == summary(second)


def _bind(program: ir.Program, data: DataFile, dialect: ir.Dialect | None, seed: int) -> BoundModel:
    program = dialects.reading(program, dialect or "jags", _registered())
    full = _run_data_block(_bind_block(program, program.data, data, dialect), seed) if program.data else data
    return replace(_bind_block(program, program.model, full, dialect), supplied=data)


def _bind_block(
    program: ir.Program, block: tuple[ir.Statement, ...], data: DataFile, dialect: ir.Dialect | None
) -> BoundModel:
    faults = Faults(data.labels)
    model = Binder(program, block, data, dialect, faults).bind()
    if not faults.found:
        apply_masks(model)
        resolve_cycles(model)
    with faults.collected():
        model.factors = [_read_indicators(model, factor) for factor in model.factors]
    check_fixed_values(model, faults)
    faults.raise_any()
    cut_one_way_bounds(model)
    absorb_intervals(model)
    return model


def _run_data_block(block: BoundModel, seed: int) -> DataFile:
    for factor in block.factors:
        if not factor.observed and (factor.conditional or not factor.drawable):
            raise Error(f"{block.element(factor, 0)} cannot be drawn in a data block", factor.span)
    program = Program(block.graph, [block.variables[name] for name in block.defined])
    values = program.evaluate(1, [], np.random.default_rng(seed))
    return replace(
        block.data,
        values=block.data.values | {name: each[0] for name, each in zip(block.defined, values, strict=True)},
    )


def _unbounded_where_observed(model: BoundModel, factor: Factor) -> Factor:
    graph, observed = model.graph, model.graph.known[factor.x]
    if not observed.any():
        return factor
    if factor.observed:
        return replace(factor, censoring=Interval())
    pairs = zip(factor.censoring, (-np.inf, np.inf), strict=True)
    ends = (None if end is None else np.where(observed, graph.literals(free), end) for end, free in pairs)
    return replace(factor, censoring=Interval(*ends))


def _read_indicators(model: BoundModel, factor: Factor) -> Factor:
    """Settle what `I(,)` and `C(,)` mean. In JAGS, `I(,)` on fixed parameters is `T(,)`."""
    known, indicators = model.graph.known, [each for each in factor.statement.bounds if each.kind == "I"]
    ignored = _unbounded_where_observed(model, factor)
    if not indicators or factor.conditional or not factor.distribution.log_mass or model.dialect == "winbugs":
        return ignored
    if factor.rows_with(~known, *factor.parameters).any():  # JAGS would refuse it
        return ignored
    if model.dialect == "jags":
        return replace(
            factor, truncation=factor.censoring.within(factor.truncation, model.graph), censoring=Interval()
        )
    if tells_of_its_bounds(model, factor):
        message = "WinBUGS does not normalise a bound that is an unknown, and JAGS does, as for T(,)"
        raise Error(
            message, indicators[0].span, f"Write C(,) for WinBUGS's meaning or T(,) for JAGS's. Or: {CHOOSE}"
        )
    return ignored
