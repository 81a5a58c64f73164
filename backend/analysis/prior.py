"""A model with some or all of its observations struck out of the density. With all, that is its prior.

Their values stay where other statements read them, as a covariate's do. To draw new values of the outcomes
too, see `opening.py`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dsl.backend.analysis.readings import Readings, name_of
from dsl.backend.binding.factors import BoundModel, Factor, Interval
from dsl.backend.distributions.catalogue import REGISTERED
from dsl.backend.graph.store import Mask
from dsl.grammar.errors import Error

HOW_TO_SETTLE = (
    "If it is an observation, pass observed={name!r} to dsl.evidence or dsl.bayes_factor. "
    "If it restricts the prior, write it with `constrain`."
)
NEEDS_PROPER_PRIOR = "Give it a proper prior that says what you expect: the result depends on that choice."


def forked(model: BoundModel) -> BoundModel:
    """A copy that can be changed, and whose graph can grow, with every cell keeping its number."""
    lists = {name: list(value) for name, value in vars(model).items() if isinstance(value, list)}
    return replace(model, graph=model.graph.fork(), variables=dict(model.variables), **lists)  # type: ignore[arg-type]


def is_unnormalised(factor: Factor) -> bool:
    """Whether an unknown's density lacks its constant. The catalogue gives those no way to be drawn."""
    distribution = factor.distribution
    is_boxed = factor.x.ndim == 1 and len(factor.censoring.ends) == 2
    return not (factor.observed or distribution.draw or is_boxed or distribution.name in REGISTERED)


def is_improper(factor: Factor) -> bool:
    """Whether it has no finite mass at all. An intrinsic field has, on the subspace that it is kept to."""
    return is_unnormalised(factor) and not factor.distribution.embed


def without_observations(readings: Readings, chosen: Callable[[Factor], Mask] | None = None) -> BoundModel:
    """The model without the chosen rows of each observation's factor; by default without all of them."""
    original = readings.model
    model = forked(original)
    model.factors, struck_spans = [], set()
    for factor in original.factors:
        if not readings.is_observation(factor):
            model.factors.append(factor)
            continue
        rows = np.ones(len(factor), bool) if chosen is None else chosen(factor)
        model.factors += factor.where(~rows)
        if rows.all():
            struck_spans.add(factor.span)
        for struck in factor.where(rows) if not factor.observed else ():
            if not original.graph.known[struck.x].any():  # the node stays, now free of its censoring
                model.add_unknown(replace(struck, censoring=Interval()))
    if chosen is None:
        struck_spans |= {factor.span for factor in filter(readings.is_observation, original.absorbed)}
    model.implied = [order for order in model.implied if order.span not in struck_spans]
    model.follow_links()
    return model


def prior_of(readings: Readings) -> BoundModel:
    """The prior with all its restrictions. Its mass is finite, and 1 unless they take some away."""
    readings.require_settled(HOW_TO_SETTLE)
    for _, span in readings.model.potentials:
        message = "the prior that these mutually conditional nodes define is not normalised"
        raise Error(message, span, NEEDS_PROPER_PRIOR)
    for factor in filter(is_unnormalised, readings.model.factors):
        raise Error(f"{name_of(factor)} has an improper prior", factor.span, NEEDS_PROPER_PRIOR)
    return without_observations(readings)
