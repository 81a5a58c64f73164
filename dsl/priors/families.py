"""The distributions that a prior is chosen from, for each kind of support, and their BUGS text."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from dsl.grammar.errors import Error, suggestion

TARGET = re.compile(r"([A-Za-z][\w.]*)(\[[^\[\]\n]*\])?")
FAR = 40.0  # in scales: no mass lies beyond, and SciPy's entropies overflow at much larger bounds


@dataclass(frozen=True)
class Prior:
    """BUGS text to paste. For one node, `distribution` is the same prior with SciPy's methods."""

    text: str
    family: str
    distribution: Any = None
    misfit: float = 0.0  # the largest gap, in probability, from the quantiles or draws that it stands for

    def __repr__(self) -> str:
        return self.text


class Support(NamedTuple):
    """An interval, and the map `origin + unit * y` onto it from (0, 1), (0, inf) or the whole line."""

    lower: float
    upper: float

    @property
    def ends(self) -> int:
        return math.isfinite(self.lower) + math.isfinite(self.upper)

    @property
    def origin(self) -> float:
        return next((end for end in self if math.isfinite(end)), 0.0)

    @property
    def unit(self) -> float:
        return self.upper - self.lower if self.ends == 2 else -1.0 if math.isfinite(self.upper) else 1.0

    def standard(self, x: Any) -> Any:
        return (x - self.origin) / self.unit

    def free(self, x: Any) -> Any:
        """On the whole line: by a log for one bound, and a logit for two."""
        return (np.asarray, np.log, special.logit)[self.ends](self.standard(x))

    def bounded(self, free: Any) -> Any:
        return self.origin + self.unit * (np.asarray, np.exp, special.expit)[self.ends](free)

    def check(self, subject: str, *values: float) -> None:
        for value in values:
            if not self.lower < value < self.upper:
                raise Error(f"{subject} must lie between {self.lower:g} and {self.upper:g}, but is {value:g}")


def support_of(lower: float | None, upper: float | None) -> Support:
    support = Support(
        -math.inf if lower is None else float(lower), math.inf if upper is None else float(upper)
    )
    if not support.lower < support.upper:
        raise Error(f"the lower bound, {lower}, must be below the upper bound, {upper}")
    return support


def number(value: float, exact: bool = False) -> str:
    """In a form that WinBUGS reads too."""
    mantissa, _, exponent = f"{value + 0.0:.{15 if exact else 6}g}".partition("e")
    return f"{mantissa}{'' if '.' in mantissa else '.0'}E{int(exponent)}" if exponent else mantissa


def location(value: float, spread: float) -> str:
    """With as many digits as matter beside the spread."""
    return number(round(value, 4 - math.floor(math.log10(spread))), exact=True)


def helper_name(name: str, suffix: str = "raw") -> str:
    if not (found := TARGET.fullmatch(name)):
        raise Error(f"{name!r} is not the name of a node, as theta and theta[i] are")
    return f"{found[1]}.{suffix}{found[2] or ''}"


def affine(origin: float, unit: float, term: str) -> str:
    scaled = term if abs(unit) == 1 else f"{number(abs(unit), True)} * {term}"
    if unit < 0:
        return f"{number(origin, True)} - {scaled}"
    return f"{number(origin, True)} + {scaled}" if origin else scaled


@dataclass(frozen=True)
class Member:
    """The distribution of `origin + unit * y`, where y has a SciPy distribution and a BUGS spelling."""

    family: str
    base: Any
    spelling: str
    base_mode: float
    origin: float = 0.0
    unit: float = 1.0

    def cdf(self, x: Any) -> Any:
        return (self.base.cdf if self.unit > 0 else self.base.sf)((np.asarray(x) - self.origin) / self.unit)

    def ppf(self, p: Any) -> Any:
        return self.origin + self.unit * (self.base.ppf if self.unit > 0 else self.base.isf)(p)

    def logpdf(self, x: Any) -> Any:
        return self.base.logpdf((np.asarray(x) - self.origin) / self.unit) - math.log(abs(self.unit))

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def mean(self) -> float:
        return float(self.origin + self.unit * self.base.mean())

    def std(self) -> float:
        return float(abs(self.unit) * self.base.std())

    def mode(self) -> float:
        return self.origin + self.unit * self.base_mode

    def entropy(self) -> float:
        return float(self.base.entropy() + math.log(abs(self.unit)))

    def prior(self, name: str, misfit: float = 0.0) -> Prior:
        raw = helper_name(name)
        if (self.origin, self.unit) == (0, 1):
            return Prior(f"{name} ~ {self.spelling}", self.family, self, misfit)
        text = f"{raw} ~ {self.spelling}\n{name} <- {affine(self.origin, self.unit, raw)}"
        return Prior(text, self.family, self, misfit)


class Family(NamedTuple):
    """`member(support, centre, spread, *free)` is near that centre and spread when all `free` are 0."""

    ends: tuple[int, ...]  # the numbers of finite bounds that it suits
    free: int
    member: Callable[..., Member]


def _spelt(name: str, *parameters: float) -> str:
    return f"{name}({', '.join(map(number, parameters))})"


def _uniform(support: Support, centre: float, spread: float) -> Member:
    spelling = f"dunif({number(support.lower, True)}, {number(support.upper, True)})"
    return Member("uniform", stats.uniform(support.lower, support.unit), spelling, math.nan)


def _exponential(support: Support, centre: float, spread: float, shift: float) -> Member:
    if support.ends == 1:
        rate = math.exp(shift) / support.standard(centre)
        base = stats.expon(scale=1 / rate)
        return Member("exponential", base, _spelt("dexp", rate), 0, support.origin, support.unit)
    place = support.standard(centre)
    slope = (1 / place - 1 / (1 - place) + shift / min(place, 1 - place)) or 1e-9
    origin, unit = (support.lower, support.unit) if slope > 0 else (support.upper, -support.unit)
    base = stats.truncexpon(min(abs(slope), FAR), scale=1 / abs(slope))
    return Member("exponential", base, f"{_spelt('dexp', abs(slope))} T(, 1)", 0, origin, unit)


def _normal(support: Support, centre: float, spread: float, shift: float, stretch: float) -> Member:
    sd = spread * math.exp(stretch)
    mean = centre + shift * spread * (math.exp(2 * stretch) if support.ends else 1)
    low, high = ((end - mean) / sd for end in support)
    base = stats.truncnorm(max(low, min(high, 0) - FAR), min(high, max(low, 0) + FAR), mean, sd)
    bounds = ", ".join(number(end, True) if math.isfinite(end) else "" for end in support)
    spelling = f"dnorm({location(mean, sd)}, {number(sd**-2)})" + f" T({bounds})" * bool(support.ends)
    return Member("normal", base, spelling, float(np.clip(mean, *support)))


def _gamma(support: Support, centre: float, spread: float, shift: float, stretch: float) -> Member:
    mean, variation = _relative(support, centre, spread, shift, stretch)
    shape, rate = variation**-2, variation**-2 / mean
    base, mode = stats.gamma(shape, scale=1 / rate), max(shape - 1, 0) / rate
    return Member("gamma", base, _spelt("dgamma", shape, rate), mode, support.origin, support.unit)


def _lognormal(support: Support, centre: float, spread: float, shift: float, stretch: float) -> Member:
    median, variation = _relative(support, centre, spread, shift, 0)
    variance = math.log1p(variation**2) * math.exp(stretch)
    base, spelling = (
        stats.lognorm(variance**0.5, scale=median),
        _spelt("dlnorm", math.log(median), 1 / variance),
    )
    return Member("lognormal", base, spelling, median * math.exp(-variance), support.origin, support.unit)


def _relative(
    support: Support, centre: float, spread: float, shift: float, stretch: float
) -> tuple[float, float]:
    distance = support.standard(centre)
    return distance * math.exp(shift * min(1, spread / distance)), spread / distance * math.exp(stretch)


def _beta(support: Support, centre: float, spread: float, shift: float, stretch: float) -> Member:
    mean = support.standard(centre)
    total = max(mean * (1 - mean) * (support.unit / spread) ** 2 - 1, 0.1)
    tilt = shift * min(1, (mean * (1 - mean) * total) ** -0.5) / 2
    a, b = (
        total * share * math.exp(sign * tilt - 2 * stretch) for share, sign in ((mean, 1), (1 - mean, -1))
    )
    mode = (a - 1) / (a + b - 2) if min(a, b) > 1 else float(a > b)
    return Member("beta", stats.beta(a, b), _spelt("dbeta", a, b), mode, support.origin, support.unit)


FAMILIES = {
    "uniform": Family((2,), 0, _uniform),
    "exponential": Family((1, 2), 1, _exponential),
    "beta": Family((2,), 2, _beta),
    "gamma": Family((1,), 2, _gamma),
    "normal": Family((0, 1, 2), 2, _normal),
    "lognormal": Family((1,), 2, _lognormal),
}
WIDEST = 8.0  # the search range of each free parameter


def families(support: Support, only: str | None = None) -> Sequence[Family]:
    """Those that suit the support, the simplest first."""
    suited = {name: kind for name, kind in FAMILIES.items() if support.ends in kind.ends}
    if only is not None and str(only).lower() not in suited:
        hint = suggestion(str(only), set(suited)) or "Choose one of these, or change `lower` and `upper`."
        raise Error(f"with these bounds the family is one of {', '.join(suited)}; not {only}", hint=hint)
    return list(suited.values()) if only is None else [suited[only.lower()]]
