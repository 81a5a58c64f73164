"""Maximum-entropy, elicited and inherited priors. Each is judged by running the BUGS text that comes back."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import dsl


def draws_of(prior, name="theta"):
    return dsl.simulate(f"model {{ {prior} }}", draws=40_000, seed=1)[name].ravel()


def gap(draws, cdf):
    return stats.kstest(draws, cdf).statistic


def tilted(mean):
    """The density on (0, 1) that is proportional to exp(slope x)."""
    slope = optimize.brentq(lambda s: 1 / -np.expm1(-s) - 1 / s - mean, 0.01, 50)
    return lambda x: np.expm1(slope * x) / np.expm1(slope)


CUT = stats.truncnorm(-0.5, 3.5, 3, 2)


@pytest.mark.parametrize(
    ("constraints", "family", "cdf"),
    [
        ({"lower": 2, "upper": 5}, "uniform", stats.uniform(2, 3).cdf),
        ({"lower": 0, "mean": 3}, "exponential", stats.expon(0, 3).cdf),
        ({"upper": 5, "mean": 3}, "exponential", lambda x: np.exp((x - 5) / 2)),
        ({"mean": 123456.789, "sd": 0.002}, "normal", stats.norm(123456.789, 0.002).cdf),
        ({"lower": 0, "upper": 1, "mean": 0.7}, "exponential", tilted(0.7)),
        ({"lower": 0, "upper": 1, "mean": 0.001}, "exponential", stats.expon(0, 0.001).cdf),
        ({"lower": 2, "upper": 10, "mean": CUT.mean(), "sd": CUT.std()}, "normal", CUT.cdf),
        ({"mass": {(1, 3): 0.9}}, "normal", stats.norm(2, 1 / stats.norm.ppf(0.95)).cdf),
        (
            {"lower": 0, "upper": 1, "mode": 0.8, "sd": stats.beta(9, 3).std(), "family": "beta"},
            "beta",
            stats.beta(9, 3).cdf,
        ),
        (
            {"lower": 0, "upper": 10, "mass": {(4, 6): 0.5, (2, 8): 0.9}},
            "steps",
            lambda x: np.interp(x, [0, 2, 4, 6, 8, 10], [0, 0.05, 0.25, 0.75, 0.95, 1]),
        ),
    ],
)
def test_known_maximum_entropy_solutions(constraints, family, cdf):
    prior = dsl.maxent(**constraints)
    draws = draws_of(prior)
    assert prior.family == family
    np.testing.assert_allclose(prior.distribution.cdf(draws[:100]), cdf(draws[:100]), atol=1e-4)
    assert gap(draws, cdf) < 0.01


def test_no_gamma_with_the_same_mass_has_more_entropy():
    best = dsl.maxent(lower=0, mass={(1, 10): 0.9}, family="gamma").distribution
    rivals = stats.gamma(np.linspace(1, 10, 200)[:, None], scale=np.linspace(0.2, 4, 200))
    enough = rivals.cdf(10) - rivals.cdf(1) >= 0.9
    assert best.cdf(10) - best.cdf(1) == pytest.approx(0.9, abs=1e-5)
    assert 0 <= best.entropy() - rivals.entropy()[enough].max() < 0.01


@pytest.mark.parametrize(
    ("constraints", "words"),
    [
        ({"sd": 1}, "where this prior lies"),
        ({"mean": 1}, "do not limit the spread"),
        ({"lower": 0, "upper": 1, "mode": 0.3}, "mode alone"),
        ({"lower": 0, "upper": 1, "mean": 2}, "between 0 and 1"),
        ({"lower": 0, "upper": 1, "mean": 0.5, "sd": 0.6}, "meets these constraints"),
        ({"lower": 0, "upper": 1, "mass": {(0, 0.5): 0.3, (0.1, 0.4): 0.6}}, "contradict"),
        ({"lower": 1, "upper": 0}, "below the upper"),
        ({"mean": 0, "sd": 1, "family": "beta"}, "one of normal"),
        ({"mean": 0, "sd": 1, "name": "a b"}, "not the name of a node"),
    ],
)
def test_impossible_constraints(constraints, words):
    with pytest.raises(dsl.Error, match=words):
        dsl.maxent(**constraints)


@pytest.mark.parametrize(
    ("bounds", "family", "truth"),
    [
        ({}, "normal", stats.norm(-40, 3)),
        ({"lower": 0}, "gamma", stats.gamma(3, scale=200)),
        ({"lower": 0}, "lognormal", stats.lognorm(5, scale=0.01)),
        ({"lower": 1, "upper": 7}, "beta", stats.beta(2, 9, 1, 6)),
    ],
)
def test_quantiles_give_back_their_distribution(bounds, family, truth):
    prior = dsl.elicit("theta", {p: truth.ppf(p) for p in (0.05, 0.25, 0.5, 0.95)}, **bounds)
    assert prior.family == family
    assert gap(draws_of(prior), truth.cdf) < 0.01


def test_quantiles_of_an_observable():
    """Its variance is the prior's plus the noise's."""
    model = "model { mu ~ dnorm(0, 1.0E-6)  y ~ dnorm(mu, 1 / 9) }"
    quantiles = {p: stats.norm(100, 5).ppf(p) for p in (0.1, 0.5, 0.9)}
    prior = dsl.elicit("mu", quantiles, of="y", model=model, data={"y": 0})
    assert gap(draws_of(prior, "mu"), stats.norm(100, 4).cdf) < 0.02


def test_quantiles_that_no_prior_can_give_are_flagged():
    with pytest.warns(UserWarning, match="misses one of the quantiles"):
        dsl.elicit("mu", {0.1: -0.1, 0.9: 0.1}, of="y", model="model { mu ~ dnorm(0, 1)  y ~ dnorm(mu, 1) }")


def test_a_posterior_becomes_a_prior():
    prior = dsl.prior_from(dsl.sample("coin_biased", "coin", seed=1, draws=5000, progress=False))
    assert gap(draws_of(prior), stats.beta(13, 9).cdf) < 0.02


def test_a_joint_posterior_keeps_its_correlation_and_bounds():
    model = "model { a ~ dlnorm(0, 1)  b[1] ~ dnorm(0, 1)  m <- log(a) + b[1]  y ~ dnorm(m, 4) }"
    fit = dsl.sample(model, {"y": 2}, seed=1, draws=5000, progress=False)
    simulation = dsl.simulate(dsl.with_priors(fit.model, dsl.prior_from(fit)), draws=40_000, seed=1)
    free = np.log(simulation["a"][0]), simulation["b[1]"][0]
    covariance = np.linalg.inv([[5, 4], [4, 5]])
    np.testing.assert_allclose(np.cov(free), covariance, atol=0.04)
    np.testing.assert_allclose(np.mean(free, axis=1), covariance @ [8, 8], atol=0.04)


def test_a_new_prior_takes_its_place_in_the_loop():
    prior = dsl.maxent("alpha[i]", lower=0, upper=1, mean=0.7)
    simulation = dsl.simulate(
        dsl.with_priors("retention_individual", prior, "retention"), draws=20_000, seed=1
    )
    assert gap(simulation["alpha"].ravel(), tilted(0.7)) < 0.01
    assert gap(simulation["beta"].ravel(), stats.uniform().cdf) < 0.01


def test_new_priors_leave_the_rest_of_the_text_but_not_its_comments():
    model = "var a[2]; data { m <- 3 } model { for (i in 1:2) { a[i] ~ dnorm(m, 1) } # vague\n}"
    changed = dsl.with_priors(model, "# " + "long " * 50 + "\na[i] ~ dnorm(m, 100)")
    assert "vague" not in changed.program.source.text
    assert changed.log_density({"a": [3, 3.1]}) == pytest.approx(stats.norm(3, 0.1).logpdf([3, 3.1]).sum())


def test_a_misspelt_prior_is_refused():
    with pytest.raises(dsl.Error, match="Did you mean theta"):
        dsl.with_priors("coin_biased", "thetta ~ dbeta(2, 2)", "coin")


def test_partition_finds_the_share_of_each_pattern():
    model = "model { p[1] ~ dbeta(2, 1)  p[2] ~ dunif(0, 1) }"
    simulation = dsl.simulate(model, draws=20_000, seed=1)
    table = dsl.partition(simulation, "p", "p[1]")
    assert table["share"].to_dict() == pytest.approx({"p[2] < p[1]": 2 / 3, "p[1] < p[2]": 1 / 3}, abs=0.012)
    assert table.loc["p[2] < p[1]", "p[1] 50%"] == pytest.approx(stats.beta(3, 1).median(), abs=0.012)
    shares = dsl.partition(simulation, lambda draw: draw["p"] > 0.5)["share"]
    assert shares[[(True, False)]].item() == pytest.approx(3 / 8, abs=0.012)


def test_complexity_is_the_share_of_outcomes_that_a_model_allows():
    masses = np.sort(stats.binom(20, 0.5).pmf(np.arange(21)))[::-1]
    exact = {"coin_biased": 0.95, "coin_fair": np.interp(0.95, masses.cumsum(), np.arange(1, 22)) / 21}
    for model, share in exact.items():
        assert dsl.complexity(dsl.simulate(model, "coin", draws=100_000, seed=1)) == pytest.approx(
            share, abs=0.005
        )
    normal = dsl.simulate("model { y ~ dnorm(0, 1) }", {"y": 0}, draws=100_000, seed=1)
    assert dsl.complexity(normal, within=(-50, 50)) == pytest.approx(2 * special.ndtri(0.975) / 100, rel=0.02)
    with pytest.raises(dsl.Error, match="within="):
        dsl.complexity(normal)


GRID = """model { p[1:2] ~ ddirch(w)
  for (i in 1:N) { for (j in 1:2) { a[i, j] ~ dunif(0, 1) }  b[i] ~ dunif(0, 1) } }"""


def test_one_elements_prior_is_replaced_and_the_others_keep_theirs():
    priors = ["a[2, 1] ~ dunif(5, 6)", dsl.maxent("b[3]", lower=7, upper=8), "gap <- b[3] - b[1]"]
    model = dsl.with_priors(GRID, priors, {"N": 4, "w": [1, 1]})
    simulation = dsl.simulate(model, {"N": 5}, draws=1, seed=1)
    np.testing.assert_array_equal(np.floor(simulation["a"][0, 0]), [[0, 0], [5, 0], [0, 0], [0, 0], [0, 0]])
    np.testing.assert_array_equal(np.floor(simulation["b"][0, 0]), [0, 0, 7, 0, 0])
    assert simulation["gap"] == simulation["b[3]"] - simulation["b[1]"]
    with pytest.raises(dsl.Error, match="is one node"):
        dsl.with_priors(model, "p[1] ~ dunif(0, 1)")
