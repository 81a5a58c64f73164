"""The pass that integrates conjugate unknowns out."""

from dataclasses import replace

from dsl.backend.distributions.conjugacy import Quantity
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import joined
from dsl.backend.passes.conjugate.coupling import Coupling
from dsl.backend.passes.conjugate.normal import integrate_normals
from dsl.backend.passes.conjugate.pairs import integrate_pairs
from dsl.backend.passes.conjugate.record import Integrated
from dsl.backend.passes.state import State


def integrate_conjugates(state: State) -> State:
    """Unknowns with a conjugate prior, which the density reads only in a conjugate form, leave it."""
    graph, roles = state.graph, state.roles
    if not any(
        factor.distribution.conjugate_prior or factor.distribution.gaussian for factor in roles.sampled
    ):
        return state
    needed = [state.solved, *state.mirrors.images]  # they are computed from the sampler's position

    def surveyed() -> tuple[Cone, Coupling]:
        cone = Cone(graph, [*roles.roots, *needed], [roles.unknowns(graph)])
        return cone, Coupling(cone, roles)

    records: list[Integrated] = []
    cone, coupling = surveyed()
    for quantity in Quantity:
        roles, found = integrate_pairs(cone, roles, joined(needed), coupling, quantity)
        if found:
            records += found
            cone, coupling = surveyed()
    roles, normals = integrate_normals(cone, roles, joined(needed), coupling, state.options.specialise)
    records = normals.records + records
    if gone := [record.cells for record in records]:
        still_read = Cone(graph, [*roles.roots, *needed], [roles.unknowns(graph), *gone]).reached
        assert not still_read[joined(gone)].any(), "the density reads an unknown that was integrated out"
    return replace(state, roles=roles, integrated=tuple(records), unsummable=joined(normals.unsummable))
