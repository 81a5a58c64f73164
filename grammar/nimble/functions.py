"""Densities, cdfs and quantiles inside NIMBLE's expressions, which take R's arguments and not BUGS's.

So `pnorm(x, 0, 2)` has a standard deviation of 2 in NIMBLE, and a precision of 2 in JAGS. It is rewritten as
`cdf.norm(x, 0, 0.25)`, a spelling that means the same in every dialect.
"""

import re
from dataclasses import replace
from typing import NamedTuple, cast

from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.grammar.nimble.templates import Arguments, Filler, fitting_form, matched, number, template


class Family(NamedTuple):
    parameters: str  # in R's order, with any defaults
    forms: list[str]  # the distribution in BUGS's arguments, less its `d`


FAMILIES = {
    "norm": Family("mean=0 sd=1", ["norm(mean, 1 / (sd * abs(sd)))"]),
    "lnorm": Family("meanlog=0 sdlog=1", ["lnorm(meanlog, 1 / (sdlog * abs(sdlog)))"]),
    "logis": Family("location=0 scale=1", ["logis(location, 1 / scale)"]),
    "dexp": Family("location=0 scale=1 rate", ["dexp(location, 1 / scale)", "dexp(location, rate)"]),
    "t": Family("df", ["t(0, 1, df)"]),
    "t_nonstandard": Family("df=1 mu=0 sigma=1", ["t(mu, 1 / (sigma * abs(sigma)), df)"]),
    "unif": Family("min=0 max=1", ["unif(min, max)"]),
    "beta": Family("shape1 shape2", ["beta(shape1, shape2)"]),
    "exp": Family("rate=1", ["exp(rate)"]),
    "exp_nimble": Family("rate=1 scale", ["exp(rate)", "exp(1 / scale)"]),
    "gamma": Family("shape rate=1 scale", ["gamma(shape, rate)", "gamma(shape, 1 / scale)"]),
    "invgamma": Family("shape scale=1 rate", ["invgamma(shape, scale)", "invgamma(shape, 1 / rate)"]),
    "chisq": Family("df", ["chisq(df)"]),
    "weibull": Family("shape scale=1", ["weibull(shape, exp(-shape * log(scale)))"]),
    "pois": Family("lambda", ["pois(lambda)"]),
    "binom": Family("size prob", ["binom(prob, size)"]),
    "nbinom": Family("size prob", ["nbinom(prob, size)"]),
    "cat": Family("prob", ["cat(prob)"]),
    "multi": Family("size prob", ["multi(prob, size)"]),
    "dirch": Family("alpha", ["dirch(alpha)"]),
    "mnorm_chol": Family(
        "mean cholesky prec_param=1",
        ["mnorm(mean, ifelse(prec_param, t(cholesky) %*% cholesky, inverse(t(cholesky) %*% cholesky)))"],
    ),
}
# For each first letter: the first argument, and the switches that follow the family's parameters.
KINDS = {"d": ("x", ["log"]), "p": ("q", ["lower.tail", "log.p"]), "q": ("p", ["lower.tail", "log.p"])}
SWITCH_VALUES = {"TRUE": 1, "T": 1, "FALSE": 0, "F": 0}
# The standard cases are links, which the compiler fuses with a likelihood.
LINKS = {"cdf.norm": "phi", "quantile.norm": "probit", "cdf.logis": "ilogit", "quantile.logis": "logit"}
NAME = re.compile(f"([dpq])({'|'.join(FAMILIES)})")
REPEATS = ["rep(x, times)", "rep(x, rep(each, length(x)))", "rep(rep(x, rep(each, length(x))), times)"]


def plain_call(call: ir.Call, filler: Filler, is_nimble: bool) -> ir.Expression:
    """The same function, in a form that every dialect reads alike."""
    if call.function == "rep" and call.names:
        given = matched(call, ["x", "times", "each"])
        return filler.fill(fitting_form(call, given, REPEATS), given)
    if not (name := NAME.fullmatch(call.function)):
        return call
    # Elsewhere, `x <- dnorm(0, 1)` is a slip for `~`, and must not become a density.
    if _only_jags_takes(call) or not (is_nimble or call.names or is_standard_case(call)):
        return call
    kind, (first, switches) = name[1], KINDS[name[1]]
    given = matched(call, [first, *_defaults(FAMILIES[name[2]]), *switches])
    on_log_scale = _switch(given, switches[-1], default=False)
    lower_tail = _switch(given, "lower.tail", default=True)
    if (x := given.pop(first, None)) is None:
        raise Error(f"{call.function} needs its argument {first}", call.span)
    distribution = _distribution(call, given, filler)
    if kind == "d":
        return _function_of("logdensity" if on_log_scale else "pdf", x, distribution)
    if kind == "p":
        return _function_of("log" * on_log_scale + ("cdf" if lower_tail else "survival"), x, distribution)
    chance = filler.fill(("" if lower_tail else "1 - ") + ("exp(p)" if on_log_scale else "p"), {"p": x})
    return _function_of("quantile", chance, distribution)


def is_standard_case(call: ir.Call) -> bool:
    """Such as `plogis(x)` or `qnorm(p)`, which JAGS would not take."""
    return call.function in ("pnorm", "qnorm", "plogis", "qlogis") and len(call.arguments) == 1


def has_two_readings(call: ir.Call) -> bool:
    """Whether JAGS and NIMBLE both take this call, and give it different values."""
    if not (name := NAME.fullmatch(call.function)) or not _jags_takes(call) or _only_jags_takes(call):
        return False
    given = dict(zip(_defaults(FAMILIES[name[2]]), call.arguments[1:], strict=False))
    filler = Filler(call.span, lambda expression: isinstance(expression, ir.Number))
    return _distribution(call, given, filler).arguments != call.arguments[1:]


def _jags_takes(call: ir.Call) -> bool:
    stem = call.function[1:]
    in_bugs = cast(ir.Call, template(FAMILIES[stem].forms[0]))
    return not call.names and in_bugs.function == stem and len(call.arguments) == 1 + len(in_bugs.arguments)


def _only_jags_takes(call: ir.Call) -> bool:
    """As with `pt(x, mu, tau, k)`, whose last arguments would be NIMBLE's switches."""
    beyond = call.arguments[1 + len(_defaults(FAMILIES[call.function[1:]])) :]
    return _jags_takes(call) and any(_switch_value(argument) is None for argument in beyond)


def _defaults(family: Family) -> dict[str, str]:
    """Each parameter's default, which is empty if it has none."""
    return {name: value for name, _, value in (word.partition("=") for word in family.parameters.split())}


def _distribution(call: ir.Call, given: Arguments, filler: Filler) -> ir.Call:
    """Defaults stand in for what the first form that can use all the given arguments still lacks."""
    family = FAMILIES[call.function[1:]]
    needed = next(
        (names for form in family.forms if (names := ir.names(template(form))) >= given.keys()), set()
    )
    defaults = {
        name: ir.Number(float(value), span=call.span)
        for name, value in _defaults(family).items()
        if value and name in needed
    }
    given = defaults | given
    return cast(ir.Call, filler.fill(fitting_form(call, given, family.forms), given))


def _function_of(kind: str, x: ir.Expression, distribution: ir.Call) -> ir.Call:
    name = f"{kind}.{distribution.function}"
    if name in LINKS and list(map(number, distribution.arguments)) == [0, 1]:
        return replace(distribution, function=LINKS[name], arguments=(x,))
    return replace(distribution, function=name, arguments=(x, *distribution.arguments))


def _switch_value(argument: ir.Expression) -> float | None:
    if isinstance(argument, ir.Variable):
        return SWITCH_VALUES.get(argument.name)
    return value if (value := number(argument)) in (0, 1) else None


def _switch(given: Arguments, name: str, default: bool) -> bool:
    """Takes the switch out of the arguments."""
    if (argument := given.pop(name, None)) is None:
        return default
    if (value := _switch_value(argument)) is None:
        raise Error(f"{name} must be written as TRUE or FALSE", argument.span)
    return bool(value)
