"""`dsl.sample`'s arguments, and the fit that it returns."""

import math

import numpy as np
import pytest
from scipy import stats

import dsl
from dsl.backend.adaptation.approach import approach

NA = math.nan
# The far truncation changes no probability. It keeps `m` from being integrated out, so that chains run.
MODEL = """model {
  for (g in 1:2) {
    m[g] ~ dnorm(0, 1)
    for (k in 1:3) { y[g, k] ~ dnorm(m[g], 1) T(-99,) }
  }
  gap[2] <- m[2] - m[1]
  side ~ dbern(0.25)
}"""
DATA = {"y": [[1, 2, NA], [3, 4, 5]]}
short_runs = pytest.mark.filterwarnings("ignore::dsl.SamplingWarning")


def sample(**options):
    return dsl.sample(MODEL, DATA, **{"seed": 1, "progress": False} | options)


@pytest.fixture(scope="module")
def fit():
    return sample()


def test_indexing(fit):
    assert fit["y"].shape == (*fit.shape, 2, 3) and fit["m[2]"].shape == fit.shape
    assert np.array_equal(fit["y[1, 3]"], fit["y"][..., 0, 2]) and (fit["y[2,1]"] == 3).all()
    assert np.array_equal(fit["y[1,2:3]"], fit["y[1,]"][..., 1:])
    assert np.isnan(fit["gap[1]"]).all() and np.array_equal(fit["gap[2]"], fit["m[2]"] - fit["m[1]"])
    assert set(np.unique(fit["side"])) == {0, 1}


@pytest.mark.parametrize("key", ["M", "m[0]", "m[3]", "m[1,1]", "m[a]", "", 3])
def test_unknown_names_are_errors(fit, key):
    assert key not in fit
    with pytest.raises(dsl.Error):
        fit[key]


def test_summary_matches_the_exact_posterior(fit):
    table = fit.summary()
    assert list(table.index) == ["m[1]", "m[2]", "y[1,3]", "gap[2]", "side", "deviance"]
    exact = {"m[1]": (1, 1 / 3), "m[2]": (3, 1 / 4), "y[1,3]": (1, 4 / 3), "gap[2]": (2, 7 / 12)}
    for name, (mean, variance) in exact.items():
        row = table.loc[name]
        assert abs(row["mean"] - mean) < 4.5 * row["mcse"]
        assert row["sd"] == pytest.approx(math.sqrt(variance), rel=0.1)
        assert row["97.5%"] == pytest.approx(np.quantile(fit[name], 0.975))
    assert fit.converged and table.loc[["m[1]", "m[2]"], "ess_tail"].min() >= 400
    assert fit.timings.keys() == {"compile", "warmup", "sampling"}


def test_deviance_counts_the_observations(fit):
    logs = stats.norm.logpdf(DATA["y"], fit["m"][..., None])
    np.testing.assert_allclose(fit["deviance"], -2 * np.nansum(logs, axis=(2, 3)))


def test_deviance_counts_censoring_in_winbugs_only():
    prior, options = "model { z ~ dbern(0.5)  r <- 1 + z ", {"draws": 20, "progress": False}
    winbugs = dsl.sample(prior + "t ~ dexp(r) C(c, ) }", {"c": 2}, **options)
    np.testing.assert_allclose(winbugs["deviance"], 4 * winbugs["r"])
    jags = dsl.sample(prior + "t ~ dexp(r)  d ~ dinterval(t, 2) }", {"d": 1}, **options)
    assert (jags["deviance"] == 0).all() and (jags["t"] > 2).all()


def test_datatree(fit):
    tree = fit.to_datatree()
    assert tree["posterior"]["m"].dims[:2] == ("chain", "draw")
    assert np.array_equal(tree["posterior"]["m"], fit["m"])
    assert np.array_equal(tree["observed_data"]["y"], DATA["y"], equal_nan=True)
    joint = stats.norm.logpdf(fit["m"]).sum(axis=-1) - fit["deviance"] / 2
    np.testing.assert_allclose(tree["sample_stats"]["lp"], joint)


def test_a_seed_repeats_a_run_whatever_is_asked_first(fit):
    again = sample()
    for name in ("side", "y", "m"):
        assert np.array_equal(again[name], fit[name])
    assert not np.array_equal(sample(seed=2)["m"][:, :9], fit["m"][:, :9])


def test_a_short_run_says_that_it_has_not_converged():
    with pytest.warns(dsl.SamplingWarning, match=r"Not converged.*m\[\d\]"):
        short = sample(draws=21, chains=3, thin=2, monitor="gap")
    assert short["m"].shape == (3, 21, 2) and not short.converged
    assert list(short.summary().index) == ["gap[2]"]


@short_runs
def test_chains_start_from_partial_starting_values_and_still_visit_both_modes(monkeypatch):
    started = []

    def recording_approach(runner, settings, starts, *others):
        target = runner.target
        values = target.values(np.array(starts), settings)[0]
        started.extend(values[:, list(target.model.names(target.kept)).index("a")])
        return approach(runner, settings, starts, *others)

    monkeypatch.setattr("dsl.backend.sampling.ensemble.approach", recording_approach)
    model = "model { a ~ dnorm(0, 0.01)  b ~ dnorm(0, 1)  y ~ dnorm(pow(a, 2) + 0.001 * b, 100) }"
    inits = [{"a": 5}, {"a": -5, "b": NA}, {"a": -5}]
    fit = dsl.sample(model, {"y": 25}, inits=inits, chains=3, draws=50, seed=1, progress=False)
    np.testing.assert_allclose(started, [5, -5, -5])
    np.testing.assert_allclose(np.quantile(fit["a"], [0.1, 0.9], axis=1).T, [[-5, 5]] * 3, atol=0.1)


def test_impossible_starting_values_are_repaired():
    model = "model { a ~ dexp(1)  b ~ dexp(1)  constrain a + b < 1 }"
    fit = dsl.sample(model, inits=[{"a": 3, "b": 4}, {"a": -1}], seed=1, progress=False)
    assert (fit["a"] > 0).all() and (fit["a"] + fit["b"] < 1).all() and fit.converged


def test_impossible_data_name_their_statement():
    with pytest.raises(dsl.Error, match=r"line 2: no values were found.*y is 1"):
        dsl.sample("model { a ~ dunif(0, 1)\n y ~ dbern(a - 2) }", {"y": 1}, progress=False)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"chains": 0}, "chains"),
        ({"draws": 2.5}, "draws"),
        ({"seed": -1}, "seed"),
        ({"dialect": "stan"}, "dialect"),
        ({"monitor": ["gaps"]}, "Did you mean gap"),
        ({"inits": {"m": [[1, 2], [3, 4]]}}, "m has size"),
        ({"draws": 10**10}, "DSL_MAX_STORED_VALUES"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(dsl.Error, match=words):
        sample(**options)


def test_log_density_needs_every_unknown():
    model, values = dsl.compile(MODEL, DATA), {"m": [0, 1], "y": [[NA, NA, 0], [NA] * 3], "side": 1}
    expected = stats.norm.logpdf([0, 1, 1, 2, 0, 2, 3, 4]).sum() + math.log(0.25)
    assert model.log_density(values) == pytest.approx(expected)
    assert model.log_density(values | {"side": 0.5}) == -math.inf
    with pytest.raises(dsl.Error, match=r"needs a value for y\[1,3\]"):
        model.log_density({"m": [0, 1], "side": 1})
