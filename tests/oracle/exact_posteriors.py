"""Small random models whose posteriors are known exactly, by quadrature or enumeration.

A model has one *watched* unknown and a few independent pieces of evidence about it. Each piece writes its
own BUGS text and data, and gives its log likelihood with any unknowns of its own integrated out by a formula
or a sum. So the exact posterior is one-dimensional, however many nodes the sampler has to deal with.
Nothing here uses the compiler.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats

COARSE_POINTS, FINE_POINTS = 4001, 20_001
NEGLIGIBLE = 40  # log density below the peak
LARGEST_COUNT = 6000


def number(value):
    """As BUGS text, with every digit."""
    return f"{float(value):.17E}" if value >= 0 else f"({float(value):.17E})"


@dataclass
class Problem:
    """`theta` is the watched unknown. Its prior and each piece of evidence are functions of its value."""

    rng: np.random.Generator
    truth: float = 0.0
    unit: float = 1.0  # about how closely a piece of evidence pins theta down
    low: float = -np.inf
    high: float = np.inf
    is_count: bool = False
    lines: list[str] = field(default_factory=list)
    data: dict = field(default_factory=dict)
    log_factors: list[Callable] = field(default_factory=list)
    edges: list[float] = field(default_factory=list)  # where the density may jump

    @property
    def text(self):
        return "model {\n  " + "\n  ".join(self.lines) + "\n}"

    def add(self, text, log_factor, **data):
        """Each `@` in the text, and each name in the data, gets this piece's number."""
        tag = str(len(self.log_factors))
        self.lines += [line.strip() for line in text.replace("@", tag).splitlines()]
        self.data |= {name + tag: value for name, value in data.items()}
        self.log_factors.append(log_factor)

    def magnitude(self, least, most):
        return 10 ** self.rng.uniform(least, most)

    def log_posterior(self, theta):
        with np.errstate(all="ignore"):
            return np.nan_to_num(
                sum(factor(theta) for factor in self.log_factors), nan=-np.inf, neginf=-np.inf
            )

    def posterior(self):
        """Values in order, and the posterior probability that theta is at most each."""
        if self.is_count:
            values = np.arange(max(self.low, 0), min(self.high, LARGEST_COUNT) + 1)
            return values, np.cumsum(special.softmax(self.log_posterior(values)))
        # Points that spread out from every place where mass may lie, then more where it does.
        steps = np.sinh(np.linspace(-36, 36, COARSE_POINTS)) * self.unit * 1e-3
        centres = [self.truth, -self.truth, 0, *self.edges, *filter(np.isfinite, (self.low, self.high))]
        ends = np.unique(np.clip(np.add.outer(centres, steps), self.low, self.high))
        for _ in range(2):
            masses = self._log_masses(ends)
            matters = np.flatnonzero(masses > masses.max() - NEGLIGIBLE)
            shares = np.linspace(0, 1, 2 + FINE_POINTS // len(matters))
            ends = np.union1d(ends, ends[matters, None] + np.diff(ends)[matters, None] * shares)
        return ends[1:], np.cumsum(special.softmax(self._log_masses(ends)))

    def _log_masses(self, ends):
        return self.log_posterior((ends[1:] + ends[:-1]) / 2) + np.log(np.diff(ends))


# Priors


def vague_normal(problem):
    problem.truth = problem.rng.choice([-1, 1]) * problem.magnitude(-3, 5)
    problem.unit = abs(problem.truth) * problem.magnitude(-4, 0)
    sd = max(abs(problem.truth) / 10, problem.magnitude(0, 3))
    problem.add(f"theta ~ dnorm(0, {number(sd**-2)})", stats.norm(0, sd).logpdf)


def truncated_normal(problem):
    vague_normal(problem)
    problem.low = problem.truth - problem.unit * problem.magnitude(-1, 3)
    problem.lines[-1] += f" T({number(problem.low)},)"


def wide_uniform(problem):
    problem.truth = problem.magnitude(-3, 5)
    problem.unit = problem.truth * problem.magnitude(-3, 0)
    problem.low = problem.rng.choice([0, -problem.truth * problem.magnitude(0, 6)])
    problem.high = problem.truth * (1 + problem.magnitude(-2, 6))
    problem.add(f"theta ~ dunif({number(problem.low)}, {number(problem.high)})", np.zeros_like)


def gamma(problem):
    problem.truth, problem.low = problem.magnitude(-4, 4), 0.0
    problem.unit = problem.truth * problem.magnitude(-2, -0.5)
    shape, rate = problem.rng.choice([1, 2.5]), problem.magnitude(-3, 0) / problem.truth
    problem.add(f"theta ~ dgamma({shape}, {number(rate)})", stats.gamma(shape, scale=1 / rate).logpdf)


def poisson(problem):
    mean = problem.magnitude(0.3, 2.7)
    problem.truth, problem.low, problem.is_count = 1.0 + problem.rng.poisson(mean), 0.0, True
    problem.unit = mean**0.5 * problem.magnitude(-0.7, 0.3)
    problem.add(f"theta ~ dpois({number(mean)})", stats.poisson(mean).logpmf)


def category(problem):
    weights = 10 ** problem.rng.uniform(-2, 0, problem.rng.integers(2, 30))
    problem.low, problem.high, problem.is_count = 1.0, float(len(weights)), True
    problem.truth, problem.unit = 1.0 + problem.rng.integers(len(weights)), problem.magnitude(0, 0.7)
    problem.add(
        "theta ~ dcat(weights@[])", lambda theta: np.log(weights[theta.astype(int) - 1]), weights=weights
    )


# Evidence about a theta of any kind


def _sample(problem, count, spread=1):
    return problem.rng.normal(problem.truth, spread * problem.unit, count)


def unknown_noise(problem):
    y = _sample(problem, count := problem.rng.choice([4, 12, 40]), 3)
    squares = ((y - y.mean()) ** 2).sum()
    problem.add(
        f"tau@ ~ dgamma(0.001, 0.001)\nfor (i in 1:{count}) {{ y@[i] ~ dnorm(theta, tau@) }}",
        lambda theta: -(0.001 + count / 2) * np.log(0.001 + (squares + count * (y.mean() - theta) ** 2) / 2),
        y=y,
    )


def random_effects(problem):
    y, precision = _sample(problem, count := problem.rng.choice([3, 60]), 2), number(0.5 / problem.unit**2)
    problem.add(
        f"for (i in 1:{count}) {{ u@[i] ~ dnorm(theta, {precision})  y@[i] ~ dnorm(u@[i], {precision}) }}",
        stats.norm(y.mean(), 2 * problem.unit / count**0.5).logpdf,
        y=y,
    )


def heavy_tails(problem):
    """Two clusters, which may give two modes."""
    y = _sample(problem, 4) + problem.unit * problem.magnitude(0, 1.5) * np.array([0, 0, 1, 1])
    problem.add(
        f"for (i in 1:4) {{ y@[i] ~ dt(theta, {number(problem.unit**-2)}, 3) }}",
        lambda theta: stats.t.logpdf((y - theta[:, None]) / problem.unit, 3).sum(axis=1),
        y=y,
    )


def outliers(problem):
    y, unit = _sample(problem, 5), problem.unit
    problem.add(
        f"""for (i in 1:5) {{ odd@[i] ~ dbern(0.2)
        y@[i] ~ dnorm(theta, ifelse(odd@[i], 0.01, 1) * {number(unit**-2)}) }}""",
        lambda theta: np.logaddexp(
            np.log(0.8) + stats.norm.logpdf(y, theta[:, None], unit),
            np.log(0.2) + stats.norm.logpdf(y, theta[:, None], 10 * unit),
        ).sum(axis=1),
        y=y,
    )


def censored(problem):
    limit, y = _sample(problem, 2)
    problem.add(
        f"""for (i in 1:2) {{ y@[i] ~ dnorm(theta, {number(problem.unit**-2)}) }}
        above@ ~ dinterval(y@[2], {number(limit)})""",
        lambda theta: (
            stats.norm.logpdf(y, theta, problem.unit) + stats.norm.logsf(limit, theta, problem.unit)
        ),
        y=[y, np.nan],
        above=1,
    )


def squared(problem):
    """The sign is left to the prior and the other evidence."""
    sd = problem.unit * (abs(problem.truth) + problem.unit)
    y = problem.rng.normal(problem.truth**2, sd)
    problem.add(
        f"y@ ~ dnorm(theta * theta, {number(sd**-2)})", lambda theta: stats.norm.logpdf(y, theta**2, sd), y=y
    )


def masked(problem):
    """A term that the data switch off overflows for most values of theta."""
    y, unit = _sample(problem, 2), problem.unit
    problem.add(
        f"""for (i in 1:2) {{
        y@[i] ~ dnorm(theta + on@[i] * exp(2000 * (theta - {number(problem.truth)}) / {number(unit)}),
        {number(unit**-2)}) }}""",
        stats.norm(y.mean(), unit / 2**0.5).logpdf,
        y=y,
        on=[0, 0],
    )


# Pieces that only shape what other evidence has found


def comparison(problem):
    edge = problem.truth + problem.unit * problem.rng.normal(0, 0.5)
    edge, sign = np.round(edge) if problem.is_count else edge, problem.rng.choice([">", ">=", "<", "<="])
    holds = {">": np.greater, ">=": np.greater_equal, "<": np.less, "<=": np.less_equal}[sign]
    problem.edges.append(edge)
    problem.add(
        f"yes@ ~ dbern(0.1 + 0.8 * (theta {sign} {number(edge)}))",
        lambda theta: np.log(0.1 + 0.8 * holds(theta, edge)),
        yes=1,
    )


def ones_trick(problem):
    problem.edges.append(edge := problem.truth + problem.unit * problem.magnitude(-2, 0.5))
    problem.add(
        f"one@ ~ dbern(step({number(edge)} - theta))", lambda theta: np.log(1.0 * (theta <= edge)), one=1
    )


def ordered(problem):
    (centre,) = _sample(problem, 1)
    problem.add(
        f"other@ ~ dnorm({number(centre)}, {number(problem.unit**-2)})\nconstrain theta < other@",
        stats.norm(centre, problem.unit).logsf,
    )


# Evidence about a theta that is not negative


def overdispersed_counts(problem):
    shape, exposure = problem.magnitude(-1, 3), problem.magnitude(0, 3) / problem.truth
    y = 1 + problem.rng.negative_binomial(shape, shape / (shape + exposure * problem.truth), 6)
    problem.add(
        f"""for (i in 1:6) {{ frailty@[i] ~ dgamma({number(shape)}, {number(shape)})
        y@[i] ~ dpois(theta * frailty@[i] * {number(exposure)}) }}""",
        lambda theta: y.sum() * np.log(theta) - (y + shape).sum() * np.log(shape + exposure * theta),
        y=y,
    )


def thinned_counts(problem):
    """A hidden Poisson count, of which a share is seen."""
    exposure, share = problem.magnitude(0.3, 2.5) / problem.truth, problem.rng.uniform(0.1, 0.9)
    y = 1 + problem.rng.poisson(share * exposure * problem.truth, 3)
    problem.add(
        f"""for (i in 1:3) {{ hidden@[i] ~ dpois(theta * {number(exposure)})
        y@[i] ~ dbin({number(share)}, hidden@[i]) }}""",
        lambda theta: y.sum() * np.log(theta) - 3 * share * exposure * theta,
        y=y,
    )


def upper_limit(problem):
    """Observations that bound theta from below."""
    y = problem.rng.uniform(0, problem.truth, 5)
    problem.edges.append(y.max())
    problem.add(
        "for (i in 1:5) { y@[i] ~ dunif(0, theta) }",
        lambda theta: np.where(theta >= y.max(), -5 * np.log(theta), -np.inf),
        y=y,
    )


def trials(problem):
    """Only for a count."""
    y = problem.rng.binomial(int(problem.truth), problem.rng.uniform(0.1, 0.9), 3)

    def log_factor(theta):
        ways = special.gammaln(theta[:, None] + 1) - special.gammaln(theta[:, None] - y + 1)
        evidence = ways.sum(axis=1) + special.betaln(2 + y.sum(), 2 + 3 * theta - y.sum())
        return np.where(theta >= y.max(), evidence, -np.inf)

    problem.add("p@ ~ dbeta(2, 2)\nfor (i in 1:3) { y@[i] ~ dbin(p@, theta) }", log_factor, y=y)


PRIORS = (vague_normal, truncated_normal, wide_uniform, gamma, poisson, category)
EVIDENCE = (unknown_noise, random_effects, heavy_tails, outliers, censored, squared, masked)
SHAPING = (comparison, ones_trick, ordered)
IF_POSITIVE = (overdispersed_counts, thinned_counts, upper_limit)


def problem(index):
    """The same problem for the same number."""
    made = Problem(rng := np.random.default_rng(index))
    PRIORS[index % len(PRIORS)](made)
    evidence = [*EVIDENCE, *(IF_POSITIVE if made.low >= 0 else ()), *([trials] * 2 if made.is_count else ())]
    rng.choice(evidence)(made)
    for piece in rng.choice([*evidence, *SHAPING, *SHAPING], rng.integers(3)):
        piece(made)
    return made
