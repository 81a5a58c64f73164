"""The density for samplers and optimisers that know nothing but a gradient."""

import numpy as np

from dsl.backend.lowering.target import Target
from dsl.grammar.errors import Error


def differentiable(targets: list[Target]) -> Target:
    """A model's one target, if every coordinate has a gradient. Otherwise the error says which has none."""
    target, *below = targets
    model = target.model
    if below:
        raise Error(
            f"this model has no joint density, as it is cut at {model.listed(below[0].given)}",
            model.factor_of(below[0].given[0]).span,
            "dsl.sample, with its default sampler, samples it level by level.",
        )
    if target.smooth < len(target.position):
        cells = target.unknowns_at(np.arange(len(target.position)) >= target.smooth)
        factor = model.factor_of(cells[0])
        reason = (
            "is discrete and cannot be summed out"
            if factor.distribution.discrete
            else "makes the density jump"
        )
        raise Error(
            f"there is no gradient for {model.listed(cells)}: {model.listed(cells[:1])} {reason}",
            factor.span,
            "model.explain() says why. dsl.sample, with its default sampler, needs no gradient there.",
        )
    # Users expect every continuous unknown to be a coordinate, and a second opinion should lean on little.
    if target.integrated.size:
        return target.recompiled(without=target.options.without | {"conjugacy"})
    return target
