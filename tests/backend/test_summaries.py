"""Summing out through running totals and products, against enumeration of the model as it is written."""

import numpy as np
import pytest
from comparison import Comparison
from scipy import special, stats

import dsl
from dsl.backend.adaptation.start import first_settings
from dsl.backend.graph.program import Program
from dsl.backend.lowering.target import lower
from dsl.backend.passes.state import Options

JOLLY_SEBER = """model {
  phi ~ dunif(0, 1)  p ~ dunif(0, 1)  nu ~ dunif(0, 1)
  for (i in 1:n) {
    w[i] ~ dbern(0.7)
    z[i, 1] ~ dbern(nu)
    %s
    for (t in 2:T) { z[i, t] ~ dbern(phi * z[i, t - 1] + nu * %s) }
    for (t in 1:T) { y[i, t] ~ dbern(z[i, t] * p * w[i]) }
  }
}"""
NOT_YET_ENTERED = {
    "product": ("for (t in 1:T) { q[i, t] <- 1 - z[i, t] }", "prod(q[i, 1:(t - 1)])"),
    "vectorised": ("", "prod(1 - z[i, 1:(t - 1)])"),
    "equals": ("", "equals(sum(z[i, 1:(t - 1)]), 0)"),
    "step": ("", "(1 - step(sum(z[i, 1:(t - 1)]) - 1))"),
    "negated": ("", "step(-sum(z[i, 1:(t - 1)]))"),
    "min": ("", "(1 - min(1, sum(z[i, 1:(t - 1)])))"),
    "max": ("", "(1 - max(z[i, 1:(t - 1)]))"),
    "recurrence": ("a[i, 1] <- 1  for (t in 2:T) { a[i, t] <- a[i, t - 1] * (1 - z[i, t - 1]) }", "a[i, t]"),
}
SEVEN = "for (k in 1:7) { z[k] ~ dbern(p)  y[k] ~ dnorm(z[k], 1) }  p ~ dunif(0, 1) "
OTHER_SUMMARIES = {
    "exactly two": SEVEN + "one ~ dbern(equals(sum(z[]), 2))",
    "at most two": SEVEN + "one ~ dbern(0.1 + 0.8 * (sum(z[]) <= 2))",
    "constrained": SEVEN + "constrain sum(z[]) < 3",
    "observed sum": SEVEN + "one ~ sum(z[])",
    "subtracted": SEVEN + "one ~ dbern(0.1 + 0.8 * step(2 - sum(z[])))",
    "observed total": SEVEN + "one ~ dnorm(sum(z[]), 2)",
    "signed total": SEVEN + "one ~ dbern(0.1 + 0.8 * step(inprod(z[], sign[]) - 1))",
    "two readers": SEVEN + "s <- sum(z[])  one ~ dbern(0.1 + 0.5 * equals(s, 1) + 0.3 * step(s - 4))",
    "partly known": SEVEN.replace("z[", "some[") + "one ~ dbern(0.1 + 0.8 * equals(sum(some[]), 3))",
    "innovations": """p ~ dunif(0, 1)  z[1] ~ dbern(0.5)
        for (t in 2:4) { stay[t] ~ dbern(p)  come[t] ~ dbern(0.3)
          z[t] <- z[t - 1] * stay[t] + (1 - z[t - 1]) * come[t]  y[t] ~ dnorm(z[t], 1) }""",
    "automaton": """p ~ dunif(0, 1)  s[1] <- 1
        for (t in 1:7) { z[t] ~ dbern(p)  s[t + 1] <- next[s[t], z[t] + 1]  y[t] ~ dnorm(s[t + 1], 1) }""",
    "urn": """p ~ dunif(0, 1)  z[1] ~ dbern(p)
        for (t in 2:7) { z[t] ~ dbern((p + sum(z[1:(t - 1)])) / t)  y[t] ~ dnorm(z[t], 1) }""",
    "difference of counts": "p ~ dunif(0, 1)  a ~ dbin(p, 9)  b ~ dbin(0.3, 12)  y[1] ~ dnorm(a - b, 1)",
}
SMALL_DATA = {
    "y": [0.3, 1.2, -0.4, 0.9, 0.6, 1.5, 0.1],
    "one": 1,
    "sign": [1, -1, 2, 1, -1, 0, 1],
    "some": [1, 0, None, None, 1, None, None],
    "next": [[1, 2], [3, 1], [2, 3]],
}


def target_of(text, data, **options):
    model = dsl.compile(text, data, dialect="jags")
    return lower(model.bound, model.roles, Options(specialise=True, **options))


def check_against_enumeration(comparison):
    assert comparison.target.smooth == len(comparison.target.position)
    position = comparison.possible_point()
    assert comparison.actual(position) == pytest.approx(comparison.expected(position), rel=1e-8)
    comparison.check_recovery()


@pytest.mark.parametrize("spelling", NOT_YET_ENTERED)
def test_jolly_seber_in_any_spelling(spelling):
    text, data = JOLLY_SEBER % NOT_YET_ENTERED[spelling], {"n": 1, "T": 7, "y": [[0, 0, 0, 1, 0, 0, 0]]}
    comparison = Comparison(text, data, specialise=spelling != "max", dialect="jags")
    assert comparison.target.summation.plan.has_summaries
    check_against_enumeration(comparison)


@pytest.mark.parametrize("name", OTHER_SUMMARIES)
def test_other_summaries(name):
    text = f"model {{ {OTHER_SUMMARIES[name]} }}"
    data = {name: value for name, value in SMALL_DATA.items() if name in text}
    comparison = Comparison(text, data, specialise=True, dialect="jags")
    assert comparison.target.summation.plan.has_summaries
    check_against_enumeration(comparison)


@pytest.mark.parametrize("spelling", ["product", "negated", "recurrence"])
def test_the_program_does_not_grow_with_the_occasions(spelling):
    def steps(occasions):
        y = np.random.default_rng(0).binomial(1, 0.15, (20, occasions))
        target = target_of(JOLLY_SEBER % NOT_YET_ENTERED[spelling], {"n": 20, "T": occasions, "y": y})
        assert len(target.summation.cells) == 20 * (occasions + 1)
        return len(target.density.code.code.steps)

    assert steps(30) <= steps(10) < 60


def test_exactly_one_of_fifty():
    text = """model { for (k in 1:50) { z[k] ~ dbern(0.1)  y[k] ~ dnorm(2 * z[k], 1) }
        one ~ dbern(equals(sum(z[]), 1)) }"""
    y = np.random.default_rng(1).normal(size=50)
    z = dsl.sample(text, {"y": y, "one": 1}, draws=2000, seed=1)["z"].reshape(-1, 50)
    assert (z.sum(axis=1) == 1).all()
    assert_frequencies(z.sum(axis=0), special.softmax(2 * y))


def assert_frequencies(counts, chances):
    frequency = stats.binom(counts.sum(), chances)
    assert np.minimum(frequency.cdf(counts), frequency.sf(counts - 1)).min() > 1e-7


OPEN_POPULATION = """model {
  phi ~ dunif(0, 1)  gamma ~ dunif(0, 3)  p ~ dunif(0, 1)
  for (i in 1:n) {
    N[i, 1] ~ dpois(3)
    for (t in 2:T) { %s }
    for (t in 1:T) { C[i, t] ~ dbin(p, N[i, t]) }
  }
}"""
SURVIVE = "S[i, t] ~ dbin(%s, N[i, t - 1]) "
RECRUIT = "R[i, t] ~ dpois(%s)  N[i, t] <- S[i, t] + R[i, t]"
K = np.arange(70)


def moves(survival, recruits):
    """From N through S to the next N, where `recruits` is a mean for each N."""
    arrivals = stats.poisson.pmf(K - K[:, None], np.broadcast_to(recruits, K.shape)[:, None, None])
    return np.einsum("ns,nsm->nm", stats.binom.pmf(K, K[:, None], survival), arrivals)


# The statements, and the matrix of transitions from (phi, gamma, site, time).
DYNAMICS = {
    "constant": (SURVIVE % "phi" + RECRUIT % "gamma", lambda phi, gamma, i, t: moves(phi, gamma)),
    "by time": (SURVIVE % "phi / t" + RECRUIT % "gamma", lambda phi, gamma, i, t: moves(phi / t, gamma)),
    "by site": (SURVIVE % "phi" + RECRUIT % "gamma / i", lambda phi, gamma, i, t: moves(phi, gamma / i)),
    "by density": (
        SURVIVE % "phi" + RECRUIT % "gamma / (1 + N[i, t - 1])",
        lambda phi, gamma, i, t: moves(phi, gamma / (1 + K)),
    ),
    "deaths": (
        "D[i, t] ~ dbin(phi, N[i, t - 1])  R[i, t] ~ dpois(gamma) N[i, t] <- N[i, t - 1] - D[i, t] + R[i, t]",
        lambda phi, gamma, i, t: moves(1 - phi, gamma),
    ),
    "births and immigrants": (
        SURVIVE % "phi" + "G[i, t] ~ dpois(0.1 * N[i, t - 1]) " + RECRUIT % "gamma" + " + G[i, t]",
        lambda phi, gamma, i, t: moves(phi, gamma + 0.1 * K),
    ),
    "Poisson": (
        SURVIVE % "phi" + "N[i, t] ~ dpois(S[i, t] + gamma)",
        lambda phi, gamma, i, t: (
            stats.binom.pmf(K, K[:, None], phi) @ stats.poisson.pmf(K, K[:, None] + gamma)
        ),
    ),
}


@pytest.mark.parametrize("name", DYNAMICS)
def test_open_populations_against_matrix_products(name):
    statements, transitions = DYNAMICS[name]
    counts = np.array([[2, 0, 3, 1], [np.nan, 4, 2, 2], [2, 0, 3, 1]])
    target = target_of(OPEN_POPULATION % statements, {"n": 3, "T": 4, "C": counts}, window=72)
    assert target.smooth == len(target.position) == 3
    position, settings = np.array([[0.3, -0.4, 0.2]]), first_settings(target)
    values = dict(zip(target.model.names(target.kept), target.values(position, settings)[0][0], strict=True))
    expected = np.log(special.expit(position) * special.expit(-position)).sum()
    for site, row in enumerate(counts, 1):
        weights = stats.poisson.pmf(K, 3)
        for time, count in enumerate(row, 1):
            weights = (
                weights @ transitions(values["phi"], values["gamma"], site, time) if time > 1 else weights
            )
            weights = weights * (1 if np.isnan(count) else stats.binom.pmf(count, K, values["p"]))
        expected += np.log(weights.sum())
    found = target.density.evaluate(target.arguments(position, settings)).sum() + target.density.constant
    assert found == pytest.approx(expected, abs=1e-8)

    draws = target.recover(position.repeat(500, axis=0), settings, np.random.default_rng(0))
    program = Program(target.model.graph, [target.model.variables["N"]], [target.summation.cells])
    (sizes,) = program.evaluate(len(draws), [draws])
    assert (draws >= 0).all()
    assert not (sizes < counts).any()
    assert_frequencies(np.bincount(sizes[:, -1, -1].astype(int), minlength=len(K)), weights / weights.sum())
