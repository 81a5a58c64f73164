"""The pass that integrates conjugate unknowns out, and one that tidies up after it."""

from dataclasses import replace

import numpy as np

from dsl.backend.distributions import matrices
from dsl.backend.distributions.conjugacy import Quantity
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import joined
from dsl.backend.passes.conjugate.coupling import Coupling
from dsl.backend.passes.conjugate.normal import integrate_normals
from dsl.backend.passes.conjugate.pairs import integrate_pairs
from dsl.backend.passes.integrated import Integrated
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


def reuse_matrix_factors(state: State) -> State:
    """A Wishart matrix is built from its Cholesky factor, which therefore need not be computed from it.

    Integration asks for that factor before the matrix has coordinates, so this pass comes after them.
    """
    graph = state.graph
    for node in [node for node in graph.nodes if node.op is matrices.CHOLESKY]:
        matrix = Cells(graph, node.args[0])
        if (unchecked := matrices.operand(matrix, matrices.SYMMETRISED)) is not None:
            matrix = unchecked
        if (factor := matrices.operand(matrix, matrices.GRAM)) is not None:
            graph.connect(node.ids.ravel(), np.broadcast_to(factor.ids, node.ids.shape).ravel())
    return state
