"""The record of unknowns that were integrated out of the density."""

from dataclasses import dataclass

from dsl.backend.graph.store import Ids


@dataclass(frozen=True, eq=False)
class Integrated:
    """Unknowns that the density no longer has, and random cells that draw them given all that it has.

    Those cells may also read the unknowns of the records that are listed before this one.
    """

    cells: Ids
    draws: Ids
