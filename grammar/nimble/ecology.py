"""nimbleEcology's distributions, written out as the latent-state models that they sum over.

The compiler sums discrete states out by itself, so nothing is lost, and missing values, simulation and draws
of the states come with it. For example

    y[i, 1:J] ~ dOcc_v(psi, p[i, 1:J], len = J)

becomes

    y.occupied[i] ~ dbern(psi)
    for (t in 1:J) { y[i, t] ~ dbern(y.occupied[i] * p[i, t]) }

In a template, `x` is the left side and `len` its length. A subscript counts along the argument's own ranges.
An argument with fewer axes than subscripts ignores the last ones, so one template serves all of a family's
scalar, vector and matrix variants. Every other name is new: a loop's counter, or a state, which also gets the
counters of the loops around the statement.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple, cast

from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.grammar.nimble.templates import Arguments, Filler, matched, number, template
from dsl.grammar.parser import parse


class Expansion(NamedTuple):
    ranks: dict[str, int]  # the number of axes of x, and then of each argument in NIMBLE's order
    text: str


OCCUPANCY = """
    occupied ~ dbern(probOcc)
    for (t in 1:len) { x[t] ~ dbern(occupied * probDetect[t]) }"""
DYNAMIC_OCCUPANCY = """
    occupied[1] ~ dbern(init)
    for (t in 2:len) {
      occupied[t] ~ dbern(occupied[t - 1] * probPersist[t - 1] + (1 - occupied[t - 1]) * probColonize[t - 1])
    }
    for (t in 1:len) { for (j in start[t]:end[t]) { x[t, j] ~ dbern(occupied[t] * p[t, j]) } }"""
RECAPTURE = """
    alive[1] <- 1
    x[1] ~ dbern(1)
    for (t in 2:len) {
      alive[t] ~ dbern(alive[t - 1] * probSurvive[t - 1])
      x[t] ~ dbern(alive[t] * probCapture[t])
    }"""
# `dcat` would rescale a row that does not sum to 1. NIMBLE stops at one, unless it is told not to check.
HIDDEN_MARKOV = """
    state[1] ~ dcat(init[])
    for (t in 2:len) {
      state[t] ~ dcat(ifelse(checkRowSums, probTrans[state[t - 1], , t - 1],
                             summing.to.one(probTrans[state[t - 1], , t - 1])))
    }
    for (t in 1:len) {
      x[t] ~ dcat(ifelse(checkRowSums, probObs[state[t], , t], summing.to.one(probObs[state[t], , t])))
    }"""
# NIMBLE's sum runs from Nmin to Nmax and is not normalised. At -1 it picks limits that leave nothing out.
N_MIXTURE = """
    N ~ {} C(Nmin, ifelse(Nmax < 0, 1 / 0, Nmax))
    for (t in 1:len) {{ x[t] ~ {} }}"""
ABUNDANCES = {"": "dpois(lambda)", "theta": "dnegbin(1 / (1 + theta * lambda), 1 / theta)"}
DETECTIONS = {"": "dbin(prob[t], N)", "s": "dbetabin(prob[t] * s, (1 - prob[t]) * s, N)"}
N_MIXTURES = {"": ("", ""), "_BNB": ("theta", ""), "_BBP": ("", "s"), "_BBNB": ("theta", "s")}
BETA_BINOMIAL = "for (t in 1:len) { x[t] ~ dbetabin(shape1[t], shape2[t], N) }"

RANKS = {"s": 0, "v": 1, "m": 2}  # scalar, vector and matrix, as the variants' names have them
DEFAULTS = {"len": 0, "checkRowSums": 1, "Nmin": -1, "Nmax": -1}


def _table() -> dict[str, Expansion]:
    table = {}
    for kind in "sv":
        rank = RANKS[kind]
        table[f"dOcc_{kind}"] = Expansion({"x": 1, "probOcc": 0, "probDetect": rank, "len": 0}, OCCUPANCY)
        ranks = {"x": 1, "N": 0, "shape1": rank, "shape2": rank, "len": 0}
        table[f"dBetaBinom_{kind}"] = Expansion(ranks, BETA_BINOMIAL)
    for survival, capture in product("sv", "sv"):
        ranks = {"x": 1, "probSurvive": RANKS[survival], "probCapture": RANKS[capture], "len": 0}
        table[f"dCJS_{survival}{capture}"] = Expansion(ranks, RECAPTURE)
    for kinds in product("sv", "sv", "svm"):
        varying = dict(zip(("probPersist", "probColonize", "p"), map(RANKS.__getitem__, kinds), strict=True))
        ranks = {"x": 2, "init": 0, **varying, "start": 1, "end": 1}
        table[f"dDynOcc_{''.join(kinds)}"] = Expansion(ranks, DYNAMIC_OCCUPANCY)
    for name, (observing, moving) in {
        "dHMM": (2, 2),
        "dHMMo": (3, 2),
        "dDHMM": (2, 3),
        "dDHMMo": (3, 3),
    }.items():
        ranks = {"x": 1, "init": 1, "probObs": observing, "probTrans": moving, "len": 0, "checkRowSums": 0}
        table[name] = Expansion(ranks, HIDDEN_MARKOV)
    for (variant, (theta, s)), kind in product(N_MIXTURES.items(), ("s", "v", "oneObs")):
        ranks = dict.fromkeys(filter(None, ("x", "lambda", theta, "prob", s, "Nmin", "Nmax", "len")), 0)
        ranks |= {"x": int(kind != "oneObs"), "prob": int(kind == "v")}
        expansion = Expansion(ranks, N_MIXTURE.format(ABUNDANCES[theta], DETECTIONS[s]))
        table[f"dNmixture{variant}_{kind}"] = table[f"dNmixtureAD{variant}_{kind}"] = expansion
    return table


TABLE = _table()


@cache
def _template(text: str) -> tuple[ir.Statement, ...]:
    return parse(f"model {{ {text} }}").model


def written_out(
    statement: ir.Stochastic, counters: tuple[str, ...], unused: Callable[[str], str]
) -> tuple[ir.Statement, ...]:
    """`counters` are those of the loops around it, and `unused` makes a name that the model does not have."""
    call, span = statement.distribution, statement.span
    ranks, text = TABLE[call.function]
    if statement.bounds:
        raise Error(f"{call.function} takes no bounds", statement.bounds[0].span)
    filler, body = Filler(span), _template(text)
    given = _arguments(statement, ranks, filler)
    loops = [inner.counter for inner in ir.statements(body) if isinstance(inner, ir.Loop)]
    own_counters = {counter: unused(counter) for counter in dict.fromkeys(loops)}
    state = cache(lambda name: unused(f"{statement.target.name}.{name}"))
    outer = tuple(ir.Variable(counter, span=span) for counter in counters)

    def value_of(variable: ir.Variable) -> ir.Expression:
        name, subscripts = variable.name, variable.subscripts or ()
        if name in own_counters:
            return replace(variable, name=own_counters[name])
        if name in given:
            return _element(given[name], subscripts[: ranks.get(name, 0)], filler)
        return ir.Variable(state(name), (*outer, *subscripts) or None, span=span)

    def expanded(part: ir.Statement) -> ir.Statement:
        part = replace(ir.map_expressions(part, lambda form: filler.expand(form, value_of)), span=span)
        if isinstance(part, ir.Loop):
            return replace(part, counter=own_counters[part.counter], body=tuple(map(expanded, part.body)))
        if isinstance(part, ir.Stochastic):
            bounds = tuple(replace(limits, span=span) for limits in map(_binding_part, part.bounds) if limits)
            return replace(part, distribution=replace(part.distribution, span=span), bounds=bounds)
        return part

    return tuple(map(expanded, body))


def _arguments(statement: ir.Stochastic, ranks: dict[str, int], filler: Filler) -> Arguments:
    """With x and len, and with a subscript written for each axis of each array."""
    call = statement.distribution
    given: Arguments = {name: ir.Number(DEFAULTS[name], span=call.span) for name in DEFAULTS if name in ranks}
    given |= matched(call, list(ranks)[1:]) | {"x": statement.target}
    for name, rank in ranks.items():
        if name not in given:
            raise Error(f"{call.function} needs its argument {name}", call.span)
        if not rank:
            continue
        if isinstance(array := given[name], ir.Variable) and array.subscripts is None:
            array = given[name] = replace(array, subscripts=(None,) * rank)
        if len(_open_axes(array)) != rank:
            subject = "its left side" if name == "x" else name
            message = f"NIMBLE's {call.function} needs {subject} to be a variable with {rank} range(s)"
            raise Error(message, array.span, f"Write it as {name}[{', '.join(['1:n'] * rank)}].")
    return given | {"len": _length(cast(ir.Variable, given["x"]), filler)}


def _open_axes(array: ir.Expression) -> dict[int, ir.Range | None]:
    """The subscripts that are ranges or empty, by their place."""
    slots = array.subscripts or () if isinstance(array, ir.Variable) else ()
    return {place: slot for place, slot in enumerate(slots) if slot is None or isinstance(slot, ir.Range)}


def _length(x: ir.Variable, filler: Filler) -> ir.Expression:
    """Of the first open axis. NIMBLE's own `len` has to equal it."""
    for place, slot in _open_axes(x).items():
        if slot is None:
            return filler.fill(f"dim(x)[{place + 1}]", {"x": replace(x, subscripts=None)})
        return filler.fill("last - (first - 1)", {"first": slot.first, "last": slot.last})
    return ir.Number(1, span=x.span)


def _element(
    array: ir.Expression, positions: tuple[ir.Expression | None, ...], filler: Filler
) -> ir.Expression:
    """The array at these positions along its open axes, counted from the start of each range."""
    if not positions or not isinstance(array, ir.Variable):
        return array
    slots = list(array.subscripts or ())
    for (place, slot), position in zip(_open_axes(array).items(), positions, strict=True):
        if position and slot:
            slots[place] = filler.fill("at + (first - 1)", {"at": position, "first": slot.first})
        elif position:
            slots[place] = position
    return replace(array, subscripts=tuple(slots))


def _binding_part(bounds: ir.Bounds) -> ir.Bounds | None:
    """An N-mixture's limits, less those that plainly exclude no count."""
    least = number(bounds.lower)
    lower = None if least is not None and least <= 0 else bounds.lower
    upper = None if bounds.upper == template("1 / 0") else bounds.upper
    return replace(bounds, lower=lower, upper=upper) if lower or upper else None
