"""Bayes factors for hypotheses within one model, against closed forms and quadrature."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import dsl
from dsl.backend.estimators.shares import density_at_zero
from dsl.evaluation import hypotheses

Y = np.array([[0.1, 1.9], [-0.4, 2.8], [0.6, 2.1], [0.0, 2.4]])
GROUPS = """model { s ~ dunif(0, 2)
  for (c in 1:2) { mu[c] ~ dnorm(0, 0.25)  for (p in 1:4) { v[p, c] ~ dnorm(mu[c], 1 / s^2) } }
  for (i in 1:8) { y[i] ~ dnorm(v[who[i], cond[i]], 9) } }"""


def check(found, exact, most_error=0.06):
    assert found.error < most_error
    assert found.log == pytest.approx(exact, abs=4 * found.error + 1e-4)


def sample(model, data):
    return dsl.sample(model, data, seed=1, progress=False)


def marginal(s, shared_mean=False):
    """Of the data given s. Under mu[1] = mu[2] their common value has half the prior variance."""
    means = np.full((8, 8), 2.0) if shared_mean else 4 * np.kron(np.ones((4, 4)), np.eye(2))
    return stats.multivariate_normal.pdf(Y.ravel(), cov=means + (s**2 + 1 / 9) * np.eye(8))


def log_evidence(shared_mean=False):
    return math.log(integrate.quad(marginal, 0, 2, (shared_mean,), epsabs=0)[0] / 2)


@pytest.fixture(scope="module")
def fit():
    return sample(GROUPS, {"y": Y.ravel(), "who": np.repeat(list("ABCD"), 2), "cond": ["easy", "hard"] * 4})


def test_no_individual_differences(fit):
    check(dsl.bayes_factor(fit, "s = 0"), math.log(marginal(0)) - log_evidence())


def test_an_equality_far_in_the_tail_by_its_labels(fit):
    check(dsl.bayes_factor(fit, 'mu["easy"] = mu["hard"]'), log_evidence(True) - log_evidence())


def test_everyone_shows_the_effect_and_one_hypothesis_against_another(fit):
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 8**0.5, (400_000, 1)) + rng.uniform(0, 2, (400_000, 1)) * rng.normal(
        0, 2**0.5, (400_000, 4)
    )
    posterior = (fit["v[, 2]"] > fit["v[, 1]"]).all(axis=-1).mean()
    everyone = math.log(posterior / (effects > 0).all(axis=1).mean())
    assert dsl.bayes_factor(fit, "v[, 2] > v[, 1]").log == pytest.approx(everyone, abs=0.015)
    found = dsl.bayes_factor(fit, "v[, 2] - v[, 1] > 0", "s = 0")
    assert found.log == pytest.approx(everyone - math.log(marginal(0)) + log_evidence(), abs=0.06)


def test_a_skewed_prior_on_a_derived_node():
    fit = sample("model { a ~ dnorm(0, 0.01)  p <- ilogit(a)  k ~ dbin(p, 200) }", {"k": 4})
    a = np.linspace(-40, 40, 80001)
    whole = special.logsumexp(
        stats.binom.logpmf(4, 200, special.expit(a)) + stats.norm.logpdf(a, 0, 10)
    ) + math.log(1e-3)
    for text, p in {
        "p = 0.03": 0.03,
        "0.5 = p": 0.5,
        "sqrt(p) * 2 = 1": 0.25,
        "log(p) = -2": math.exp(-2),
    }.items():
        check(dsl.bayes_factor(fit, text), stats.binom.logpmf(4, 200, p) - whole, 0.02)
    assert dsl.bayes_factor(fit, "p = 1").value < 1e-300
    with pytest.raises(dsl.Error, match="prior rules 'p = 2' out"):
        dsl.bayes_factor(fit, "p = 2")


def test_a_ratio_of_unknowns_has_its_jacobian():
    fit = sample("model { a ~ dgamma(2, 1)  b ~ dgamma(3, 1)  j ~ dpois(a)  k ~ dpois(b) }", {"j": 9, "k": 2})
    exact = stats.betaprime.logpdf(1, 11, 5) - stats.betaprime.logpdf(1, 2, 3)
    check(dsl.bayes_factor(fit, "a / b = 1"), exact)
    check(dsl.bayes_factor(fit, "a / (a + b) = 0.5"), exact, 0.2)  # which is smoothed, as it cannot be solved
    tail = stats.beta.logcdf(0.2, 11, 5) - stats.beta.logcdf(0.2, 2, 3)
    check(dsl.bayes_factor(fit, "4 * a < b"), tail)


def test_a_point_mass_is_an_event():
    y = np.array([0.5, 0.9, -0.2, 0.7, 0.4])
    model = (
        "model { z ~ dbern(0.5)  b ~ dnorm(0, 1)  delta <- z * b  for (i in 1:5) { y[i] ~ dnorm(delta, 1) } }"
    )
    for scale in (1, 4):
        without, both = (
            stats.norm.logpdf(scale * y).sum(),
            stats.multivariate_normal.logpdf(scale * y, cov=np.eye(5) + 1),
        )
        fit = sample(model, {"y": scale * y})
        for text in ("delta = 0", "z = 0"):
            check(dsl.bayes_factor(fit, text), without - np.logaddexp(without, both) + math.log(2))


def test_where_a_second_fit_is_dear_the_draws_serve(monkeypatch):
    monkeypatch.setattr(hypotheses, "integral_by_chains", None)
    monkeypatch.setattr(hypotheses, "CHEAP_DENSITY", -1)
    y = np.random.default_rng(1).normal(0, 1, 2500)
    fit = sample("model { m ~ dnorm(0, 1)  for (i in 1:2500) { y[i] ~ dnorm(m, 1) } }", {"y": y})
    exact = stats.norm.logpdf(0, y.sum() / 2501, 2501**-0.5) - stats.norm.logpdf(0)
    check(dsl.bayes_factor(fit, "exp(3 * m) = 1"), exact, 0.15)


@pytest.mark.parametrize(
    ("distribution", "at"),
    [(stats.norm(), 1.5), (stats.lognorm(2), 0.05), (stats.beta(0.3, 0.3), 0.03), (stats.laplace(), 0.1)],
)
def test_a_smoothed_density_states_its_error(distribution, at):
    found = [density_at_zero(distribution.rvs((4, 1000), random_state=seed) - at) for seed in range(40)]
    scores = np.array([(share.log - distribution.logpdf(at)) / share.error for share in found])
    assert np.sqrt(np.mean(scores**2)) < 1.6


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("s <", "not a hypothesis"),
        ("v[, 1] < mu", "has size"),
        ("1 < 2", "nothing that varies"),
        ("t > 0", "no node"),
    ],
)
def test_refusals(fit, text, words):
    with pytest.raises(dsl.Error, match=words):
        dsl.bayes_factor(fit, text)


@pytest.mark.parametrize("bound", ["I(0, 1)", "T(0, 1)"])
def test_no_differences_between_bounded_rates(bound):
    model = f"""model {{ mu ~ dunif(0, 1)  tau ~ dgamma(1, 0.1)  sigma <- 1 / sqrt(tau)
      for (p in 1:2) {{ rate[p] ~ dnorm(mu, tau) {bound}  k[p] ~ dbin(rate[p], 5) }} }}"""
    fit = sample(model, {"k": [1, 4]})
    pooled = math.log(25) + special.betaln(6, 6)
    check(dsl.bayes_factor(fit, "sigma = 0"), pooled - dsl.evidence(fit).log)
