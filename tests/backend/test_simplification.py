"""How a model is spelt does not decide how it is sampled."""

import numpy as np
import pytest
from sampled import Sampled
from scipy import stats

import dsl

PRIORS = "for (j in 1:2) { plain[j] ~ dnorm(0, 1)  t[j] ~ dgamma(0.001, 0.001)  ridge[j] ~ dnorm(0, t[j]) }"
SWITCHES = [
    "use[1] * plain[j] + use[2] * ridge[j]",
    "inprod(use[], c(plain[j], ridge[j]))",
    "ifelse(use[1] == 1, plain[j], ridge[j])",
    "plain[j] * pow(ridge[j], use[2])",
    "plain[j] + (1 - use[1]) * sqrt(t[j]) * ridge[j] / 2",
    "plain[j] + use[2] * ridge[j] / sqrt(t[j])",
]


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_prior_that_the_data_switch_off_is_drawn_forwards(switch):
    body = f"{PRIORS}  for (j in 1:2) {{ y[j] ~ dnorm({switch}, 1) }}"
    sampled = Sampled(body, {"use": [1, 0], "y": [1, 2]})
    assert sorted(sampled.forward) == ["ridge[1]", "ridge[2]", "t[1]", "t[2]"]
    assert sampled.log_density([[0.5, 3]]) == pytest.approx(stats.norm.logpdf([0.5, 3, 0.5, 1]).sum())


def test_single_elements_are_switched_off_and_new_data_switch_them_on():
    sampled = Sampled(
        f"{PRIORS}  for (i in 1:3) {{ y[i] ~ dnorm(inprod(x[i, ], ridge[]), 1) }}",
        {"x": [[1, 0], [2, 0], [0, 0]], "y": [1, 2, 3]},
    )
    assert sorted(sampled.forward) == ["plain[1]", "plain[2]", "ridge[2]", "t[2]"]
    model = sampled.model.with_data({"x": [[1, 0], [2, 0], [0, 1]]})
    assert len(model.targets[0].unknowns) == 4


def test_zero_over_a_count_that_may_be_zero_stays_undefined():
    model = dsl.compile("model { k ~ dpois(1)  y ~ dnorm(use / k, 1) }", {"use": 0, "y": 1})
    assert model.log_density({"k": 0}) == -np.inf < model.log_density({"k": 1})


def test_zeros_in_a_covariate_do_not_shape_the_program():
    text = """model { for (j in 1:3) { b[j] ~ dnorm(0, 1) }
        for (i in 1:40) { y[i] ~ dpois(exp(b[1] + b[2] * x[i] + b[3] * x[i] * w[i] + offset[i])) } }"""
    rng = np.random.default_rng(0)
    first, second = (
        dsl.compile(text, {name: rng.integers(0, 2, 40) for name in ("x", "w", "y", "offset")}) for _ in "12"
    )
    assert first.targets[0].density.code == second.targets[0].density.code


@pytest.mark.parametrize("seed", range(12))
def test_masks_change_no_value(seed):
    rng = np.random.default_rng(seed)
    mask = (rng.random((4, 9)) < rng.choice([0.05, 0.15, 0.5])) * rng.choice([1, 1, -2], (4, 9))
    b, z, on = rng.normal(size=9), rng.integers(0, 2, 9), mask[:, 0] != 0
    model = dsl.compile(
        """model { for (j in 1:9) { b[j] ~ dnorm(0, 1)  z[j] ~ dbern(0.5) }  s[1] <- 0
        for (i in 1:4) { s[i + 1] <- on[i] * s[i] + inprod(mask[i, ], b[]) - sum(mask[i, ] * z[])
        y[i] ~ dnorm(ifelse(on[i], b[i], s[i + 1]) + prod(pow(z[], abs(mask[i, ]))), 1) } }""",
        {"mask": mask, "on": on, "y": np.zeros(4)},
    )
    s = [0]
    for row, keep in zip(mask, on, strict=True):
        s.append(keep * s[-1] + row @ (b - z))
    means = np.where(on, b[:4], s[1:]) + (z ** np.abs(mask)).prod(axis=1)
    expected = stats.norm.logpdf([*b, *means]).sum() + 9 * np.log(0.5)
    assert model.log_density({"b": b, "z": z}) == pytest.approx(expected)


PLACE = np.array([2, 3, 1])
NEXT = (PLACE[None, :] == PLACE[:, None] + 1) * 1.0  # each item's neighbour above
RANKS = {"above": NEXT, "below": NEXT.T, "top": PLACE == 3, "bottom": PLACE == 1, "one": [1, 1, 1]}
RANKS |= {"place": PLACE, "ones": np.ones((3, 3)), "zero": [0, 0, 0], "y": [0.5, -1, 2]}
LOW, HIGH = "inprod(x[], below[k, ]) - 500 * bottom[k]", "sum(x[] * above[k, ]) + 500 * top[k]"
EACH_PAIR = "for (j in 1:3) { ones[k, j] ~ dbern(%s) }"
ORDERS = {
    "dinterval": f"one[k] ~ dinterval(x[k], c({LOW}, {HIGH}))",
    "one-sided dinterval": f"one[k] ~ dinterval(x[k], {LOW})",
    "dinterval of a difference": f"one[k] ~ dinterval(x[k] - ({LOW}), 0)",
    "constrain": f"constrain {LOW} < x[k]",
    "a contrast": "constrain inprod(x[], above[k, ]) - (1 - top[k]) * x[k] >= 0",
    "ones trick": f"one[k] ~ dbern(step(x[k] - ({LOW})) * step({HIGH} - x[k]))",
    "logic": f"one[k] ~ dbern(x[k] > {LOW} && x[k] < {HIGH})",
    "zeros": f"zero[k] ~ dbern(x[k] < {LOW} || x[k] > {HIGH})",
    "ifelse": f"one[k] ~ dbern(ifelse(x[k] < {LOW}, 0, 1))",
    "all pairs, with signs": EACH_PAIR % "step((place[k] - place[j]) * (x[k] - x[j]))",
    "a masked power": EACH_PAIR % "pow(step(x[j] - x[k]), above[k, j])",
    "a masked failure": EACH_PAIR % "1 - above[k, j] * (1 - step(x[j] - x[k]))",
    "bounds": f"I({LOW}, {HIGH})",
}


@pytest.mark.parametrize("spelling", ORDERS)
def test_an_order_that_a_mask_picks_out_is_kept_by_a_bijection(spelling):
    body = f"for (k in 1:3) {{ x[k] ~ dnorm(0, 1) {ORDERS[spelling]}  y[k] ~ dnorm(x[k], 1) }}"
    sampled = Sampled(body, RANKS, "winbugs" if spelling == "bounds" else None)
    positions = np.random.default_rng(0).normal(0, 0.5, (50, 3))
    x = sampled.values(positions)
    assert not sampled.without_gradient and np.isfinite(sampled.log_density(positions)).all()
    assert ((x["x[3]"] < x["x[1]"]) & (x["x[1]"] < x["x[2]"])).all()
    assert len(sampled.target.order.low) == 2


@pytest.mark.parametrize(
    ("constraint", "holds"),
    [
        ("one ~ dbern(step(2 * (j - k) - 2))", lambda j, k: j - k >= 1),
        ("one ~ dbern(1 - step(k - j))", lambda j, k: k < j),
        ("constrain 0.1 * j > 0.3", lambda j, k: 0.1 * j > 0.3),
        ("constrain 2 - j > 0", lambda j, k: j < 2),
        ("constrain j - k - 1 < 0", lambda j, k: j <= k),
        ("constrain j + k < 3", lambda j, k: j + k < 3),
        ("constrain 2 * j < k", lambda j, k: 2 * j < k),
    ],
)
def test_a_restated_inequality_keeps_its_ties(constraint, holds):
    sampled = Sampled(f"j ~ dbin(0.5, 4)  k ~ dbin(0.3, 4)  {constraint}", {"one": 1})
    j, k = np.mgrid[:5, :5]
    mass = (stats.binom.pmf(j, 4, 0.5) * stats.binom.pmf(k, 4, 0.3))[holds(j, k)].sum()
    assert sampled.log_density([[]]) == pytest.approx(np.log(mass))


def with_mean(mean):
    body = f"""a ~ dnorm(0, 1)  for (j in 1:2) {{ b[j] ~ dnorm(0, 1) }}  s ~ dgamma(2, 2)
    k ~ dunif(1990, 2020)  z ~ dbern(0.5)  for (i in 1:12) {{ y[i] ~ dnorm({mean}, 1) }}"""
    return Sampled(body, {"x": np.linspace(1985, 2025, 12), "y": np.zeros(12), "on": np.arange(12) % 2})


@pytest.mark.parametrize(
    "mean",
    [
        "ifelse(a < b[1], b[1], a)",
        "ifelse(phi(a + b[1] * on[i]) < 1.0E-5, 1.0E-5, phi(a + b[1] * on[i]))",
        "a + b[1] * step(x[i] - k) * (x[i] - k)",
        "on[i] * z * step(x[i] - k) * pow(k - x[i], 2)",
        "a + b[1 + step(x[i] - k)] * (x[i] - k)",
        "ifelse(x[i] < k, b[1] * x[i], b[1] * k + b[2] * (x[i] - k))",
        "step(k - x[i]) * exp(a * x[i] / 2000) + step(x[i] - k) * exp(a * k / 2000)",
        "ifelse(a < 1, 0, ifelse(a > 2, log(2), log(a)))",
        "ifelse(a > 0 && a < s, a * (s - a), 0)",
        "dnorm(on[i], a, 1 / s^2) + dgamma(s, 2, exp(a)) + dbin(1, 0.1 + 0.8 * phi(a), 3)",
    ],
)
def test_sides_that_meet_keep_the_gradient(mean):
    assert with_mean(mean).without_gradient == []


@pytest.mark.parametrize(
    ("mean", "sliced"),
    [
        ("ifelse(a < 0, 0.001, a)", ["a"]),
        ("step(x[i] - k) * (a + b[1] * (x[i] - k))", ["k"]),
        ("step(x[i] - k) * (x[i] - k) + 0.01 * step(x[i] - k)", ["k"]),
        ("step(a - 3) * step(b[1] - 3) * step(b[2] - 3) * step(s - 30) * z", ["a", "b", "s"]),
        ("step(1.0E-4 - abs(x[i] - k))", ["k"]),
        ("round(s)", ["s"]),
        ("trunc(s) + pow(s - trunc(s), 2)", ["s"]),  # continuous, but it turns in too many places to probe
        ("interp.lin(k, x[], on[])", ["k"]),  # continuous, but a gradient leads only to the next wiggle
        ("dunif(on[i] + 1, 0, s)", ["s"]),
    ],
)
def test_a_true_jump_is_still_sliced(mean, sliced):
    assert with_mean(mean).without_gradient == sliced


def test_one_small_lake_on_a_habitat_mask_is_a_jump():
    land = np.ones((30, 30))
    land[17, 8] = 0
    body = "u ~ dunif(1, 31)  v ~ dunif(1, 31)  on_land ~ dbern(land[trunc(u), trunc(v)])"
    assert Sampled(body, {"land": land, "on_land": 1}).without_gradient == ["u", "v"]


def test_a_kink_within_a_recurrence_has_the_right_gradient():
    rewards = np.array([1, 0, 0, 1, 1, 0, 1, 0])
    sampled = Sampled(
        """up ~ dlogis(0, 1)  down ~ dlogis(0, 1)  start ~ dnorm(0, 1)  q[1] <- start
        for (t in 1:8) { q[t + 1] <- q[t] + ilogit(ifelse(r[t] > q[t], up, down)) * (r[t] - q[t])
        y[t] ~ dnorm(q[t + 1], 1) }""",
        {"r": rewards, "y": rewards / 2},
    )
    at, steps = np.array([0.3, -0.4, 0.6]), 1e-6 * np.eye(3)
    assert not sampled.without_gradient
    expected = (sampled.log_density(at + steps) - sampled.log_density(at - steps)) / 2e-6
    np.testing.assert_allclose(sampled.traced(at)[1], expected, atol=1e-6)


def test_a_kink_that_shows_only_near_the_priors_centre():
    """A surplus-production model: with a capacity near 1, both sides would be at their floor."""
    growth = "log(max(P[t - 1] + 0.3 * P[t - 1] * (1 - P[t - 1]) * %s - 50 / K, 0.005))"
    sampled = Sampled(
        f"""K ~ dlnorm(7, 1)  P[1] ~ dlnorm(0, 9)  for (t in 2:9) {{ y[t] ~ dlnorm(log(P[t]), 9)
        P[t] ~ dlnorm(ifelse(P[t - 1] > 0.25, {growth % 1}, {growth % "4 * P[t - 1]"}), 9) }}""",
        {"y": np.ones(9)},
    )
    assert not sampled.without_gradient


def test_pieces_that_meet_only_while_their_knots_are_in_order():
    sampled = Sampled(
        """for (j in 1:2) { k[j] ~ dunif(0, 10) }  constrain k[1] < k[2]
        for (i in 1:9) { y[i] ~ dnorm(ifelse(i < k[1], k[1], ifelse(i < k[2], i, k[2])), 1) }""",
        {"y": np.arange(9)},
    )
    assert not sampled.without_gradient
