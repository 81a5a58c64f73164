"""The passes that recognise what a BUGS idiom means, and say it directly."""

from dataclasses import replace

from dsl.backend.passes.inequalities import read_linear_constraints, read_step_constraints
from dsl.backend.passes.kinks import mark_kinks
from dsl.backend.passes.observed_sums import solve_sums
from dsl.backend.passes.state import State, found
from dsl.backend.passes.structure import find_mirrors


def solve_observed_sums(state: State) -> State:
    """No update of one term can keep an observed sum, so one term is computed from the others."""
    return replace(state, solved=solve_sums(state.model, state.graph, state.roles))


def read_steps_as_constraints(state: State) -> State:
    """The ones trick with `step` is an inequality, which a bijection can keep."""
    read_step_constraints(state.graph, state.roles)
    return state


def restate_linear_constraints(state: State) -> State:
    """`b - a > 0` is `a < b`, however many sums and masks it was written with."""
    read_linear_constraints(state.graph, state.roles)
    return state


def tell_kinks_from_jumps(state: State) -> State:
    """An `ifelse` or `step` whose sides meet leaves the density continuous, and its gradient useful."""
    mark_kinks(state.graph, state.roles, found(state.order))
    return state


def order_mirror_images(state: State) -> State:
    """Unknowns that are seen only through `sort` or `abs` have copies of every mode."""
    return replace(state, mirrors=find_mirrors(state.graph, state.roles))
