"""What a graphical model shows: one node for each variable, its plates, and the edges between nodes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise, product

from dsl.backend import distributions
from dsl.backend.binding.factors import BoundModel
from dsl.backend.binding.loops import Blocks, relations_in_force
from dsl.backend.binding.observable import OBSERVABLES
from dsl.backend.graph.store import UNDEFINED
from dsl.grammar import ir

Loops = tuple[ir.Loop, ...]
Definition = ir.Stochastic | ir.Deterministic

ALWAYS_WHOLE = {
    "step",
    "equals",
    "round",
    "trunc",
    "rank",
    "order",
    "<",
    "<=",
    ">",
    ">=",
    "==",
    "!=",
    "&&",
    "||",
}
KEEPS_WHOLE = {"neg", "abs", "min", "max", "sum", "prod", "sort", "c", "rep", "cut"}
COUNT_PARAMETERS = {"n", "n1", "n2", "m1", "k"}  # of discrete distributions
SIZES = {"length", "dim"}


@dataclass
class Node:
    variable: ir.Variable  # as it is labelled
    loops: Loops  # the plates around it, outermost first
    deterministic: bool = False
    discrete: bool = False
    observed: bool = False


@dataclass
class Diagram:
    nodes: dict[str, Node] = field(default_factory=dict)
    arrows: list[tuple[str, str]] = field(default_factory=list)  # from parent to child
    orders: dict[tuple[str, str], ir.Constrain] = field(default_factory=dict)  # from lower to higher


def relations_shown(program: ir.Program, bound: BoundModel | None) -> list[tuple[ir.Relation, Blocks]]:
    """With data, a branch of an `if` that they rule out is left out."""
    if bound is None:
        return list(ir.relations(program.model))
    return relations_in_force(program.model, bound.data, bound.dialect)


def diagram_of(program: ir.Program, bound: BoundModel | None) -> Diagram:
    """Without data, only the constants are known to be observed."""
    relations = [
        (relation, tuple(block for block in blocks if isinstance(block, ir.Loop)))
        for relation, blocks in relations_shown(program, bound)
    ]
    definitions = [
        (relation, loops) for relation, loops in relations if not isinstance(relation, ir.Constrain)
    ]
    diagram = Diagram(orders=_mutual_bounds([definition for definition, _ in definitions]))
    mutual, mentions = set(diagram.orders), defaultdict(list)
    for definition, loops in definitions:
        node = Node(
            definition.target, loops, _is_logical(definition), observed=_is_observed(definition, bound)
        )
        mentions[definition.target.name].append(node)
    defined = set(mentions)
    for definition, loops in definitions:
        child = definition.target.name
        for parent in _variables(loops, *ir.inputs(definition)):
            if parent.name not in defined:
                mentions[parent.name].append(Node(parent, _loops_over(parent, loops), observed=True))
            if not {(parent.name, child), (child, parent.name)} & mutual or parent.name in _core(definition):
                diagram.arrows.append((parent.name, child))
    diagram.nodes = {name: _merged(own) for name, own in mentions.items()}
    diagram.arrows = list(dict.fromkeys(diagram.arrows))
    for relation, loops in relations:
        if isinstance(relation, ir.Constrain):
            pairs = _ordered_pairs(relation, loops)
            diagram.orders |= {pair: link for pair, link in pairs if diagram.nodes.keys() >= set(pair)}
    limits = [end for _, loops in definitions for loop in loops for end in ir.children(loop.values)]
    counts = {limit.name for limit in limits if isinstance(limit, ir.Variable)}
    _mark_discrete(diagram.nodes, [definition for definition, _ in definitions], counts)
    return diagram


def _merged(mentions: list[Node]) -> Node:
    """The most telling mention stands for all, without those of its subscripts that the others lack."""
    node = min(mentions, key=lambda mention: (mention.deterministic, -len(mention.loops)))
    counters, others = (
        {loop.counter for loop in node.loops},
        [mention.variable.subscripts or () for mention in mentions],
    )

    def shared(place: int, slot: ir.Expression | None) -> ir.Expression | None:
        is_counter = isinstance(slot, ir.Variable) and slot.name in counters
        return (
            slot
            if is_counter or all(subscripts[place : place + 1] == (slot,) for subscripts in others)
            else None
        )

    slots = tuple(shared(*pair) for pair in enumerate(node.variable.subscripts or ()))
    return replace(node, variable=replace(node.variable, subscripts=slots))


def _is_logical(statement: Definition) -> bool:
    return isinstance(statement, ir.Deterministic)


def _is_observed(statement: Definition, bound: BoundModel | None) -> bool:
    """A stochastic variable is if any of it is data, and a deterministic one if data alone decide it."""
    if bound is None:
        return False
    name, known = statement.target.name, bound.graph.known
    if _is_logical(statement):
        cells = bound.variables[name]
        return bool(known[cells].all() and (cells != UNDEFINED).any())
    factors = [factor for factor in bound.factors if factor.statement.target.name == name]
    return any(known[factor.x].any() for factor in factors) if factors else name in bound.data.values


def _variables(loops: Loops, *roots: ir.Expression) -> Iterator[ir.Variable]:
    """The variables whose values are read. Counters, and names that only give a size, are no nodes."""
    for expression in roots:
        if isinstance(expression, ir.Range) or (
            isinstance(expression, ir.Call) and expression.function in SIZES
        ):
            continue
        if isinstance(expression, ir.Variable) and all(expression.name != loop.counter for loop in loops):
            yield expression
        is_repeat = isinstance(expression, ir.Call) and expression.function == "rep"
        yield from _variables(loops, *ir.children(expression)[: 1 if is_repeat else None])


def _loops_over(constant: ir.Variable, loops: Loops) -> Loops:
    """The loops whose counters pick its elements, and the outer ones that set their limits."""
    needed, kept = ir.names(*ir.children(constant)), []
    for loop in reversed(loops):
        if loop.counter in needed:
            needed |= ir.names(loop.values)
            kept.append(loop)
    return tuple(reversed(kept))


def _core(statement: Definition) -> set[str]:
    """The names that it reads outside its bounds."""
    return ir.names(statement.value if isinstance(statement, ir.Deterministic) else statement.distribution)


def _mutual_bounds(definitions: list[Definition]) -> dict[tuple[str, str], ir.Constrain]:
    """WinBUGS's way to write an order: each of two nodes is a bound on the other."""
    from_above, from_below = {}, set()
    for definition in definitions:
        for bounds in definition.bounds if isinstance(definition, ir.Stochastic) else ():
            if isinstance(bounds.upper, ir.Variable):
                link = ir.Constrain((definition.target, bounds.upper), ("<",), span=definition.span)
                from_above[definition.target.name, bounds.upper.name] = link
            if isinstance(bounds.lower, ir.Variable):
                from_below.add((bounds.lower.name, definition.target.name))
    return {pair: link for pair, link in from_above.items() if pair in from_below}


def _ordered_pairs(statement: ir.Constrain, loops: Loops) -> Iterator[tuple[tuple[str, str], ir.Constrain]]:
    for sides, symbol in zip(pairwise(statement.operands), statement.operators, strict=True):
        low, high = sides if symbol.startswith("<") else sides[::-1]
        for pair in product(_values(low, loops), _values(high, loops)):
            yield pair, replace(statement, operands=sides, operators=(symbol,))


def _values(expression: ir.Expression, loops: Loops) -> list[str]:
    return [
        variable.name
        for variable in _variables(loops, expression)
        if variable.name not in _subscripts(expression)
    ]


def _subscripts(*roots: ir.Expression) -> set[str]:
    """The names that stand as subscripts."""
    arrays = (part for part in ir.walk(*roots) if isinstance(part, ir.Variable))
    return {slot.name for array in arrays for slot in ir.children(array) if isinstance(slot, ir.Variable)}


def _mark_discrete(nodes: dict[str, Node], definitions: list[Definition], counts: set[str]) -> None:
    """Counts, subscripts, and what whole-number arithmetic makes of them."""
    whole = counts | _subscripts(*(part for definition in definitions for part in ir.parts(definition)))
    formulas: dict[str, list[ir.Deterministic]] = {}
    for definition in definitions:
        if isinstance(definition, ir.Stochastic):
            whole |= _counts(definition)
        elif nodes[definition.target.name].deterministic:
            formulas.setdefault(definition.target.name, []).append(definition)
    # A variable that is only ever set to numbers, such as `precision <- 1`, is no count.
    candidates = {name for name, own in formulas.items() if ir.names(*(formula.value for formula in own))}
    while failing := {
        name
        for name in candidates
        if any(formula.link or not _is_whole(formula.value, whole | candidates) for formula in formulas[name])
    }:
        candidates -= failing
    for name, node in nodes.items():
        node.discrete = name in whole or name in candidates


def _counts(statement: ir.Stochastic) -> set[str]:
    """The node, if its distribution is discrete, and the arguments that are then numbers of trials."""
    call = statement.distribution
    special = OBSERVABLES.get(call.function)
    # The dialects differ only in the order of dhyper's counts.
    distribution = special.distribution if special else distributions.lookup(call, "jags")
    if not distribution.discrete:
        return set()
    pairs = zip(distribution.parameters, call.arguments, strict=False)
    sizes = {
        argument.name
        for role, argument in pairs
        if role in COUNT_PARAMETERS and isinstance(argument, ir.Variable)
    }
    return {statement.target.name, *sizes}


def _is_whole(expression: ir.Expression, whole: set[str]) -> bool:
    match expression:
        case ir.Number(value):
            return value % 1 == 0
        case ir.Variable(name):
            return name in whole
        case ir.Chain(operands, operators):
            return "/" not in operators and all(_is_whole(operand, whole) for operand in operands)
        case ir.Call("ifelse", (_, *branches)):
            return all(_is_whole(branch, whole) for branch in branches)
        case ir.Call(function, arguments) if function in KEEPS_WHOLE:
            return all(_is_whole(argument, whole) for argument in arguments)
        case ir.Call(function):
            return function in ALWAYS_WHOLE
    return True
