"""Evidence and Bayes factors against closed forms and quadrature."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import dsl

Y = np.array([0.3, 1.4, -0.2, 0.9, 1.1])
NORMAL = "model {{ for (i in 1:5) {{ y[i] ~ dnorm(mu, 1) }}  {} }}"
RATES = "model {{ for (j in 1:{0}) {{ k[j] ~ dbin(p[j], 10)  p[j] ~ dunif(0, 1) }}  {1} }}"


def log_integral(function, low, high):
    return math.log(integrate.quad(function, low, high, epsabs=0)[0])


def normal_evidence(prior, low=-12, high=12):
    return log_integral(lambda mu: stats.norm.pdf(Y, mu).prod() * prior(mu), low, high)


def check(found, exact, most_error=0.03):
    assert found.error < most_error
    assert found.log == pytest.approx(exact, abs=4 * found.error + 1e-9)


def ordered_evidence(k):
    """Uniform rates in increasing order."""
    grid, below = np.linspace(0, 1, 20001), 1.0
    for each in k:
        below = integrate.cumulative_trapezoid(stats.binom.pmf(each, 10, grid) * below, grid, initial=0)
    return math.log(below[-1]) + math.lgamma(len(k) + 1)


@pytest.fixture(scope="module")
def fit():
    """The far truncation keeps mu from being integrated out, which would leave nothing to estimate."""
    text = NORMAL.replace("(mu, 1)", "(mu, 1) T(-99,)").format("mu ~ dnorm(0, 1)  twice <- 2 * mu")
    return dsl.sample(text, {"y": Y}, seed=1, progress=False)


def test_each_method_on_a_normal_mean(fit):
    exact = normal_evidence(stats.norm.pdf)
    check(dsl.evidence(fit), exact)
    check(dsl.evidence(fit, method="smc"), exact)
    assert dsl.evidence(fit, method="laplace").log == pytest.approx(exact, abs=1e-6)
    bic = stats.norm.logpdf(Y, Y.mean()).sum() - math.log(5) / 2
    assert dsl.evidence(fit, method="bic").log == pytest.approx(bic)


@pytest.mark.filterwarnings("ignore:.*onverged")  # of 16 short runs, one may be just over the limit
def test_the_error_is_the_spread_over_seeds():
    model = dsl.compile(RATES.format(3, "").replace("10)", "10) T(0, 10)"), {"k": [0, 5, 9]})  # not conjugate
    found = [dsl.evidence(dsl.sample(model, draws=600, seed=seed, progress=False)) for seed in range(16)]
    z = np.array([(each.log + 3 * math.log(11)) / each.error for each in found])
    assert 0.5 < np.sqrt(np.mean(z**2)) < 1.6


@pytest.mark.parametrize("bound", ["T(0,)", "I(0,)", "constrain mu > 0", "one ~ dinterval(mu, 0)"])
def test_every_spelling_of_a_bounded_prior_is_normalised(bound):
    model = NORMAL.format(f"mu ~ dnorm(0, 1) {bound}  unused ~ dnorm(0, 1) I(1,)")
    found = dsl.evidence(model, {"y": Y, "one": 1}, seed=1)
    check(found, normal_evidence(stats.halfnorm.pdf, low=0))


@pytest.mark.parametrize(
    ("order", "data"),
    [
        ("constrain p[1] < p[2] < p[3]", {}),
        ("one ~ dbern(step(p[2] - p[1]) * step(p[3] - p[2]))", {"one": 1}),
        ("for (j in 1:2) { one[j] ~ dinterval(p[j + 1], p[j]) }", {"one": [1, 1]}),
    ],
)
def test_the_prior_mass_of_an_order_is_divided_out(order, data):
    found = dsl.evidence(RATES.format(3, order), {"k": [2, 6, 5]} | data, seed=1)
    check(found, ordered_evidence([2, 6, 5]))
    assert found.log_prior_mass == pytest.approx(-math.log(6), abs=0.01)


@pytest.mark.long
def test_an_order_too_rare_to_simulate():
    k = [1, 2, 2, 4, 5, 5, 7, 6, 8, 9]
    order = "for (j in 1:9) { constrain p[j] < p[j + 1] }"
    check(dsl.evidence(RATES.format(10, order), {"k": k}, seed=1), ordered_evidence(k))


def test_mutual_bounds():
    model = "model { k[1] ~ dbin(a, 10)  k[2] ~ dbin(b, 10)  a ~ dunif(0, b)  b ~ dunif(a, 1) }"
    check(dsl.evidence(model, {"k": [6, 4]}, seed=1), ordered_evidence([6, 4]))


def test_unnormalised_bounds_in_a_hierarchy_are_normalised_as_a_whole():
    model = "model { mu ~ dunif(-1, 1)  for (i in 1:2) { a[i] ~ dnorm(mu, 1) I(0,) }  y ~ dnorm(a[1], 1) }"

    def joint(mu):  # a[1] given y is normal around (mu + y) / 2
        return stats.norm.pdf(0.7, mu, 2**0.5) * stats.norm.cdf((mu + 0.7) / 2**0.5) * stats.norm.cdf(mu)

    exact = log_integral(joint, -1, 1) - log_integral(lambda mu: stats.norm.cdf(mu) ** 2, -1, 1)
    check(dsl.evidence(model, {"y": 0.7}, seed=1), exact)


@pytest.mark.parametrize(
    ("statements", "data"),
    [
        ("t[i] ~ dexp(rate) I(limit[i],)", {"limit": [0, 0, 3]}),
        ("t[i] ~ dexp(rate)  late[i] ~ dinterval(t[i], 3)", {"late": [0, 0, 1]}),
    ],
)
def test_a_censored_observation_is_data(statements, data):
    model = f"model {{ for (i in 1:3) {{ {statements} }}  rate ~ dexp(1) }}"
    check(dsl.evidence(model, {"t": [1, 2, None]} | data, seed=1), math.log(2 / 7**3))


def test_summed_out_classes():
    model = "model { for (i in 1:5) { z[i] ~ dbern(w)  y[i] ~ dnorm(2 * z[i], 1) }  w ~ dunif(0, 1) }"
    exact = log_integral(lambda w: (w * stats.norm.pdf(Y, 2) + (1 - w) * stats.norm.pdf(Y)).prod(), 0, 1)
    check(dsl.evidence(model, {"y": Y}, seed=1), exact)


def test_a_count_that_is_sampled_and_not_summed():
    model = "model { n ~ dpois(6)  y ~ dnorm(n, 1) }"
    exact = math.log(stats.poisson.pmf(n := np.arange(60), 6) @ stats.norm.pdf(4.4, n))
    check(dsl.evidence(model, {"y": 4.4}, seed=1), exact)


def test_a_simplex():
    model, k = "model { k[1:3] ~ dmulti(p[], 9)  p[1:3] ~ ddirch(a[]) }", [1, 3, 5]
    exact = stats.dirichlet_multinomial.logpmf(k, [1, 2, 3], 9)
    check(dsl.evidence(model, {"k": k, "a": [1, 2, 3]}, seed=1), exact)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NORMAL.format("mu ~ dflat()"), "mu has an improper prior"),
        (NORMAL.format("mu <- cut(m)  m ~ dnorm(0, 1)  y0 <- 1  y0 ~ dnorm(m, 1)"), "uses cut"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(dsl.Error, match=message):
        dsl.evidence(model, {"y": Y}, seed=1)


def test_both_labellings_of_a_mixture_count():
    model = """model { for (i in 1:6) { z[i] ~ dbern(w)  y[i] ~ dnorm(m[z[i] + 1], 1) }
        w ~ dunif(0, 1)  m[1] ~ dnorm(0, 0.01)  m[2] ~ dnorm(0, 0.01) }"""
    y = np.array([-8.5, -7.9, -7.4, -8.1, 8.1, 8.6])
    groups = [stats.multivariate_normal.logpdf(each, cov=np.eye(len(each)) + 100) for each in (y[:4], y[4:])]
    check(dsl.evidence(model, {"y": y}, seed=1), sum(groups) + special.betaln(5, 3) + math.log(2))


def test_truncated_data():
    def exact(y):
        return log_integral(
            lambda mu: (stats.norm.pdf(y, mu) / stats.norm.sf(-0.5, mu)).prod() * stats.norm.pdf(mu), -8, 8
        )

    model = NORMAL.format("mu ~ dnorm(0, 1)").replace("(mu, 1)", "(mu, 1) T(-0.5,)")
    fit = dsl.sample(model, {"y": Y}, seed=1, progress=False)
    check(dsl.evidence(fit), exact(Y))
    assert dsl.loo(fit).elpd == pytest.approx(
        sum(exact(Y) - exact(np.delete(Y, i)) for i in range(5)), abs=0.05
    )
    assert dsl.posterior_predictive(fit)["y"].min() >= -0.5


def test_a_registered_prior_needs_no_way_to_be_drawn():
    dsl.register_distribution("dtent", lambda x: -abs(x) - math.log(2))
    check(dsl.evidence(NORMAL.format("mu ~ dtent()"), {"y": Y}, seed=1), normal_evidence(stats.laplace.pdf))


def test_models_of_other_data_are_not_compared(fit):
    with pytest.raises(dsl.Error, match="do not observe the same data"):
        dsl.bayes_factor(fit, dsl.compile("coin_fair", {"k": 1, "n": 2}))


def test_savage_dickey_for_a_stochastic_and_a_deterministic_node(fit):
    posterior = stats.norm(Y.sum() / 6, 6**-0.5)
    check(dsl.bayes_factor(fit, "mu = 4"), posterior.logpdf(4) - stats.norm.logpdf(4))
    check(dsl.bayes_factor(fit, "0 == twice"), posterior.logpdf(0) - stats.norm.logpdf(0), 0.06)


def test_order_hypotheses():
    k = [2, 6, 5]
    fit = dsl.sample(RATES.format(3, ""), {"k": k}, seed=1, progress=False)
    for text in ("p[1] < p[2] < p[3]", "p[3] > p[2], p[1] <= p[2]"):
        check(dsl.bayes_factor(fit, text), ordered_evidence(k) + 3 * math.log(11))
    same = special.betaln(12, 10) - special.betaln(7, 5) - special.betaln(6, 6)
    assert dsl.bayes_factor(fit, "p[2] = p[3]").log == pytest.approx(same, abs=0.1)
