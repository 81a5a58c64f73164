"""Carry on past a fault, so that one pass finds all that do not follow from each other."""

from collections.abc import Iterator
from contextlib import contextmanager

from dsl.grammar.errors import Error

MOST_FAULTS = 20


class Consequence(Error):
    """A fault that an earlier one may have caused. It is reported only if it is the first."""


class Faults:
    def __init__(self) -> None:
        self.found: list[Error] = []

    @contextmanager
    def collected(self) -> Iterator[None]:
        try:
            yield
        except Error as fault:
            follows = self.found and isinstance(fault, Consequence)
            if not follows and all(fault.message != each.message for each in self.found):
                self.found.append(fault)
            if len(self.found) >= MOST_FAULTS:
                self.raise_any()

    def raise_any(self) -> None:
        """Raise the fault that comes first in the text, with each of the others as a note on it."""
        if self.found:
            first, *others = sorted(self.found, key=lambda each: each.span.start if each.span else 0)
            for each in others:
                first.add_note(str(each))
            raise first from None
