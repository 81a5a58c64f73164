"""Carry on past a fault, so that one pass finds all that do not follow from each other."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from dsl.grammar.data.categories import Labels, describe_numbering
from dsl.grammar.errors import Error

MOST_FAULTS = 20


class Consequence(Error):
    """A fault that an earlier one may have caused. It is reported only if it is the first."""


class Faults:
    def __init__(self, labels: Mapping[str, Labels] | None = None) -> None:
        self.labels = labels or {}
        self.found: list[Error] = []

    @contextmanager
    def collected(self) -> Iterator[None]:
        try:
            yield
        except Error as fault:
            follows = self.found and isinstance(fault, Consequence)
            if not follows and all(fault.message != each.message for each in self.found):
                self.found.append(self._with_numbering(fault))
            if len(self.found) >= MOST_FAULTS:
                self.raise_any()

    def _with_numbering(self, fault: Error) -> Error:
        """Someone who wrote `yes` has to be told that it is the 2 in the message."""
        words = dict.fromkeys(re.findall(r"[\w.]+", fault.span.text if fault.span else ""))
        numberings = [
            f"{name} holds labels, which are numbered {describe_numbering(self.labels[name])}."
            for name in words
            if name in self.labels
        ]
        if not numberings:
            return fault
        return type(fault)(fault.message, fault.span, " ".join([*numberings, fault.hint]).strip())

    def raise_any(self) -> None:
        """Raise the fault that comes first in the text, with each of the others as a note on it."""
        if self.found:
            first, *others = sorted(self.found, key=lambda each: each.span.start if each.span else 0)
            for each in others:
                first.add_note(str(each))
            raise first from None
