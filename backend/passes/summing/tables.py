"""Tables of cells over the joint states of a few discrete variables.

A scope is a sorted row of variable numbers, padded at the end with the number of variables.
A table lists its states with the first variable slowest.
"""

from dataclasses import dataclass

import numpy as np

from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.store import Ids


def scopes_from_pairs(rows: Ids, variables: Ids, count: int, padding: int) -> Ids:
    """The scopes of `count` rows, from distinct pairs sorted by row and then by variable."""
    widths = np.bincount(rows, minlength=count)
    scopes = np.full((count, max(int(widths.max(initial=0)), 1)), padding)
    scopes[ragged_ranges(widths)] = variables
    return scopes


def strides_of(sizes: Ids) -> Ids:
    return np.cumprod(sizes[..., ::-1], axis=-1)[..., ::-1] // sizes


@dataclass
class States:
    """Every joint state of each of some scopes. One state of all the rows comes before the next."""

    scopes: Ids
    row: Ids
    digits: Ids  # each variable's state, from 0
    offsets: Ids  # where each row's table starts
    place: Ids  # where each state goes in the tables

    @classmethod
    def of(cls, scopes: Ids, sizes: Ids) -> "States":
        own = sizes[scopes]
        counts = own.prod(axis=1)
        row, state = ragged_ranges(counts)
        place = np.argsort(state, kind="stable")
        row, state = row[place], state[place]
        return cls(
            scopes, row, state[:, None] // strides_of(own)[row] % own[row], np.cumsum(counts) - counts, place
        )

    def tabulated(self, values: Ids) -> Ids:
        entries = np.empty_like(values)
        entries[self.place] = values
        return entries


class Tables:
    """A growing list of tables. Table 0 has an empty scope."""

    def __init__(self, sizes: Ids, first_entry: Ids) -> None:
        self.sizes, self.padding = sizes, len(sizes) - 1
        self.scopes = np.full((1, 1), self.padding)
        self.offsets, self.entries = np.zeros(1, np.intp), first_entry.reshape(1)

    def add(self, scopes: Ids, offsets: Ids, entries: Ids) -> Ids:
        """Returns the new tables' numbers."""
        width = max(scopes.shape[1], self.scopes.shape[1])
        both = [
            np.pad(each, ((0, 0), (0, width - each.shape[1])), constant_values=self.padding)
            for each in (self.scopes, scopes)
        ]
        self.scopes = np.concatenate(both)
        self.offsets = np.concatenate([self.offsets, offsets + len(self.entries)])
        self.entries = np.concatenate([self.entries, entries])
        return np.arange(len(self.scopes) - len(scopes), len(self.scopes))

    def steps(self, tables: Ids, scopes: Ids) -> Ids:
        """For tables (rows, k) and scopes (rows, w): how far a state of each variable moves in each table."""
        own = self.scopes[tables]
        own = own[..., : max(int((own != self.padding).sum(axis=-1).max(initial=0)), 1)]
        return ((own[..., None] == scopes[:, None, None, :]) * strides_of(self.sizes[own])[..., None]).sum(
            axis=2
        )

    def positions(self, tables: Ids, states: States) -> Ids:
        """Where each state of each row is found in that row's tables, as (states, k)."""
        steps = self.steps(tables, states.scopes)
        found = self.offsets[tables][states.row]
        for column in range(steps.shape[-1]):
            found = found + steps[states.row, :, column] * states.digits[:, column, None]
        return found
