"""The values of WinBUGS lists and of R's `dump` and `dput`, which look alike but fill arrays differently."""

import math
from typing import Any

import numpy as np

from dsl.grammar import limits
from dsl.grammar.data.categories import Factor, Unusable
from dsl.grammar.data.objects import MAX_RANK, Named
from dsl.grammar.data.r_syntax import Call, Node, Parser
from dsl.grammar.errors import Error, Span
from dsl.grammar.ir import Dialect

_PARAMETERS = {
    "structure": (".Data",),
    "matrix": ("data", "nrow", "ncol", "byrow", "dimnames"),
    "array": ("data", "dim", "dimnames"),
    "rep": ("x", "times", "each"),
    ":": ("from", "to"),
    **dict.fromkeys(["as.integer", "as.numeric", "as.double"], ("x",)),
    **dict.fromkeys(["integer", "numeric", "double", "logical", "character"], ("length",)),
}


class Evaluator:
    """Gives R's calls their values: an array, a list, or a `Factor`, `Named` or `Unusable`."""

    def __init__(self, dialect: Dialect | None) -> None:
        self.dialect = dialect
        self.in_r = False  # whether the statement holds something that WinBUGS could not read
        self.in_list = False
        self.generated = 0.0
        # R's dput writes a list of vectors just as WinBUGS does, so only an array tells the two apart.
        self.shows_winbugs = False

    def statement(self, parser: Parser) -> tuple[str | None, Any]:
        """Read one `list(...)` or `name <- value`."""
        name = parser.tag()
        node = parser.expression()
        self.in_r, self.in_list = parser.saw_r or name is not None, False
        return name, self.evaluate(node, name or "the list")

    def evaluate(self, node: Node, name: str) -> Any:
        if not isinstance(node, Call):
            return Unusable("is NULL") if node is None else node
        if node.function in ("list", "data.frame"):
            return self._list(node, name)
        if node.function == "c":
            return _concatenate([self.evaluate(item, name) for _, item in node.arguments if item is not None])
        if node.function not in _PARAMETERS:
            hint = "A data file is read, not run. Work the value out in R, and save it with dump()."
            raise Error(f"a data file cannot call {node.function}()", node.span, hint)
        given = {key: self.evaluate(item, name) for key, item in _match_arguments(node).items()}
        if node.function == "structure":
            return self._structure(node, name, given)
        return self._construct(node, name, given)

    def _list(self, call: Call, name: str) -> Named | list[Any]:
        self.in_list = True
        values = [self.evaluate(item, tag or name) for tag, item in call.arguments]
        tags = [tag for tag, _ in call.arguments if tag is not None]
        if values and not tags:
            return values
        if len(tags) < len(values):
            hint = "Write a name before each value, and put several numbers in c(...)."
            raise Error(f"a value in this {call.function}() has no name", call.span, hint)
        return Named(list(zip(tags, values, strict=True)), is_table=call.function == "data.frame")

    def _construct(self, call: Call, name: str, given: dict[str, Any]) -> Any:
        first = given.get(_PARAMETERS[call.function][0])
        if not isinstance(first, np.ndarray):
            return Unusable(f"is made by {call.function}() from something other than numbers")
        match call.function:
            case ":":
                distance = float(given["to"]) - float(first)
                self._reserve(abs(distance) + 1, name, call.span)
                return first + math.copysign(1, distance) * np.arange(int(abs(distance) + 1e-10) + 1)
            case "rep":
                times, each = (_count(given.get(key, np.array(1)), call) for key in ("times", "each"))
                self._reserve(max(first.size, 1) * max(times, 1) * max(each, 1), name, call.span)
                return np.tile(np.repeat(first.ravel("F"), each), times)
            case "matrix" | "array":
                shape = (
                    _counts(given.get("dim"), call)
                    if call.function == "array"
                    else _matrix_shape(given, call)
                )
                if first.size == 1:
                    self._reserve(math.prod(shape), name, call.span)
                    first = np.repeat(first, math.prod(shape))
                by_rows = _count(given.get("byrow", np.array(0)), call)
                return _fill(first, shape, name, call.span, by_rows=bool(by_rows))
            case "as.integer" | "as.numeric" | "as.double":
                flat = first.ravel("F") if first.ndim else first
                return np.asarray(np.trunc(flat)) if call.function == "as.integer" else flat
            case _:
                self._reserve(_count(first, call), name, call.span)
                return np.zeros(_count(first, call))

    def _reserve(self, count: float, name: str, span: Span) -> None:
        self.generated += count if count < 1e300 else math.inf
        limits.ELEMENTS.check(self.generated, name, span)

    def _structure(self, call: Call, name: str, given: dict[str, Any]) -> Any:
        value = given.get(".Data")
        classes = _strings(given.get("class"))
        tagged = any(tag == ".Data" for tag, _ in call.arguments)
        if isinstance(value, list) and (names := _strings(given.get(".Names", given.get("names")))):
            value = Named(list(zip(names, value, strict=False)))
        if isinstance(value, Named):
            return Named(value.entries, is_table="data.frame" in classes)
        if isinstance(value, list) and given.keys() & {"dim", ".Dim"}:
            return Unusable("is an array of something other than numbers")
        if not isinstance(value, np.ndarray):
            return value
        if (sizes := given.get(".Dim", given.get("dim"))) is not None:
            value = self._arrange(value, _counts(sizes, call), name, call.span, tagged)
        elif unknown := [key for key in given if key.lower().strip(".") in ("dim", "dims")]:
            raise Error(f"{unknown[0]} is not how the size of an array is given", call.span, "Write .Dim.")
        if "factor" in classes:
            return Factor(np.atleast_1d(value), tuple(_strings(given.get("levels", given.get(".Label")))))
        return value

    def _arrange(self, flat: np.ndarray, shape: list[int], name: str, span: Span, tagged: bool) -> np.ndarray:
        """WinBUGS fills by rows and needs the `.Data` tag. R fills by columns, with or without it."""
        by_rows, by_columns = (_fill(flat, shape, name, span, by_rows=order) for order in (True, False))
        if not tagged or not self.in_list:
            return by_columns
        self.shows_winbugs = not self.in_r
        if not self.in_r or self.dialect == "winbugs":
            return by_rows
        if self.dialect in ("jags", "nimble") or np.array_equal(by_rows, by_columns, equal_nan=True):
            return by_columns
        raise Error(
            f"{name} may be filled by rows (WinBUGS) or by columns (R and JAGS): "
            "it has WinBUGS's .Data tag, in a list that only R could read",
            span,
            'Give dialect="winbugs" to fill it by rows, or dialect="jags" to fill it by columns.',
        )


def _match_arguments(call: Call) -> dict[str, Node]:
    """Match by name and then by position, as R does."""
    parameters = _PARAMETERS[call.function]
    named = {tag for tag, _ in call.arguments}
    free = (parameter for parameter in parameters if parameter not in named)
    matched: dict[str, Node] = {}
    for tag, node in call.arguments:
        key = tag or next(free, None)
        if key is None or key in matched or (key not in parameters and call.function != "structure"):
            raise Error(f"{call.function}() has an argument too many: {key or 'one with no name'}", call.span)
        matched[key] = node
    return matched


def _concatenate(parts: list[Any]) -> Any:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate([np.empty(0), *(part.ravel("F") for part in parts)])
    if all(
        isinstance(part, str) or (isinstance(part, np.ndarray) and np.isnan(part).all()) for part in parts
    ):
        return [word for part in parts for word in ([part] if isinstance(part, str) else [None] * part.size)]
    return Unusable("joins things other than numbers with c()")


def _strings(value: Any) -> list[str]:
    return (
        [value]
        if isinstance(value, str)
        else [item for item in value if isinstance(item, str)]
        if isinstance(value, list)
        else []
    )


def _counts(value: Any, call: Call) -> list[int]:
    sizes = value.ravel().tolist() if isinstance(value, np.ndarray) else []
    if not 0 < len(sizes) <= MAX_RANK or not all(size >= 0 and float(size).is_integer() for size in sizes):
        raise Error(f"the sizes in this {call.function}() must be whole numbers", call.span)
    limits.ELEMENTS.check(math.prod(max(size, 1) for size in sizes), f"this {call.function}()", call.span)
    return list(map(int, sizes))


def _count(value: Any, call: Call) -> int:
    count, *others = _counts(value, call)
    if others:
        raise Error(f"this {call.function}() has several numbers where one is needed", call.span)
    return count


def _matrix_shape(given: dict[str, Any], call: Call) -> list[int]:
    size = given["data"].size
    rows, columns = (_count(given[key], call) if key in given else None for key in ("nrow", "ncol"))
    if rows is None:
        rows = math.ceil(size / (columns or 1))
    return [rows, math.ceil(size / (rows or 1)) if columns is None else columns]


def _fill(values: np.ndarray, shape: list[int], name: str, span: Span, by_rows: bool) -> np.ndarray:
    if values.size != math.prod(shape):
        size = " x ".join(map(str, shape))
        raise Error(f"{name} has {values.size} values, but its size {size} needs {math.prod(shape)}", span)
    return values.ravel("F").reshape(shape, order="C" if by_rows else "F")
