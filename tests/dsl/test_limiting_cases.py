"""Values at the very end of a range: in densities, constraints, hypotheses and summaries."""

import math
import warnings

import numpy as np
import pytest
from scipy import stats

import dsl


def sample(text, data=None, **options):
    return dsl.sample(f"model {{ {text} }}", data, seed=1, progress=False, **options)


@pytest.mark.parametrize(
    "call", ["dlnorm(k, 0, 1)", "dnchisqr(k, 3, 1)", "dinvgamma(k, 2, 1)", "dswald(k + 1, 1, 1, 1)"]
)
def test_a_density_as_a_function_is_zero_at_an_open_end(call):
    fit = sample(f"k ~ dbern(0.5)  density <- {call}", draws=20, dialect="jags")
    assert np.array_equal(fit["density"] > 0, fit["k"] == 1)
    assert np.array_equal(fit["density"] == 0, fit["k"] == 0)


def test_a_mass_as_a_function_is_zero_between_whole_numbers():
    fit = sample("k ~ dbern(0.5)  mass <- dnegbin(1 + k / 2, 0.4, 3)", draws=20, dialect="jags")
    np.testing.assert_allclose(fit["mass"], stats.nbinom.pmf(1 + fit["k"] / 2, 3, 0.4))


@pytest.mark.parametrize(
    "inequality",
    [
        "exp(log(k)) > 0",
        "0 < 2 * exp(3 * log(k))",
        "sqrt(exp(log(k))) > 0",
        "exp(log(k)) + exp(-1 / k) > 0",
        "ilogit(-log(k)) < 1",
        "phi(log(k)) > 0",
    ],
)
def test_a_strict_constraint_fails_where_a_function_reaches_its_limit(inequality):
    model = dsl.compile(f"model {{ k ~ dpois(1)  constrain {inequality} }}")
    assert model.log_density({"k": 0}) == -math.inf
    assert model.log_density({"k": 2}) == pytest.approx(stats.poisson.logpmf(2, 1))


@pytest.mark.parametrize(("inequality", "value"), [("exp(a) > 0", -900), ("ilogit(a) < 1", 900)])
def test_a_strict_constraint_holds_where_only_rounding_reaches_the_limit(inequality, value):
    model = dsl.compile(f"model {{ a ~ dnorm(0, 1.0E-6)  constrain {inequality} }}")
    assert model.log_density({"a": value}) == pytest.approx(stats.norm.logpdf(value, 0, 1000))


def test_a_count_that_is_kept_from_zero_through_its_logarithm():
    counts = sample("k ~ dpois(1)  constrain exp(log(k)) > 0")["k"]
    assert counts.min() == 1
    assert counts.mean() == pytest.approx(1 / -math.expm1(-1), abs=0.1)


@pytest.fixture(scope="module")
def bounded():
    """The data need top >= 9 and n >= 4."""
    text = "top ~ dunif(0, 50)  for (i in 1:3) { y[i] ~ dunif(0, top) }  n ~ dpois(5)  k ~ dbin(0.5, n)"
    return sample(text, {"y": [1, 2, 9], "k": 4})


@pytest.mark.parametrize("hypothesis", ["top < 5", "2 * top < 10", "n < 3", "n < 4", "n = 2"])
def test_a_hypothesis_that_the_data_rule_out_has_a_bayes_factor_of_zero(bounded, hypothesis):
    assert dsl.bayes_factor(bounded, hypothesis).value == 0


def test_rivals_that_the_data_rule_out(bounded):
    assert dsl.bayes_factor(bounded, "top > 10", "top < 5").value == math.inf
    with pytest.raises(dsl.Error, match="the data rule out both"):
        dsl.bayes_factor(bounded, "top < 4", "top < 5")


def test_a_strict_hypothesis_on_a_count_leaves_its_limit_out(bounded):
    # Given k, n - 4 is Poisson with mean 2.5.
    exact = stats.poisson.logsf(2, 2.5) - stats.poisson.logsf(6, 5)
    found = dsl.bayes_factor(bounded, "n > 6")
    assert found.log == pytest.approx(exact, abs=4 * found.error)


@pytest.mark.parametrize("hypothesis", ["top > 60", "top < 5, top > 6"])
def test_a_hypothesis_that_the_prior_rules_out_is_refused_as_such(bounded, hypothesis):
    with pytest.raises(dsl.Error, match="the prior rules"):
        dsl.bayes_factor(bounded, hypothesis)


def test_huge_draws_of_a_vague_prior_are_summarised_narrowly_and_quietly():
    fit = sample("tau ~ dgamma(0.001, 0.001)  v ~ dexp(tau)  b ~ dnorm(0, tau)")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        printed = repr(fit.summary())
    assert "e+" in printed and max(map(len, printed.split())) <= len("-1.234e+308")
