"""Edges at which a rewrite could change the posterior, against closed forms and JAGS."""

import math

import numpy as np
import pytest
from sampled import Sampled
from scipy import special, stats

import dsl
from dsl.backend.adaptation.start import position_from
from dsl.backend.graph.program import Program

TWO = "for (k in 1:2) { b[k] ~ dnorm(0, 1) }"


def possible(body, data, **values):
    return dsl.compile(f"model {{ {body} }}", data).log_density(values) > -math.inf


@pytest.mark.parametrize(
    "restriction",
    [
        "constrain step(b[1]) + step(b[2]) > 0",
        "constrain step(-b[1]) * step(-b[2]) < 1",
        "constrain abs(step(b[1]) - step(b[2])) > 0",
        "constrain sqrt(step(b[1]) + step(b[2])) / exp(b[1]) > 0",
        "one ~ dinterval(step(b[1]) + step(b[2]), 0)",
    ],
)
def test_a_strict_inequality_holds_at_the_end_of_a_range(restriction):
    assert possible(f"{TWO}  {restriction}", {"one": 1}, b=[1, -1])
    assert not possible(f"{TWO}  {restriction}", {"one": 1}, b=[-1, -1])


def test_a_precision_that_underflows_is_still_positive():
    sampled = Sampled("t ~ dgamma(0.001, 0.001)  y ~ dnorm(0, t)", {"y": 1})
    assert np.isfinite(sampled.log_density([-20])).all()


@pytest.mark.parametrize(
    "test",
    ["step(v[k])", "v[k] < 0", "v[k] != 1", "equals(v[k], 1)", "ifelse(v[k], 1, 0)", "v[k] > 0 || k < 0"],
)
def test_an_undefined_value_in_a_test_has_no_density(test):
    body, data = f"k ~ dpois(2)  y ~ dbern(0.1 + 0.8 * ({test}))", {"y": 0, "v": [1, -1]}
    assert [possible(body, data, k=k) for k in range(4)] == [False, True, True, False]


@pytest.mark.parametrize(
    "test", ["k < 3 && v[k] > 0", "k > 2 || v[k] > 0", "ifelse(k < 3, step(v[k]), 0)", "(k < 3) * step(v[k])"]
)
def test_an_undefined_value_that_is_not_used_is_harmless(test):
    assert possible(f"k ~ dpois(2)  y ~ dbern(0.1 + 0.8 * ({test}))", {"y": 0, "v": [1, -1]}, k=3)


@pytest.mark.parametrize(
    "mean",
    [
        "used[i] * exp(b * dose[i])",
        "exp(b * dose[i]) * b * used[i] / b",
        "ifelse(used[i], exp(b * dose[i]), 0)",
        "step(10 - b * dose[i]) * exp(b * dose[i])",
        "used[i] * (exp(b * dose[i]) + sqrt(10 - b * dose[i]) - sqrt(10 - b))",
        "min(exp(b * dose[i]), 100) - 100 * (1 - used[i])",
    ],
)
def test_a_masked_overflow_leaves_the_density_and_its_gradient(mean):
    data = {"y": [0, 2], "used": [0, 1], "dose": [999, 1]}
    sampled = Sampled(f"b ~ dnorm(0, 1)  for (i in 1:2) {{ y[i] ~ dnorm({mean}, 1) }}", data)
    value, gradient = sampled.traced([1])
    assert value == pytest.approx(stats.norm.logpdf([1, 0, 2 - math.e]).sum())
    assert gradient == pytest.approx(-1 + (2 - math.e) * math.e)


def test_a_summed_state_that_overflows_leaves_the_others():
    sampled = Sampled("b ~ dnorm(0, 1.0E-6)  z ~ dbern(0.5)  y ~ dnorm(z * b * exp(b), 1)", {"y": 1})
    value, gradient = sampled.traced([900])
    assert value == pytest.approx(stats.norm.logpdf(900, 0, 1000) + math.log(0.5) + stats.norm.logpdf(1))
    assert gradient == pytest.approx(-900e-6)


def test_a_masked_division_by_a_value_that_underflows():
    masked = Sampled("t ~ dgamma(0.001, 0.001)  y ~ dnorm(step(t - 1) * (1 / sqrt(t)), 1)", {"y": 1})
    value, gradient = masked.traced([-18])
    assert value == pytest.approx(masked.log_density([-18])[0]) and np.isfinite([value, *gradient]).all()


def test_ordinary_products_are_not_guarded():
    sampled = Sampled(
        """s ~ dunif(0, 5)  for (j in 1:2) { b[j] ~ dt(0, 1 / s^2, 4) }
        for (i in 1:3) { y[i] ~ dpois(exp(inprod(x[i, ], b[]))) }""",
        {"y": [1, 2, 3], "x": [[1, 0], [1, 1], [1, 0]]},
    )
    assert not any(step.op.guarded for step in sampled.target.density.program.code.steps)


ROUNDED_BY_JAGS = [
    (0.15, 1, 0.2),
    (0.25, 1, 0.2),
    (0.35, 1, 0.4),
    (0.45, 1, 0.4),
    (2.5, 0, 2),
    (-2.5, 0, -2),
    (25, -1, 20),
    (1.005, 2, 1),
    (2.675, 2, 2.67),
]


@pytest.mark.parametrize(("x", "digits", "rounded"), ROUNDED_BY_JAGS)
def test_dround_breaks_ties_as_jags_does(x, digits, rounded):
    body, data = "k ~ dpois(1)  y ~ dround(k * x, digits)", {"x": x, "digits": digits}
    bound = dsl.compile(f"model {{ {body} }}", data).bound
    (value,) = Program(bound.graph, [bound.variables["y"]], [bound.unknowns]).evaluate(1, [np.ones((1, 1))])
    assert value == pytest.approx(rounded)
    neighbours = rounded + np.array([-1, 0, 1]) * 10.0**-digits
    assert [possible(body, data | {"y": y}, k=1) for y in neighbours] == [False, True, False]


@pytest.mark.parametrize(("y", "counts"), [(20, range(15, 26)), (30, range(26, 35))])
def test_a_rounded_count_keeps_the_ties_that_are_its_own(y, counts):
    body = "k ~ dpois(25)  y ~ dround(k, -1)"
    assert [k for k in range(10, 40) if possible(body, {"y": y}, k=k)] == list(counts)


def test_an_observed_sum_is_not_solved_to_a_fraction():
    sampled = Sampled("a ~ dpois(3)  b ~ dpois(3)  h <- a / 2  y ~ dsum(h, b)", {"y": 4})
    a = np.arange(10)
    expected = stats.poisson.logpmf(a, 3) + stats.poisson.logpmf(4 - a / 2, 3)
    np.testing.assert_allclose(sampled.log_density(a + 0.5), expected)


def test_a_one_way_bound_on_a_prediction_leaves_its_bound_alone():
    sampled = Sampled("a ~ dnorm(0, 1)  y ~ dnorm(a, 1)  b ~ dnorm(0, 1) I(a, )", {"y": 0.5})
    values, weights, _ = sampled.on_grid(np.linspace(-8, 8, 200))
    assert weights @ values["a"] == pytest.approx(0.25)
    assert sampled.forward == ["b"] and len(sampled.model.targets) == 1
    assert all((start := sampled.model.initial_values(seed))["b"] > start["a"] for seed in range(5))


def test_a_bounded_prediction_tells_nothing_about_parameters_that_its_bound_is_linked_to():
    body = "a ~ dnorm(0, 1)  m ~ dnorm(0, 1)  b ~ dnorm(m, 1) I(a, )  y ~ dnorm(%s, 1)"
    linked, apart = (Sampled(body % mean, {"y": 1}).model for mean in ("a + m", "a"))
    assert not linked.roles.censored and len(linked.targets) == 1
    assert apart.roles.censored and len(apart.targets) == 2


def test_a_one_way_bound_is_a_cut_and_a_mutual_one_is_not():
    model = dsl.compile(
        """model { a ~ dt(0, 1, 4)  y ~ dnorm(a, 1)  b ~ dnorm(0, 1) I(a, c)  c ~ dnorm(0, 1) I(b, )
        w ~ dnorm(c, 1) }""",
        {"y": 0.5, "w": -1},
        dialect="winbugs",
    )
    assert [model.bound.names(np.sort(target.unknowns)) for target in model.targets] == [["a"], ["b", "c"]]


def test_a_one_way_bound_that_defines_no_distribution_is_refused():
    text = "model { a ~ dnorm(0, 1)  b ~ dnorm(0, 1) C(a, )  y ~ dnorm(a + b, 1) }"
    with pytest.raises(dsl.Error, match=r"(?s)no distribution.*T\(a, \).*constrain a < b"):
        dsl.compile(text, {"y": 1}).explain()


Y = np.array([0.3, 1.1, -0.2, 0.9])
OBSERVED = "for (i in 1:4) { y[i] ~ dnorm(mu, 1) }"


@pytest.mark.parametrize(
    ("prior", "log_height"),
    [
        ("dunif(-1.0E20, 1.0E20)", -math.log(2e20)),
        ("dunif(-1.0E8, 1.0E300)", -math.log(1e300)),
        ("dflat() I(-1.0E20, 1.0E20)", 0),
        ("dflat() I(-1.0E20, )", 0),
        ("dflat() I(, 1.0E20)", 0),
        ("dunif(-10, 1.0E20)", -math.log(1e20)),
        ("dunif(-1.0E20, 10)", -math.log(1e20)),
        ("dnorm(3, 1.0E-12) T(-1.0E20, 1.0E20)", stats.norm.logpdf(0, 0, 1e6)),
    ],
)
def test_far_bounds_lose_no_digits(prior, log_height):
    sampled = Sampled(f"mu ~ {prior}  {OBSERVED}", {"y": Y})
    values, weights, log_mass = sampled.on_grid(np.linspace(-8, 8, 4000))
    assert weights @ values["mu"] == pytest.approx(Y.mean())
    assert weights @ (values["mu"] - Y.mean()) ** 2 == pytest.approx(1 / 4)
    likelihood = stats.norm.logpdf(Y, Y.mean()).sum() + 0.5 * math.log(2 * math.pi / 4)
    assert log_mass == pytest.approx(likelihood + log_height)


def test_a_wide_uniform_is_uniform_out_to_its_ends():
    sampled = Sampled("mu ~ dunif(-1.0E10, 3.0E10)  y ~ dnorm(mu, 1.0E-40)", {"y": 0})
    values, weights, _ = sampled.on_grid(np.linspace(-3e11, 3e11, 2000))
    assert weights @ values["mu"] == pytest.approx(1e10)
    assert weights @ (values["mu"] - 1e10) ** 2 == pytest.approx(16e20 / 12)


def test_an_order_within_far_bounds():
    sampled = Sampled(
        "for (k in 1:2) { m[k] ~ dunif(-1.0E20, 1.0E20)  y[k] ~ dnorm(m[k], 1) }  constrain m[1] < m[2]",
        {"y": [0, 0]},
    )
    values, weights, _ = sampled.on_grid(*[np.linspace(-18, 8, 200)] * 2)
    assert weights @ values["m[2]"] == pytest.approx(1 / math.sqrt(math.pi), rel=1e-5)


LONG_AXIS = np.sinh(np.linspace(-10, 10, 1500))


@pytest.mark.parametrize(
    ("body", "mass"),
    [
        ("p ~ dbeta(0.01, 0.01) I(0.5, )  y ~ dbin(p, 5)", stats.beta.sf(0.5, 5.01, 0.01)),
        ("p ~ dbeta(0.01, 0.01) I(, 0.3)  y ~ dbin(1 - p, 5)", stats.beta.sf(0.7, 5.01, 0.01)),
        ("p ~ dbeta(0.01, 0.01)  y ~ dbin(p, 5)  constrain p > 0.9", stats.beta.sf(0.9, 5.01, 0.01)),
    ],
)
def test_a_bounded_haldane_prior_keeps_its_mass_at_the_end(body, mass):
    evidence = special.betaln(5.01, 0.01) - special.betaln(0.01, 0.01) + math.log(mass)
    assert Sampled(body, {"y": 5}, "winbugs").on_grid(LONG_AXIS)[2] == pytest.approx(evidence, abs=1e-4)


@pytest.mark.parametrize(
    ("prior", "cdf"),
    [
        ("dgamma(0.001, 0.001)", lambda x: stats.gamma.cdf(x, 0.001, scale=1000)),
        ("dchisqr(0.002)", lambda x: stats.chi2.cdf(x, 0.002)),
        ("dweib(0.002, 1)", lambda x: stats.weibull_min.cdf(x, 0.002)),
        ("dlnorm(0, 1.0E-6)", lambda x: stats.lognorm.cdf(x, 1000)),
    ],
)
def test_a_bounded_prior_keeps_its_mass_where_the_value_underflows(prior, cdf):
    sampled = Sampled(f"t ~ {prior} I(, 10)  y ~ dnorm(t, 1.0E-20)", {"y": 0}, "winbugs")
    expected = math.log(cdf(10)) + stats.norm.logpdf(0, 0, 1e10)
    assert sampled.on_grid(LONG_AXIS)[2] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("order", ["p[1] < p[2]", "p[2] < p[1]"])
@pytest.mark.parametrize("prior", ["dbeta(0.02, 0.02)", "dbeta(0.3, 0.1) T(0.2, 0.9)", "dgamma(0.03, 1)"])
def test_an_order_of_two_equal_priors_has_half_the_mass(prior, order):
    sampled = Sampled(f"p[1] ~ {prior}  p[2] ~ {prior}  constrain {order}")
    axis = 10 * np.sinh(np.linspace(-4.6, 4.6, 500))
    assert sampled.on_grid(axis, axis)[2] == pytest.approx(math.log(0.5), abs=0.01)


@pytest.mark.parametrize(
    "prior",
    ["dunif(-1.0E20, 1.0E20)", "dunif(-1.0E20, 3)", "dgamma(0.01, 1) T(, 3)", "dbeta(0.1, 0.1) T(0.1, )"],
)
def test_starting_values_are_mapped_back_to_their_coordinates(prior):
    sampled = Sampled(f"mu ~ {prior}  {OBSERVED}", {"y": Y})
    values = np.full(sampled.target.graph.size, 0.25)
    position = position_from(sampled.target, sampled.settings, values, np.zeros(1))
    assert sampled.values(position[None])["mu"] == pytest.approx(0.25, rel=1e-12)


@pytest.mark.parametrize(
    ("prior", "is_hidden"),
    [
        ("dnorm(0, 1)", True),
        ("dt(0, 1, 3) T(-2, 2)", True),
        ("dunif(-2, 2)", True),
        ("dnorm(0.1, 1)", False),
        ("dnorm(m, 1)", False),
        ("dnorm(0, 1) T(-1, 2)", False),
        ("dunif(-1, 2)", False),
    ],
)
def test_abs_hides_a_sign_only_if_the_prior_is_symmetric(prior, is_hidden):
    sampled = Sampled(f"m ~ dnorm(0, 1)  d ~ {prior}  y ~ dnorm(abs(d), 4)", {"y": 1})
    assert bool(sampled.target.mirrors.hidden) == is_hidden


@pytest.mark.parametrize(
    ("second", "copies"), [("dnorm(0, 1)", 2), ("dnorm(0.1, 1)", 1), ("dlogis(0, 1)", 1)]
)
def test_sort_hides_an_order_only_if_the_priors_are_the_same(second, copies):
    body = f"u[1] ~ dnorm(0, 1)  u[2] ~ {second}  s[1:2] <- sort(u[])  y ~ dnorm(s[1], 1)"
    mirrors = Sampled(body, {"y": 1}).target.mirrors
    assert not mirrors.hidden and math.exp(mirrors.log_copies) == pytest.approx(copies)


@pytest.mark.parametrize("limits", ["", "I(-1, 2)", "I(, 2)", "I(-1.0E20, 2)", "I(-1, 1.0E20)"])
@pytest.mark.parametrize("order", ["constrain m < x", "constrain x < m"])
def test_a_node_that_is_ordered_with_its_own_mean(limits, order):
    sampled = Sampled(f"m ~ dnorm(0, 1) I(-1, 2)  x ~ dnorm(m, 4) {limits}  {order}", dialect="winbugs")
    low, high = (-1 if "(-1," in limits else -np.inf), (2 if "2)" in limits else np.inf)
    m = np.linspace(-1, 2, 2001)
    within = stats.norm.cdf(high, m, 0.5) - 0.5 if "m < x" in order else 0.5 - stats.norm.cdf(low, m, 0.5)
    _, _, log_mass = sampled.on_grid(*[np.linspace(-25, 25, 200)] * 2)
    assert log_mass == pytest.approx(np.log(np.trapezoid(stats.norm.pdf(m) * within, m)), abs=1e-4)
    by_cell = np.full(sampled.target.graph.size, np.nan)
    by_cell[sampled.target.kept] = sampled.target.values(np.array([[0.3, -0.6]]), sampled.settings)[0][0]
    assert position_from(sampled.target, sampled.settings, by_cell, np.zeros(2)) == pytest.approx([0.3, -0.6])


def test_a_hidden_sign_is_drawn_afresh():
    sampled = Sampled("d ~ dnorm(0, 1)  y ~ dnorm(abs(d), 100)", {"y": 2})
    draws = sampled.target.shuffled(np.full((400, 1), 2.0), np.random.default_rng(0))
    assert set(draws.ravel()) == {-2, 2} and stats.binomtest(int((draws > 0).sum()), 400).pvalue > 1e-4


def test_far_bounds_on_a_node_with_an_unknown_precision():
    body = "t ~ dgamma(3, 3)  mu ~ dnorm(1, t) I(-1.0E20, 1.0E20)  y ~ dnorm(mu, 1.0E-20)"
    values, weights, _ = Sampled(body, {"y": 0}, "winbugs").on_grid(*[np.linspace(-12, 12, 300)] * 2)
    assert weights @ values["mu"] == pytest.approx(1, abs=1e-3)
    assert weights @ np.abs(values["mu"] - 1) == pytest.approx(stats.t(6).expect(abs), abs=2e-3)
