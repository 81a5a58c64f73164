"""What a graphical model shows: one node for each variable, its plates, and the edges between nodes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise, product

from dsl.backend import distributions
from dsl.backend.binding.factors import BoundModel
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


def diagram_of(program: ir.Program, bound: BoundModel | None) -> Diagram:
    """Without data, only the constants are known to be observed."""
    relations = [
        (relation, tuple(each for each in blocks if isinstance(each, ir.Loop)))
        for relation, blocks in ir.relations(program.model)
    ]
    definitions = [(each, loops) for each, loops in relations if not isinstance(each, ir.Constrain)]
    diagram = Diagram(orders=_mutual_bounds([each for each, _ in definitions]))
    mutual, mentions = set(diagram.orders), defaultdict(list)
    for each, loops in definitions:
        node = Node(each.target, loops, _is_logical(each), observed=_is_observed(each, bound))
        mentions[each.target.name].append(node)
    defined = set(mentions)
    for each, loops in definitions:
        child = each.target.name
        for parent in _variables(loops, *ir.inputs(each)):
            if parent.name not in defined:
                mentions[parent.name].append(Node(parent, _loops_over(parent, loops), observed=True))
            if not {(parent.name, child), (child, parent.name)} & mutual or parent.name in _core(each):
                diagram.arrows.append((parent.name, child))
    diagram.nodes = {name: _merged(own) for name, own in mentions.items()}
    diagram.arrows = list(dict.fromkeys(diagram.arrows))
    for relation, loops in relations:
        if isinstance(relation, ir.Constrain):
            pairs = _ordered_pairs(relation, loops)
            diagram.orders |= {pair: link for pair, link in pairs if diagram.nodes.keys() >= set(pair)}
    limits = [end for _, loops in definitions for loop in loops for end in ir.children(loop.values)]
    counts = {each.name for each in limits if isinstance(each, ir.Variable)}
    _mark_discrete(diagram.nodes, [each for each, _ in definitions], counts)
    return diagram


def _merged(mentions: list[Node]) -> Node:
    """The most telling mention stands for all, without those of its subscripts that the others lack."""
    node = min(mentions, key=lambda each: (each.deterministic, -len(each.loops)))
    counters, others = (
        {loop.counter for loop in node.loops},
        [each.variable.subscripts or () for each in mentions],
    )

    def shared(place: int, slot: ir.Expression | None) -> ir.Expression | None:
        is_counter = isinstance(slot, ir.Variable) and slot.name in counters
        return slot if is_counter or all(each[place : place + 1] == (slot,) for each in others) else None

    slots = tuple(shared(*each) for each in enumerate(node.variable.subscripts or ()))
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
    factors = [each for each in bound.factors if each.statement.target.name == name]
    return any(known[each.x].any() for each in factors) if factors else name in bound.data.values


def _variables(loops: Loops, *roots: ir.Expression) -> Iterator[ir.Variable]:
    """The variables whose values are read. Counters, and names that only give a size, are no nodes."""
    for each in roots:
        if isinstance(each, ir.Range) or (isinstance(each, ir.Call) and each.function in SIZES):
            continue
        if isinstance(each, ir.Variable) and all(each.name != loop.counter for loop in loops):
            yield each
        is_repeat = isinstance(each, ir.Call) and each.function == "rep"
        yield from _variables(loops, *ir.children(each)[: 1 if is_repeat else None])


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
    for each in (each for each in definitions if isinstance(each, ir.Stochastic)):
        for bounds in each.bounds:
            if isinstance(bounds.upper, ir.Variable):
                link = ir.Constrain((each.target, bounds.upper), ("<",), span=each.span)
                from_above[each.target.name, bounds.upper.name] = link
            if isinstance(bounds.lower, ir.Variable):
                from_below.add((bounds.lower.name, each.target.name))
    return {pair: link for pair, link in from_above.items() if pair in from_below}


def _ordered_pairs(statement: ir.Constrain, loops: Loops) -> Iterator[tuple[tuple[str, str], ir.Constrain]]:
    for sides, symbol in zip(pairwise(statement.operands), statement.operators, strict=True):
        low, high = sides if symbol.startswith("<") else sides[::-1]
        for pair in product(_values(low, loops), _values(high, loops)):
            yield pair, replace(statement, operands=sides, operators=(symbol,))


def _values(expression: ir.Expression, loops: Loops) -> list[str]:
    return [each.name for each in _variables(loops, expression) if each.name not in _subscripts(expression)]


def _subscripts(*roots: ir.Expression) -> set[str]:
    """The names that stand as subscripts."""
    arrays = (each for each in ir.walk(*roots) if isinstance(each, ir.Variable))
    return {slot.name for each in arrays for slot in ir.children(each) if isinstance(slot, ir.Variable)}


def _mark_discrete(nodes: dict[str, Node], definitions: list[Definition], counts: set[str]) -> None:
    """Counts, subscripts, and what whole-number arithmetic makes of them."""
    whole = counts | _subscripts(*(part for each in definitions for part in ir.parts(each)))
    formulas: dict[str, list[ir.Deterministic]] = {}
    for each in definitions:
        if isinstance(each, ir.Stochastic):
            whole |= _counts(each)
        elif nodes[each.target.name].deterministic:
            formulas.setdefault(each.target.name, []).append(each)
    # A variable that is only ever set to numbers, such as `precision <- 1`, is no count.
    candidates = {name for name, own in formulas.items() if ir.names(*(each.value for each in own))}
    while failing := {
        name
        for name in candidates
        if any(each.link or not _is_whole(each.value, whole | candidates) for each in formulas[name])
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
    sizes = {each.name for role, each in pairs if role in COUNT_PARAMETERS and isinstance(each, ir.Variable)}
    return {statement.target.name, *sizes}


def _is_whole(expression: ir.Expression, whole: set[str]) -> bool:
    match expression:
        case ir.Number(value):
            return value % 1 == 0
        case ir.Variable(name):
            return name in whole
        case ir.Chain(operands, operators):
            return "/" not in operators and all(_is_whole(each, whole) for each in operands)
        case ir.Call("ifelse", (_, *branches)):
            return all(_is_whole(each, whole) for each in branches)
        case ir.Call(function, arguments) if function in KEEPS_WHOLE:
            return all(_is_whole(each, whole) for each in arguments)
        case ir.Call(function):
            return function in ALWAYS_WHOLE
    return True
