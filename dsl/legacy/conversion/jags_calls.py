"""JAGS's spelling of the distributions and functions that it lacks, where it has one."""

import re
from dataclasses import replace

from dsl.backend.distributions import catalogue as distributions
from dsl.backend.functions import catalogue as functions
from dsl.backend.functions.nimble import SYNONYMS
from dsl.grammar import ir
from dsl.grammar.errors import Error, Span
from dsl.legacy.conversion.editing import Maker

FLAT_LIMIT = 1e12
PREFIXES = {"pdf": "d", "cdf": "p", "quantile": "q"}

# What JAGS 4.3 has, with its own modules and the Wiener one. Any other name is refused, unless the user has
# registered it, and so may have a module for it too.
_SCALAR = (
    r"beta|betabin|bin|n?chisqr|d?exp|f|(gen\.|scaled\.)?gamma|hyper|l?norm|logis|negbin|n?t|par|pois|weib"
)
_OTHER = (
    r"bern|cat|dirch|mnorm(\.vcov)?|mt|multi|normmix|ordered\.(logit|probit)|sample|scaled\.wishart"
    r"|unif|wish"
)
_ALIASES = r"betabinom|n?binom|n?chisq|dirich|ggamma|weibull"
DISTRIBUTIONS = re.compile(rf"d({_SCALAR}|{_OTHER}|{_ALIASES}|wieners?|interval|round|sum)|sum")
FUNCTIONS = re.compile(
    rf"[^\w%]+|%\*%|neg|[dpq]({_SCALAR})|logdensity\.({_SCALAR}|{_OTHER})|d(log)?wiener|dinterval|dround|dsum"
    r"|(a|arc)?(sin|cos|tan)h?|i?(cloglog|logit)|abs|c|dim|equals|exp|ifelse|inprod|interp\.lin|inverse|length"
    r"|log(det|fact|gam)?|max|mean|mexp|min|order|phi|pow|probit|prod|rank|rep|round|sd|sort|sqrt|step|sum|t"
    r"|trunc"
)


def cannot_say(what: str, span: Span) -> Error:
    return Error(f"JAGS cannot {what}", span, "dsl runs this model as it is: convert it without --to jags.")


def jags_distribution(call: ir.Call, dialect: ir.Dialect | None, reasons: list[str]) -> ir.Call:
    """The same distribution for JAGS. The reason for any change is added to `reasons`."""
    make = Maker(call.span)
    match call.function, call.arguments:
        case "dflat", _:
            reasons.append("JAGS has no improper prior, so a very wide uniform stands in")
            return make.call("dunif", -FLAT_LIMIT, FLAT_LIMIT)
        case "dhyper", (marked, drawn, total, odds) if dialect == "winbugs":
            translated = make.call("dhyper", marked, make.chain(total, "-", marked), drawn, odds)
        case "gen.gamma", arguments:
            translated = make.call("dgen.gamma", *arguments)
        case "dgeom0", (probability,):
            translated = make.call("dnegbin", probability, 1)
        case "df", (_, _, _, _):
            raise cannot_say("express the distribution df with a location and a scale", call.span)
        case name, _ if DISTRIBUTIONS.fullmatch(name) or name in distributions.REGISTERED:
            return call
        case name, _:
            raise cannot_say(f"express the distribution {name}", call.span)
    reasons.append(f"JAGS's form of {call.function}")
    return translated


def jags_expression(
    expression: ir.Expression, dialect: ir.Dialect | None, reasons: list[str]
) -> ir.Expression:
    expression = ir.map_children(expression, lambda child: jags_expression(child, dialect, reasons))
    if isinstance(expression, ir.Indexed):
        raise cannot_say("put subscripts on an expression", expression.span)
    if not isinstance(expression, ir.Call):
        return expression
    make = Maker(expression.span)
    translated: ir.Expression
    match expression.function, expression.arguments:
        case "ranked", (vector, place):
            translated = make.call("inprod", vector, make.call("==", make.call("rank", vector), place))
        case "rank", (vector, place):
            translated = make.call("sum", make.call("<=", vector, _element(vector, place, make)))
        case "softplus", (x,):
            tail = make.call(
                "log", make.chain(1, "+", make.call("exp", make.call("neg", make.call("abs", x))))
            )
            translated = make.chain(make.call("max", x, 0), "+", tail)
        case "gammap", (shape, x):
            translated = make.call("pgamma", x, shape, 1)
        case "interp.lin", (x, xs, ys) if dialect == "winbugs":  # which extends the first segment downwards
            x1, x2, y1, y2 = (_element(grid, make.lift(place), make) for grid in (xs, ys) for place in (1, 2))
            slope = make.chain(make.chain(y2, "-", y1), "/", make.chain(x2, "-", x1))
            below = make.call("min", make.chain(x, "-", x1), 0)
            translated = make.chain(expression, "+", make.chain(below, "*", slope))
        case name, arguments if spelling := _jags_spelling(name):
            translated = make.call(spelling, *arguments)
        case "cut", _:
            raise cannot_say("cut the feedback to a node", expression.span)
        case name, _ if FUNCTIONS.fullmatch(name) or name in functions.REGISTERED:
            return expression
        case name, _:
            raise cannot_say(f"express the function {name}", expression.span)
    reasons.append(f"JAGS's form of {expression.function}")
    return translated


def _jags_spelling(name: str) -> str | None:
    """Of a function that JAGS has under another name, such as `expit` or `cdf.norm`."""
    kind, _, stem = name.partition(".")
    spelling = PREFIXES[kind] + stem if kind in PREFIXES else SYNONYMS.get(name, "")
    return spelling if FUNCTIONS.fullmatch(spelling) and name not in functions.REGISTERED else None


def _element(vector: ir.Expression, place: ir.Expression, make: Maker) -> ir.Variable:
    """One element of a slice such as `v[]` or `v[k, 2:n]`."""
    slots = list(vector.subscripts or (None,)) if isinstance(vector, ir.Variable) else []
    open_slots = [i for i, slot in enumerate(slots) if slot is None or isinstance(slot, ir.Range)]
    if not isinstance(vector, ir.Variable) or len(open_slots) != 1:
        raise cannot_say("pick one element of this array", vector.span)
    if isinstance(slot := slots[open_slots[0]], ir.Range) and slot.first != make.lift(1):
        place = make.chain(slot.first, "+", make.chain(place, "-", 1))
    slots[open_slots[0]] = place
    return replace(vector, subscripts=tuple(slots))
