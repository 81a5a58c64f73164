"""Which axes and which values in a model count the same things, as far as its text shows.

In this model, `left` and `right` both subscript `skill`, and `raw` runs in step with `skill`:

    for (p in 1:P) { skill[p] <- sigma * raw[p] }
    for (i in 1:N) { won[i] ~ dbern(ilogit(skill[left[i]] - skill[right[i]])) }

So the values of `left`, the values of `right`, the axis of `skill` and the axis of `raw` all count
players, and a label must have one number in all four. `Links` collects such facts, statement by statement.
"""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from dsl.grammar import ir

COMPARISONS = {"equals", "==", "!="}
SIZES = {"length", "dim", "max"}  # `max(g)` is how a model counts the groups
ELEMENTWISE = {"neg", "^", "pow", "exp", "log", "sqrt", "abs", "logit", "ilogit", "phi", "ifelse"}
SHAPED_LIKE_FIRST_ARGUMENT = {"ddirch", "ddirich", "dmulti", "dmnorm", "dmnorm.vcov", "dmt"}


class Axis(NamedTuple):
    name: str
    number: int  # from 0


class Values(NamedTuple):
    """What a variable holds, as opposed to its axes."""

    name: str


Place = Hashable  # an `Axis`, some `Values`, or a loop's counter within one statement


class Links:
    """`same` lists pairs of places where one subscripts, copies or is compared with the other.

    `in_step` lists pairs that a statement only walks together.
    """

    def __init__(self, program: ir.Program, data_ranks: Mapping[str, int]) -> None:
        self.same: list[tuple[Place, Place]] = []
        self.in_step: list[tuple[Place, Place]] = []
        self.used_as_subscripts: set[str] = set()  # the outcome of a `dcat` too
        self.compared: set[str] = set()
        self.used_as_numbers: set[str] = set()
        self._copied_to: dict[str, set[str]] = {}
        self._counters: dict[str, Place] = {}
        self._ranks = dict(data_ranks)
        for variable in ir.walk(*ir.expressions(program)):
            if isinstance(variable, ir.Variable) and variable.subscripts:
                self._ranks[variable.name] = len(variable.subscripts)

        relations = list(ir.relations(program.data + program.model))
        for number, (relation, blocks) in enumerate(relations):
            self._enter(blocks, number)
            self._relation(relation)
        for names in (self.used_as_subscripts, self.compared, self.used_as_numbers):
            _spread(names, self._copied_to)
        self.random = _random_names([relation for relation, _ in relations])

    def _enter(self, blocks: tuple[ir.Loop | ir.If, ...], statement_number: int) -> None:
        """Each statement has counters of its own: sharing a loop does not relate two priors."""
        self._counters = {}
        for block in blocks:
            if isinstance(block, ir.If):
                self._as_number(block.condition)
                continue
            counter = ("counter", block.counter, statement_number)
            self._as_subscript(block.values, counter)
            self._counters[block.counter] = counter

    def _relation(self, relation: ir.Relation) -> None:
        match relation:
            case ir.Deterministic(target, value, link):
                self._subscripts_of(target)
                self._align(target, value)
                if link:
                    self._as_number(value)
                    return
                for source in self._passed_through(value):
                    self.same.append((Values(target.name), self._place(source)))
                    self._copied_to.setdefault(source.name, set()).add(target.name)
                return
            case ir.Stochastic(target, ir.Call("dcat", (probabilities,))):
                self._subscripts_of(target)
                self.used_as_subscripts.add(target.name)
                self.same += [(Values(target.name), axes[0]) for axes in self._whole_axes(probabilities)]
            case ir.Stochastic(target, distribution):
                self._as_number(target)
                if distribution.function in SHAPED_LIKE_FIRST_ARGUMENT and distribution.arguments:
                    self._align(target, distribution.arguments[0])
        for expression in ir.inputs(relation):
            self._as_number(expression)

    def _passed_through(self, expression: ir.Expression) -> list[ir.Variable]:
        """The variables whose values an expression may hand on unchanged. The rest of it is arithmetic."""
        match expression:
            case ir.Variable():
                self._subscripts_of(expression)
                return [expression]
            case ir.Call("ifelse", (condition, *choices)):
                self._as_number(condition)
                return [source for choice in choices for source in self._passed_through(choice)]
            case ir.Call("c" | "cut", parts):
                return [source for part in parts for source in self._passed_through(part)]
        self._as_number(expression)
        return []

    def _as_number(self, expression: ir.Expression) -> None:
        match expression:
            case ir.Variable(name):
                self._subscripts_of(expression)
                if name not in self._counters:
                    self.used_as_numbers.add(name)
            case ir.Call(function, (ir.Variable() as array,)) if function in SIZES:
                self._subscripts_of(array)
            case ir.Call(function, (ir.Variable() as left, ir.Variable() as right)) if (
                function in COMPARISONS
            ):
                self._subscripts_of(left)
                self._subscripts_of(right)
                self.same.append((self._place(left), self._place(right)))
                self.compared |= {left.name, right.name}
            case _:
                if isinstance(expression, ir.Call) and expression.function == "inprod":
                    self._align(*expression.arguments)
                for part in ir.children(expression):
                    self._as_number(part)

    def _subscripts_of(self, array: ir.Variable) -> None:
        for number, subscript in enumerate(array.subscripts or ()):
            if subscript is not None:
                self._as_subscript(subscript, Axis(array.name, number))

    def _as_subscript(self, subscript: ir.Expression, axis: Place) -> None:
        if isinstance(subscript, ir.Chain):
            self._as_number(subscript)
            self._link_terms(subscript, axis)
            return
        for source in self._passed_through(subscript):
            if source.name in self._counters:
                self.in_step.append((self._place(source), axis))
            else:
                self.same.append((Values(source.name), axis))
                self.used_as_subscripts.add(source.name)

    def _link_terms(self, chain: ir.Chain, axis: Place) -> None:
        """In `m[g[i] + 1]` and `m[h[i] + 1]`, g and h count the same things, though the axis does not."""
        for position, term in enumerate(chain.operands):
            slot = (axis, chain.operators, position)
            if isinstance(term, ir.Chain):
                self._link_terms(term, slot)
            elif isinstance(term, ir.Variable) and term.name not in self._counters:
                self.same.append((Values(term.name), slot))

    def _place(self, variable: ir.Variable) -> Place:
        return self._counters.get(variable.name, Values(variable.name))

    def _align(self, *expressions: ir.Expression) -> None:
        """Arrays that are combined element by element run in step along the axes that they give whole."""
        arrays = [axes for expression in expressions for axes in self._whole_axes(expression)]
        for axes in arrays[1:]:
            if len(axes) == len(arrays[0]):
                self.in_step += zip(arrays[0], axes, strict=True)

    def _whole_axes(self, expression: ir.Expression) -> Iterator[list[Axis]]:
        """For each array in an elementwise expression, the axes that are taken from their first element."""
        if isinstance(expression, ir.Variable):
            slots = expression.subscripts or (None,) * self._ranks.get(expression.name, 0)
            axes = [Axis(expression.name, number) for number, slot in enumerate(slots) if _is_whole(slot)]
            if axes and expression.name not in self._counters:
                yield axes
        elif isinstance(expression, ir.Chain) or (
            isinstance(expression, ir.Call) and expression.function in ELEMENTWISE
        ):
            for part in ir.children(expression):
                yield from self._whole_axes(part)


def _is_whole(slot: ir.Expression | None) -> bool:
    return slot is None or (isinstance(slot, ir.Range) and slot.first == ir.Number(1, span=slot.span))


def _random_names(relations: list[ir.Relation]) -> set[str]:
    """The names that have a distribution, or are computed from one that has."""
    names = {relation.target.name for relation in relations if isinstance(relation, ir.Stochastic)}
    reads: dict[str, set[str]] = {}
    for relation in relations:
        if isinstance(relation, ir.Deterministic):
            reads.setdefault(relation.target.name, set()).update(ir.names(relation.value))
    _spread(names, reads)
    return names


def _spread(marked: set[str], neighbours: dict[str, set[str]]) -> None:
    """Mark each name that has a marked neighbour, until there is none left."""
    while more := {name for name, others in neighbours.items() if name not in marked and others & marked}:
        marked |= more
