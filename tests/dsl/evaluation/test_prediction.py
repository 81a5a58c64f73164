"""Predictions for other data, against what follows from the fit's own draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import dsl

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"who": np.repeat(list("ABCD"), 6), "x": RNG.normal(10, 1, 24), "y": RNG.normal(0, 1, 24)}
)
PEOPLE = """model { mu ~ dflat()  b ~ dnorm(0, 1)  s ~ dunif(0.5, 2)
  for (p in 1:P) { v[p] ~ dnorm(mu, 1 / s^2) }
  for (i in 1:24) { m[i] <- v[who[i]] + b * (x[i] - mean(x[]))  y[i] ~ dnorm(m[i], 4) } }"""


def sample(model, data):
    return dsl.sample(model, data, seed=1, progress=False, draws=1000)


def is_standard_normal(values):
    return stats.kstest(np.ravel(values), "norm").pvalue > 1e-4


@pytest.fixture(scope="module")
def fit():
    return sample(PEOPLE, [TABLE, {"P": 4}])


def test_known_people_keep_their_parameters_and_others_come_from_their_group(fit):
    found = dsl.predict(fit, pd.DataFrame({"who": ["Zoe", "C", "Abe"], "x": [1.0, 2, 3]}), seed=1)
    assert found["y"].shape == (4, 1000, 3)
    np.testing.assert_array_equal(found['v["C"]'], fit["v[3]"])
    np.testing.assert_allclose(found["m[2]"], fit["v[3]"] + fit["b"] * (2 - TABLE.x.mean()))
    np.testing.assert_allclose(found["m[1]"], found['v["Zoe"]'] + fit["b"] * (1 - TABLE.x.mean()))
    for name in ("Zoe", "Abe"):
        assert is_standard_normal((found[f'v["{name}"]'] - fit["mu"]) / fit["s"])
    assert is_standard_normal(2 * (found["y"] - found["m"]))
    assert list(found.summary("y").index) == ["y[1]", "y[2]", "y[3]"]
    assert set(found.to_datatree()["predictions"].data_vars) == {"v", "y"}


def test_the_same_rows_can_have_new_people_or_fewer_draws(fit):
    same = dsl.predict(fit, TABLE, seed=1)
    np.testing.assert_allclose(same["m"], fit["m"])
    np.testing.assert_array_equal(same["y"], dsl.predict(fit, seed=1)["y"])
    assert is_standard_normal((dsl.predict(fit, new="v")["v[1]"] - fit["mu"]) / fit["s"])
    assert dsl.posterior_predictive(fit, TABLE.head(2))["y"].shape == (4, 1000, 2)
    assert dsl.predict(fit, draws=7)["y"].shape == (1, 7, 24)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ({"who": ["A"]}, {}, "lack x"),
        ({"whom": ["A"]}, {}, "uses none of whom"),
        (None, {"new": "vv"}, "no stochastic node called vv"),
        (None, {"new": "mu"}, "cannot be drawn"),
    ],
)
def test_refusals(fit, data, options, words):
    with pytest.raises(dsl.Error, match=words):
        dsl.predict(fit, data, **options)


def test_a_data_block_follows_the_new_rows_with_the_fitted_scaling():
    model = """data { N <- length(y)  for (i in 1:N) { z[i] <- (x[i] - mean(x)) / sd(x) }  centre <- mean(y) }
      model { a ~ dnorm(centre, 1)  b ~ dnorm(0, 1)
        for (i in 1:N) { m[i] <- a + b * z[i]  y[i] ~ dnorm(m[i], 1) } }"""
    fit = sample(model, TABLE[["x", "y"]])
    found = dsl.predict(fit, {"x": [12, 13]})
    np.testing.assert_allclose(found["m[2]"], fit["a"] + fit["b"] * (13 - TABLE.x.mean()) / TABLE.x.std())


def test_a_trials_class_belongs_to_its_row_and_a_covariate_stays_as_given():
    model = """model { w ~ dbeta(1, 1)  centre ~ dnorm(0, 1)
      for (i in 1:N) { x[i] ~ dnorm(centre, 1)  z[i] ~ dbern(w)  y[i] ~ dnorm(x[i] + 20 * z[i], 1) } }"""
    fit = sample(model, {"N": 4, "x": [0, 1, 0, None], "y": [20, 1, 0, 0]})
    assert (dsl.predict(fit)["z[1]"] == 1).all()
    found = dsl.predict(fit, {"x": [5, None]})
    assert found["z[1]"].mean() == pytest.approx(1 / 3, abs=0.03)
    assert is_standard_normal(found["y[1] - 5 - 20 * z[1]"])
    assert is_standard_normal(found["x[2]"] - fit["centre"])


def test_a_series_runs_freely_or_goes_on_from_its_past():
    fit = sample(
        "model { d ~ dnorm(0, 1)  for (t in 2:T) { y[t] ~ dnorm(y[t - 1] + d, 1) } }",
        {"T": 3, "y": [10, 12, 19]},
    )
    assert is_standard_normal((dsl.predict(fit, {"T": 5})["y[5]"] - 10 - 4 * fit["d"]) / 2)
    assert is_standard_normal((dsl.predict(fit, {"T": 7}, keep="y")["y[7]"] - 19 - 4 * fit["d"]) / 2)


def test_a_learner_runs_on_its_own_choices():
    model = """model { rate ~ dbeta(1, 1)  q[1, 1] <- 0  q[1, 2] <- 0
      for (t in 1:3) { pick[t] ~ dcat(exp(3 * q[t, ]))
        q[t + 1, pick[t]] <- q[t, pick[t]] + rate * (gain[t] - q[t, pick[t]])
        q[t + 1, 3 - pick[t]] <- q[t, 3 - pick[t]] } }"""
    fit = sample(model, {"pick": [1, 1, 1], "gain": [1, 0, 1]})
    picks = dsl.predict(fit, {"gain": [1, 1, 1, 1]})["pick"]
    assert picks.shape == (4, 1000, 4)
    assert (picks[..., 1] == 1).mean() == pytest.approx(0.5, abs=0.03)
    assert (picks[..., 1] == picks[..., 0]).mean() == pytest.approx(
        special.expit(3 * fit["rate"]).mean(), abs=0.03
    )


def test_new_people_meet_their_constraints():
    model = """model { m ~ dnorm(0, 1)  for (p in 1:P) { a[p] ~ dnorm(m, 1)  b[p] ~ dnorm(m, 1)
      constrain a[p] < b[p]  y[p] ~ dnorm(a[p] + b[p], 1) } }"""
    fit = sample(model, {"P": 2, "y": [0, 1]})
    found = dsl.predict(fit, {"P": 30})
    np.testing.assert_array_equal(found["a[1:2]"], fit["a"])
    assert stats.kstest(found["b[30] - a[30]"].ravel() / 2**0.5, "halfnorm").pvalue > 1e-4


@pytest.mark.parametrize("start", ["ifelse(first[i], 0, last[i])", "(1 - first[i]) * last[i]"])
def test_each_person_in_a_long_table_starts_afresh(start):
    model = f"""model {{ last[1] <- 0
      for (i in 1:6) {{ m[i] <- {start}  y[i] ~ dnorm(m[i], 1)  last[i + 1] <- y[i] }} }}"""
    found = dsl.simulate(model, {"y": [0] * 6, "first": [1, 0, 0] * 2}, seed=1)
    np.testing.assert_array_equal(found["m"][0], (found["y"][0] * [1, 1, 0, 1, 1, 0])[:, np.arange(6) - 1])
    assert is_standard_normal(found["y[6]"] / 3**0.5)
