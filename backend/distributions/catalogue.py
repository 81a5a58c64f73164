"""Finds the distribution that a call names."""

from dsl.backend.distributions import (
    ballistic,
    categorical,
    circular,
    counts,
    dirichlet,
    extremes,
    finite,
    free_car,
    gaussian,
    intrinsic,
    latencies,
    mixtures,
    ordinal,
    paretos,
    positive,
    ratcliff,
    real,
    spatial,
    variances,
    wiener,
    wishart,
)
from dsl.backend.distributions.base import Distribution
from dsl.backend.distributions.other_names import bugs_name
from dsl.grammar import ir
from dsl.grammar.errors import Error, typing_slip

MODULES = (real, positive, extremes, mixtures, wiener, counts, finite, categorical, ordinal)
MULTIVARIATE = (dirichlet, gaussian, wishart, intrinsic, spatial)
STANDARD = {entry.name: entry for module in (*MODULES, *MULTIVARIATE) for entry in module.TABLE}
# Neither BUGS nor JAGS itself has these, so users may register their own under the same names.
ADD_ONS = (ratcliff, ballistic, latencies, circular, paretos, variances, free_car)
BUILTIN = STANDARD | {entry.name: entry for module in ADD_ONS for entry in module.TABLE}
REGISTERED: dict[str, Distribution] = {}

ALIASES = {
    "dchisq": "dchisqr",
    "dweibull": "dweib",
    "ddirich": "ddirch",
    "dnchisq": "dnchisqr",
    "dgen.gamma": "dggamma",
    "gen.gamma": "dggamma",
    "dgeom": "dgeom1",
    "dbetabinom": "dbetabin",
    "dbinom": "dbin",
    "dnbinom": "dnegbin",
}
COMPILED = {"dinterval", "dround", "dsum", "sum"}  # constraints, which the compiler reads itself
UNSUPPORTED = {
    *("spatial.pred", "spatial.unipred", "spatial.matern", "rand.walk", "stoch.trend", "drw1", "dmstate"),
    *("dtriang", "dtrap", "dzipf", "dstable", "dpolygene", "dswtn"),
    *("dbs", "dburrX", "dburrXII", "dexp.power", "dexp.weib", "dext.exp", "dext.weib", "dflex.weib"),
    *("dgen.exp", "dgp.weib", "dgpz", "dgumbel", "dinv.gauss", "dinv.weib", "dlin.fr", "dlogistic.exp"),
    *("dlog.logis", "dlog.weib", "dweib.modified"),
}
HOW_TO_ADD = "You can add it from Python with dsl.register_distribution."


class Ambiguous(Error):
    """A call that the two dialects read differently, in a model whose dialect is not known."""


def signature(distribution: Distribution) -> str:
    ranks = distribution.ranks or (0,) * len(distribution.parameters)
    shown = (
        name + ("", "[]", "[,]")[rank] for name, rank in zip(distribution.parameters, ranks, strict=True)
    )
    return f"{distribution.name}({', '.join(shown)})"


def is_distribution(name: str) -> bool:
    return name in REGISTERED or ALIASES.get(name, name) in BUILTIN


def _hint_for_unknown(name: str) -> str:
    if ours := bugs_name(name):
        caution = "Mind its parameters: BUGS often takes a precision or a rate where others take a scale."
        return f"BUGS writes {signature(BUILTIN[ours])}. {caution}"
    return typing_slip(name, {*BUILTIN, *ALIASES, *REGISTERED, *COMPILED}) or HOW_TO_ADD


def unknown_in_nimble(kind: str, call: ir.Call, hint: str, how_to_add: str) -> Error:
    reason = f"If {call.function} is a nimbleFunction, it is R code, which cannot be run here."
    hints = dict.fromkeys([reason, how_to_add, hint])
    return Error(f"unknown {kind} {call.function} in this NIMBLE model", call.span, " ".join(hints))


def lookup(call: ir.Call, dialect: ir.Dialect | None) -> Distribution:
    name, count = call.function, len(call.arguments)
    found = REGISTERED.get(name) or BUILTIN.get(ALIASES.get(name, name))
    if found is None:
        if name in UNSUPPORTED:
            raise Error(f"the distribution {name} is not supported", call.span, HOW_TO_ADD)
        if name == "dCRP":
            hint = "Draw labels from dcat(w[]), with w[1:K] <- stick_breaking(v[]) and v[k] ~ dbeta(1, conc)."
            raise Error("NIMBLE's Chinese restaurant process, dCRP, is not supported", call.span, hint)
        if dialect == "nimble":
            raise unknown_in_nimble("distribution", call, _hint_for_unknown(name), HOW_TO_ADD)
        raise Error(f"unknown distribution {name}", call.span, _hint_for_unknown(name))
    if (name, count) == ("df", 4):
        return positive.SHIFTED_F
    if count != (wanted := len(found.parameters)):
        message = f"{name} takes {wanted} argument{'s' * (wanted != 1)}, but has {count}"
        raise Error(message, call.span, f"Write {signature(found)}.")
    if name == "dhyper" and dialect is None:
        raise Ambiguous(
            "dhyper(a, b, c, psi) has two readings: JAGS draws c from groups of a and b, "
            "and OpenBUGS draws b from a total of c, of which a are in the first group",
            call.span,
            'Say which is meant with dialect="jags" or dialect="winbugs".',
        )
    return finite.WINBUGS_HYPERGEOMETRIC if (name, dialect) == ("dhyper", "winbugs") else found
