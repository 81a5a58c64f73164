"""NIMBLE's distributions on the right of `~`, in each of their parameterisations.

A row lists the arguments in NIMBLE's order, and then BUGS's form for each set of them that may be given.
A precision is `1 / (sd * abs(sd))` and not `1 / sd^2`, so that a negative sd stays invalid, as in NIMBLE.
"""

from dataclasses import replace
from itertools import product
from typing import cast

from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.grammar.nimble.templates import Filler, fitting_form, matched


def _by_spread(form: str, precision: str, deviation: str, variance: str) -> list[str]:
    return [
        form.format(way) for way in (precision, f"1 / ({deviation} * abs({deviation}))", f"1 / {variance}")
    ]


_SQUARED = "t(cholesky) %*% cholesky"
_CAR_DEFAULTS = product(("weights", "adj / adj"), ("c", "CAR_calcNumIslands(adj, num)"), ("zero_mean", "0"))
_PROPER_CAR = "car.proper(mu, {}, adj, num, {}, tau, gamma)"

FORMS = {
    "dbern": ("prob", ["dbern(prob)"]),
    "dbin": ("prob size", ["dbin(prob, size)"]),
    "dcat": ("prob", ["dcat(prob)"]),
    "dmulti": ("prob size", ["dmulti(prob, size)"]),
    "dnegbin": ("prob size", ["dnegbin(prob, size)"]),
    "dpois": ("lambda", ["dpois(lambda)"]),
    "dbeta": (
        "shape1 shape2 mean sd",
        [
            "dbeta(shape1, shape2)",
            "dbeta(mean * (mean * (1 - mean) / sd^2 - 1), (1 - mean) * (mean * (1 - mean) / sd^2 - 1))",
        ],
    ),
    "dchisq": ("df", ["dchisqr(df)"]),
    "ddexp": (
        "location rate scale var",
        ["ddexp(location, rate)", "ddexp(location, 1 / scale)", "ddexp(location, sqrt(2 / var))"],
    ),
    "dexp": ("rate scale", ["dexp(rate)", "dexp(1 / scale)"]),
    "dgamma": (
        "shape rate scale mean sd",
        ["dgamma(shape, rate)", "dgamma(shape, 1 / scale)", "dgamma((mean / sd)^2, mean / sd^2)"],
    ),
    "dinvgamma": ("shape scale rate", ["dinvgamma(shape, scale)", "dinvgamma(shape, 1 / rate)"]),
    "dlnorm": ("meanlog taulog sdlog varlog", _by_spread("dlnorm(meanlog, {})", "taulog", "sdlog", "varlog")),
    "dlogis": ("location rate scale", ["dlogis(location, rate)", "dlogis(location, 1 / scale)"]),
    "dnorm": ("mean tau sd var", _by_spread("dnorm(mean, {})", "tau", "sd", "var")),
    "dt": ("mu tau df sigma sigma2", _by_spread("dt(mu, {}, df)", "tau", "sigma", "sigma2")),
    "dunif": ("min max mean sd", ["dunif(min, max)", "dunif(mean - sqrt(3) * sd, mean + sqrt(3) * sd)"]),
    "dweib": (
        "shape lambda scale rate",
        [
            "dweib(shape, lambda)",
            "dweib(shape, exp(-shape * log(scale)))",
            "dweib(shape, exp(shape * log(rate)))",
        ],
    ),
    "ddirch": ("alpha", ["ddirch(alpha)"]),
    "dmnorm": (
        "mean prec cov cholesky prec_param",
        [
            "dmnorm(mean, prec)",
            "dmnorm.vcov(mean, cov)",
            f"dmnorm(mean, ifelse(prec_param, {_SQUARED}, inverse({_SQUARED})))",
        ],
    ),
    "dmvt": (
        "mu prec df scale cholesky prec_param",
        [
            "dmt(mu, prec, df)",
            "dmt(mu, inverse(scale), df)",
            f"dmt(mu, ifelse(prec_param, {_SQUARED}, inverse({_SQUARED})), df)",
        ],
    ),
    "dwish": (
        "R df S cholesky scale_param",
        [
            "dwish(R, df)",
            "dwish(inverse(S), df)",
            f"dwish(ifelse(scale_param, inverse({_SQUARED}), {_SQUARED}), df)",
        ],
    ),
    "dinvwish": (
        "S df R cholesky scale_param",
        [
            "dinvwish(S, df)",
            "dinvwish(inverse(R), df)",
            f"dinvwish(ifelse(scale_param, {_SQUARED}, inverse({_SQUARED})), df)",
        ],
    ),
    "dlkj_corr_cholesky": ("eta p", ["dlkj.cholesky(eta, 1:p)"]),
    "dcar_normal": (
        "adj weights num tau c zero_mean",
        [f"dcar_normal(adj, {weights}, num, tau, {c}, {centred})" for weights, c, centred in _CAR_DEFAULTS],
    ),
    "dcar_proper": (
        "mu C adj num M tau gamma evs",
        [_PROPER_CAR.format("C", "M"), _PROPER_CAR.format("rep(1 / num, num)", "1 / num")],
    ),
}
ALIASES = {
    "dbinom": "dbin",
    "dnbinom": "dnegbin",
    "dmultinom": "dmulti",
    "dchisqr": "dchisq",
    "dlaplace": "ddexp",
    "dweibull": "dweib",
    "ddirich": "ddirch",
    "dwishart": "dwish",
    "dinvwishart": "dinvwish",
    "car.normal": "dcar_normal",
    "car.proper": "dcar_proper",
}
# With no named argument, any other of these calls is the same as in BUGS and JAGS.
OWN = {"dmultinom", "dlaplace", "dwishart", "dinvwishart", "dinvwish", "dinvgamma", "dmvt"}
OWN |= {"dlkj_corr_cholesky", "dcar_normal", "dcar_proper", "dhalfflat", "dconstraint"}
TWO_READINGS = "car.normal"  # it sums to zero in BUGS, and not in NIMBLE


def plain_call(call: ir.Call, filler: Filler, is_nimble: bool) -> ir.Call:
    """The same distribution in BUGS's arguments."""
    name = ALIASES.get(call.function, call.function)
    differs = call.names or call.function in OWN or (is_nimble and call.function == TWO_READINGS)
    if name not in FORMS or not differs:
        return call
    parameters, forms = FORMS[name]
    given = matched(call, parameters.split())
    given.pop("evs", None)  # eigenvalues, which only save NIMBLE some work
    return cast(ir.Call, filler.fill(fitting_form(call, given, forms), given))


def half_flat(statement: ir.Stochastic) -> ir.Stochastic:
    call = statement.distribution
    from_zero = ir.Bounds("T", ir.Number(0, span=call.span), None, span=call.span)
    flat = replace(call, function="dflat")
    return replace(statement, distribution=flat, bounds=(from_zero, *statement.bounds))


def constraint(statement: ir.Stochastic) -> ir.If:
    """`one ~ dconstraint(a < b)` restricts the prior where the data give `one` as 1, and not where 0."""
    span = statement.span
    if (condition := matched(statement.distribution, ["cond"]).get("cond")) is None or statement.bounds:
        raise Error("dconstraint takes one condition, and no bounds", span)
    inequalities = _inequalities(condition) or [
        (ir.Call("==", (condition, ir.Number(1, span=span)), span=span), ">", ir.Number(0, span=span))
    ]
    body = tuple(ir.Constrain((left, right), (symbol,), span=span) for left, symbol, right in inequalities)
    return ir.If(ir.truth(statement.target), body, span=span)


def _inequalities(condition: ir.Expression) -> list[tuple[ir.Expression, str, ir.Expression]]:
    """The comparisons that must all hold, if that is all that it says. The sampler can then keep to them."""
    match condition:
        case ir.Call("<" | "<=" | ">" | ">=" as symbol, (left, right)):
            return [(left, symbol, right)]
        case ir.Call("step", (operand,)):
            return [(operand, ">=", ir.Number(0, span=condition.span))]
        case ir.Call("&&", parts):
            pass
        case ir.Chain(parts, operators) if set(operators) == {"*"}:
            pass
        case _:
            return []
    found = list(map(_inequalities, parts))
    return [inequality for part in found for inequality in part] if all(found) else []
