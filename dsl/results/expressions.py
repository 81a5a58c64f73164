"""What an expression that a user types needs beyond the model's own evaluator: labels as subscripts."""

from collections.abc import Container
from dataclasses import replace

from dsl.backend.functions.catalogue import BUILTIN, REGISTERED
from dsl.backend.graph.store import Shape
from dsl.grammar import ir
from dsl.grammar.errors import Error, suggestion
from dsl.results.plates import Plate, Plates

LABELS_IN_A_HINT = 8


def with_labels_numbered(expression: ir.Expression, plates: Plates) -> ir.Expression:
    """`mu["hard"]` as `mu[2]`. The quotes may be left out where no node has the label's name."""
    if not isinstance(expression, ir.Variable) or not expression.subscripts:
        return ir.map_children(expression, lambda part: with_labels_numbered(part, plates))
    if len(axes := plates.get(expression.name, ())) != len(expression.subscripts):
        axes = (Plate("", 0),) * len(expression.subscripts)
    subscripts = tuple(
        subscript and _numbered(subscript, expression, plate, plates)
        for subscript, plate in zip(expression.subscripts, axes, strict=True)
    )
    return replace(expression, subscripts=subscripts)


def _numbered(subscript: ir.Expression, array: ir.Variable, plate: Plate, plates: Plates) -> ir.Expression:
    match subscript:
        case ir.Label(label):
            pass
        case ir.Variable(label, None) if label in plate.labels:
            if label in plates:
                hint = f'For the label, write "{label}" in quotes. For the node, write {label} + 0.'
                raise Error(f"{label} is both a label and a node", subscript.span, hint)
        case _:
            return with_labels_numbered(subscript, plates)
    if label not in plate.labels:
        raise _no_such_label(label, subscript, array, plate, plates)
    return ir.Number(plate.labels.index(label) + 1.0, span=subscript.span)


def _no_such_label(
    label: str, subscript: ir.Expression, array: ir.Variable, plate: Plate, known: Container[str]
) -> Error:
    if array.name not in known:
        return Error(f"the model has no node called {array.name}", array.span)
    if not plate.labels:
        hint = "Give a number. An axis has labels when a column of text subscripts it in the model."
        return Error(f"this subscript of {array.name} has no labels", subscript.span, hint)
    shown = ", ".join(f'"{known_label}"' for known_label in plate.labels[:LABELS_IN_A_HINT])
    listing = f"Its labels are {shown}{' and others' * (len(plate.labels) > LABELS_IN_A_HINT)}."
    hint = f"{suggestion(label, list(plate.labels))} {listing}".lstrip()
    return Error(f'this subscript of {array.name} has no label "{label}"', subscript.span, hint)


def plates_of_value(expression: ir.Expression, shape: Shape, plates: Plates) -> tuple[Plate, ...] | None:
    """The plates of an expression that works element by element on whole axes, like `v[, 2] - v[, 1]`."""
    match expression:
        case ir.Variable(name, subscripts):
            axes = plates.get(name, ())
            if subscripts is not None and len(subscripts) == len(axes):
                pairs = zip(axes, subscripts, strict=True)
                axes = tuple(plate for plate, subscript in pairs if _takes_all(subscript))
            return axes if tuple(plate.length for plate in axes) == shape else None
        case ir.Call(function) if not _is_elementwise(function):
            return None
    found = {own for part in ir.children(expression) if (own := plates_of_value(part, shape, plates))}
    return found.pop() if len(found) == 1 else None


def _takes_all(subscript: ir.Expression | None) -> bool:
    """A range from 1 is taken to; the caller's check of the lengths tells if it stops short."""
    match subscript:
        case None | ir.Range(ir.Number(1), _):
            return True
    return False


def _is_elementwise(function: str) -> bool:
    found = REGISTERED.get(function) or BUILTIN.get(function)
    return found is not None and found.elementwise
