"""What is left out or predicted at a time: one observation, or all that share a plate's index or a label."""

from typing import Any

import numpy as np

from dsl.backend.analysis.observations import Observations
from dsl.backend.analysis.readings import name_of
from dsl.grammar import ir
from dsl.grammar.errors import Error, suggestion


class Units:
    """`by` is None, a loop's counter, the name of some data, or an array of labels."""

    def __init__(self, observations: Observations, by: Any) -> None:
        if by is None:
            self.of, self.names = np.arange(len(observations)), observations.names
        else:
            labels, self.of = np.unique(labels_of(observations, by), return_inverse=True)
            prefix = f"{by} = " if isinstance(by, str) else ""
            self.names = [
                f"{prefix}{label:g}" if isinstance(label, float) else f"{prefix}{label}"
                for label in labels.tolist()
            ]

    def __len__(self) -> int:
        return len(self.names)


def labels_of(observations: Observations, by: Any) -> np.ndarray:
    """Each observation's value of a counter, or its entry in an array that goes with its node."""
    model, labels = observations.model, []
    blocks = {id(statement): around for statement, around in ir.relations(model.program.model)}
    for factor, subscripts in zip(
        observations.factors, observations.by_factor(observations.subscripts), strict=True
    ):
        name, slots = name_of(factor), factor.statement.target.subscripts or ()
        counters = [block.counter for block in blocks[id(factor.statement)] if isinstance(block, ir.Loop)]
        if isinstance(by, str) and by in counters:
            axes = [axis for axis, slot in enumerate(slots) if slot and by in ir.names(slot)]
            if len(axes) != 1 or ir.names(slots[axes[0]]) & set(counters) != {by}:  # type: ignore[arg-type]
                raise Error(f"no one subscript of {name} tells {by}", factor.span, "Pass an array of labels.")
            labels.append(subscripts[:, axes[0]] + 1)
            continue
        if isinstance(by, str) and by not in model.data.values:
            hint = (
                suggestion(by, [*counters, *model.data.values])
                or f"Its counters are: {', '.join(counters) or 'none'}."
            )
            raise Error(
                f"{by} is neither a counter of the loops around {name} nor in the data", factor.span, hint
            )
        array, shape = (
            np.asarray(model.data.values[by] if isinstance(by, str) else by),
            model.variables[name].shape,
        )
        # An array of the node's shape, or of its first subscripts, or a vector that fits just one subscript.
        axes = [axis for axis, length in enumerate(shape) if array.shape == (length,)]
        axes = list(range(array.ndim)) if array.ndim > 1 and array.shape == shape[: array.ndim] else axes[:2]
        if len(axes) != array.ndim or not axes:
            raise Error(
                f"labels of size {array.shape} do not go with exactly one set of subscripts "
                f"of {name}, of size {shape}",
                factor.span,
                f"Give one label for each element of {name}.",
            )
        labels.append(array[tuple(subscripts[:, axes].T)])
    return observations.arranged(labels)
