"""The passes that recognise what a BUGS idiom means, and say it directly."""

from dataclasses import replace

from dsl.backend.passes.observed_sums import solve_sums
from dsl.backend.passes.state import State
from dsl.backend.passes.structure import find_mirrors, read_step_constraints


def solve_observed_sums(state: State) -> State:
    """No update of one term can keep an observed sum, so one term is computed from the others."""
    return replace(state, solved=solve_sums(state.model, state.graph, state.roles))


def read_steps_as_constraints(state: State) -> State:
    """The ones trick with `step` is an inequality, which a bijection can keep."""
    read_step_constraints(state.graph, state.roles)
    return state


def order_mirror_images(state: State) -> State:
    """Unknowns that are seen only through `sort` or `abs` have copies of every mode."""
    return replace(state, mirrors=find_mirrors(state.graph, state.roles))
