"""Edges at which a rewrite could change the posterior, against closed forms and JAGS."""

import math

import numpy as np
import pytest
from sampled import Sampled
from scipy import stats

import dsl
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
