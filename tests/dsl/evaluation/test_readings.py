"""What is an observation and what restricts the prior: by structure, and the same for every tool."""

import math

import numpy as np
import pytest
from scipy import stats

import dsl

RATES = "a ~ dbeta(1, 1)  b ~ dbeta(1, 1)  k1 ~ dbin(a, 10)  k2 ~ dbin(b, 10)"
PEOPLE = "for (i in 1:3) { theta[i] ~ dnorm(0, 1)  x[i] ~ dnorm(theta[i], 1)  y[i] ~ dinterval(theta[i], 0) }"
LEARNER = """model { rate ~ dbeta(1, 1)  for (k in 1:K) { q[1, k] <- 0 }
  for (t in 1:T) { pick[t] ~ dcat(exp(3 * q[t, ]))  UPDATE } }"""
CHOSEN = "q[t + 1, pick[t]] <- q[t, pick[t]] + rate * (gain[t, pick[t]] - q[t, pick[t]])"


@pytest.mark.parametrize(
    "test",
    [
        "dbern(step(b - a))",
        "dbern(ifelse(b > a, 1, 0))",
        "dbern(1 - step(a - b))",
        "dbin(b > a, 1)",
        "dbern(equals(step(b - a), 1))",
        "dinterval(b, a)",
        "dinterval(b - a, 0)",
    ],
)
def test_every_spelling_of_an_order_restricts_the_prior(test):
    model, data = f"model {{ {RATES}  y ~ {test} }}", {"k1": 3, "k2": 7, "y": 1}
    assert dsl.simulate(model, data, seed=1)["a"].mean() == pytest.approx(1 / 3, abs=0.015)


@pytest.mark.parametrize("y", [[1, 1, 1], [1, 1, 0], [0, 0, 0]])
@pytest.mark.parametrize(
    "model",
    [
        "b ~ dnorm(0, 1)  for (i in 1:3) { y[i] ~ dbern(step(b - i)) }",
        "b ~ dnorm(0, 1)  x ~ dnorm(b, 1)  for (i in 1:3) { y[i] ~ dbern(step(b - i)) }",
        "b ~ dnorm(0, 1)  for (i in 1:3) { u[i] ~ dnorm(b, 1)  y[i] ~ dinterval(u[i], 0) }",
        "b ~ dnorm(0, 1)  for (i in 1:3) { y[i] ~ dbern(0.1 + 0.8 * step(b)) }",
        "b ~ dnorm(0, 1)  for (i in 1:3) { y[i] ~ dbern(0.9 * phi(b)) }",
        "b ~ dnorm(0, 1)  for (i in 1:3) { y[i] ~ dpois(i * exp(b)) }",
    ],
)
def test_responses_are_observations_whatever_their_values(model, y):
    simulation = dsl.simulate(f"model {{ {model} }}", {"y": y, "x": 3}, seed=1)
    assert simulation["b"].mean() == pytest.approx(0, abs=0.06)
    assert np.ptp(simulation["y[1]"]) > 0


def test_names_play_no_part():
    for name in ("oneback", "zeros", "dummy"):
        model = f"model {{ p ~ dbeta(1, 1)  for (i in 1:3) {{ {name}[i] ~ dbern(p * p) }} }}"
        assert dsl.simulate(model, {name: [1, 1, 1]}, seed=1)[name].mean() == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize(
    ("trick", "value"),
    [
        ("dpois(0.5 * pow(x - m, 2) + 1000)", 0),
        ("dpois(-log(m) + m * x)", 0),
        ("dpois(0.5 * log(m) + x / m)", 0),
        ("dbern(m * exp(-m * x) / 1000)", 1),
        ("dbern(exp(log(m) - m * x - 9))", 1),
    ],
)
def test_a_written_density_is_not_simulated_unless_it_is_declared_an_outcome(trick, value):
    model, data = f"model {{ m ~ dunif(0.5, 1)  z ~ {trick} }}", {"z": value, "x": 2}
    with pytest.raises(dsl.Error, match="zeros or ones trick"):
        dsl.simulate(model, data)
    assert "z" in dsl.simulate(model, data, observed="z").design.observed


def test_two_readings_are_refused_until_one_is_chosen():
    model, data = f"model {{ {PEOPLE} }}", {"x": [0, 0, 0], "y": [1, 1, 1]}
    for call in (dsl.simulate, dsl.evidence):
        with pytest.raises(dsl.Error, match=r"(?s)may be an observation or a restriction.*observed='y'"):
            call(model, data)
    assert dsl.simulate(model, data, keep="y", seed=1)["theta"].min() > 0
    assert dsl.simulate(model, data, observed="y", seed=1)["y"].mean() == pytest.approx(0.5, abs=0.02)
    exact = 3 * (stats.norm.logpdf(0, 0, 2**0.5) - math.log(2))
    assert dsl.evidence(model, data, observed="y", seed=1).log == pytest.approx(exact, abs=0.04)


@pytest.mark.parametrize("bound", ["5", "end"])
def test_censoring_is_data_at_a_number_or_a_name(bound):
    model = f"model {{ l ~ dgamma(2, 1)  t ~ dexp(l)  for (i in 1:4) {{ c[i] ~ dexp(l) I({bound}, ) }} }}"
    data = {"t": 6, "end": 5}
    assert dsl.evidence(model, data, seed=1).log == pytest.approx(math.log(2 / 27**3), abs=0.02)
    assert dsl.simulate(model, data, seed=1)["l"].mean() == pytest.approx(2, abs=0.1)


def test_a_censored_observation_counts_under_fixed_parameters():
    model = "model { for (i in 1:2) { t[i] ~ dexp(2) C(limit[i], ) } }"
    assert dsl.evidence(model, {"t": [1, None], "limit": [0, 3]}).log == pytest.approx(math.log(2) - 8)


def test_answers_that_are_all_correct_are_not_divided_out():
    model = "model { theta ~ dnorm(0, 1)  for (i in 1:4) { y[i] ~ dbern(step(theta - i + 2)) } }"
    assert dsl.evidence(model, {"y": [1] * 4}, seed=1).log == pytest.approx(stats.norm.logsf(2), abs=0.03)


@pytest.mark.parametrize(
    ("options", "update", "data_block"),
    [
        (2, "q[t + 1, 3 - pick[t]] <- q[t, 3 - pick[t]]", ""),
        (2, "q[t + 1, other[t]] <- q[t, other[t]]", "data { for (t in 1:T) { other[t] <- 3 - pick[t] } }"),
        (3, "for (j in 1:(K - 1)) { q[t + 1, rest[pick[t], j]] <- q[t, rest[pick[t], j]] }", ""),
    ],
)
def test_a_learner_that_updates_the_chosen_option_follows_its_own_choices(options, update, data_block):
    gain = np.random.default_rng(0).random((6, options))
    data = {"K": options, "T": 6, "pick": [1, 2] * 3, "gain": gain, "rest": [[2, 3], [1, 3], [1, 2]]}
    simulation = dsl.simulate(data_block + LEARNER.replace("UPDATE", f"{CHOSEN}  {update}"), data, seed=1)
    rate, picks = simulation["rate"][0], simulation["pick"][0].astype(int) - 1
    q, draws = np.zeros((4000, options)), np.arange(4000)
    for trial in range(6):
        chances = np.exp(3 * q) / np.exp(3 * q).sum(axis=1, keepdims=True)
        assert np.mean(picks[:, trial] == 0) == pytest.approx(chances[:, 0].mean(), abs=0.03)
        q[draws, picks[:, trial]] += rate * (gain[trial, picks[:, trial]] - q[draws, picks[:, trial]])
    np.testing.assert_allclose(simulation["q[7, ]"][0], q)


def test_known_states_beside_a_constant_first_one_are_no_trick():
    model = "model { p ~ dbeta(1, 1)  z[1] <- 1  for (t in 2:3) { z[t] ~ dbern(p * z[t - 1]) } }"
    assert dsl.simulate(model, {"z": [None, 1, 1]}, seed=1)["z[3]"].mean() == pytest.approx(1 / 3, abs=0.03)
