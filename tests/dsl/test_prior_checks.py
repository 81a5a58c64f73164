"""Sensitivity, recovery and calibration, on one conjugate model so that it is compiled once."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dsl

NORMAL = "model { mu ~ dnorm(centre, precision)  y ~ dnorm(mu, noise) }"
DATA = {"centre": 0, "precision": 1, "noise": 4, "y": 2}


def posterior(precision, noise, y=2):
    return stats.norm(noise * y / (precision + noise), (precision + noise) ** -0.5)


def fitted(**changes):
    return dsl.sample(dsl.compile(NORMAL, DATA | changes), seed=1, draws=20_000, progress=False)


@pytest.mark.parametrize(("prior", "likelihood"), [(1, 1), (0.5, 1), (1.5, 1), (1, 0.8), (1.2, 2)])
def test_power_scaling_matches_the_conjugate_posterior(prior, likelihood):
    row = dsl.power_scale(fitted(), prior=prior, likelihood=likelihood).loc["mu"]
    exact = posterior(prior, 4 * likelihood)
    assert row[["mean", "sd"]].tolist() == pytest.approx([exact.mean(), exact.std()], abs=0.012)
    assert row[["2.5%", "97.5%"]].tolist() == pytest.approx(exact.ppf([0.025, 0.975]), abs=0.04)


def test_powers_beyond_the_draws_are_refused():
    with pytest.raises(dsl.Error, match="too far from 1"):
        dsl.power_scale(fitted(), prior=30)


def cumulative_jensen_shannon(first, second):
    x = np.linspace(*first.ppf([1e-5, 1 - 1e-5]), 4000)
    distances = []
    for p, q in ((first.cdf(x), second.cdf(x)), (first.sf(x), second.sf(x))):
        divergence = p * np.log2(2 * p / (p + q)) + q * np.log2(2 * q / (p + q))
        distances.append(np.sqrt(divergence.sum() / (p + q).sum()))
    return max(distances)


def test_sensitivity_is_the_slope_of_the_exact_distance():
    row = dsl.sensitivity(fitted()).loc["mu"]
    for part, scaled in (("prior", posterior(1.01, 4)), ("likelihood", posterior(1, 4.04))):
        exact = cumulative_jensen_shannon(posterior(1, 4), scaled) / np.log2(1.01)
        assert row[part] == pytest.approx(exact, rel=0.15)
    assert row["diagnosis"] == "prior and data conflict"


@pytest.mark.parametrize(("precision", "diagnosis"), [(0.001, ""), (10_000, "prior dominates")])
def test_diagnoses(precision, diagnosis):
    assert dsl.sensitivity(fitted(precision=precision)).loc["mu", "diagnosis"] == diagnosis


def test_a_sweep_moves_posteriors_and_bayes_factors_without_compiling(monkeypatch):
    fitted()
    from dsl.backend.runtime import executables

    monkeypatch.setattr(executables, "compile_loop", lambda *_: pytest.fail("the sweep compiled a program"))
    null = "model { y ~ dnorm(0, noise) }"
    result = dsl.sweep(NORMAL, DATA, over={"precision": [0.01, 1, 10]}, against=null, seed=1)
    for precision in result.fits:
        row, exact = result.posteriors.loc[precision, "mu"], posterior(precision, 4)
        factor = stats.norm(0, np.sqrt(1 / precision + 0.25)).pdf(2) / stats.norm(0, 0.5).pdf(2)
        assert row["mean"] == pytest.approx(exact.mean(), abs=4 * row["mcse"])
        assert result.evidence.loc[precision, "bayes_factor"] == pytest.approx(factor, rel=0.02)


def test_a_sweep_over_alternative_priors():
    priors = {"flat": "theta ~ dunif(0, 1)", "near fair": "theta ~ dbeta(30, 30)"}
    result = dsl.sweep("coin_biased", "coin", priors=priors, against="coin_fair", seed=1)
    exact = [stats.betabinom(20, a, a).pmf(12) / stats.binom(20, 0.5).pmf(12) for a in (1, 30)]
    assert result.evidence["bayes_factor"].tolist() == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize(("name", "words"), [("precison", "Did you mean precision"), ("mu", "defined by")])
def test_a_sweep_needs_a_constant_that_the_model_uses(name, words):
    with pytest.raises(dsl.Error, match=words):
        dsl.sweep(NORMAL, DATA, over={name: [1, 2]})


def test_recovery_shows_the_shrinkage_that_theory_predicts():
    row = dsl.recover(NORMAL, DATA, fixed={"mu": 3}, repeats=50, seed=1).summary().loc["mu"]
    assert row["bias"] == pytest.approx(-0.6, abs=4 * 0.4 / np.sqrt(50))


def test_calibration_passes_the_true_model_and_fails_an_overconfident_one():
    right = dsl.calibrate(NORMAL, DATA, repeats=80, seed=1)
    table = right.table
    assert right.calibrated
    np.testing.assert_allclose(
        table["rank"], stats.norm.cdf(table["truth"], table["mean"], 5**-0.5), atol=0.04
    )
    wrong = NORMAL.replace("mu, noise", "mu, 6 * noise")
    assert not dsl.calibrate(NORMAL, DATA, fitted=wrong, repeats=80, seed=1).calibrated


def test_other_processes_give_the_same_result_and_discrete_ranks_are_uniform():
    model, data = "model { z ~ dbern(0.3)  y ~ dnorm(z, 1) }", {"y": 0}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        spread = dsl.calibrate(model, data, repeats=100, seed=1, executor=pool)
    pd.testing.assert_frame_equal(spread.table, dsl.calibrate(model, data, repeats=100, seed=1).table)
    assert spread.calibrated


def test_recovery_across_people_has_the_correlation_that_theory_predicts():
    """With equal variances between people and of the noise, truth and estimate correlate by 1/sqrt(2)."""
    model = """model { for (p in 1:300) { for (c in 1:2) {
      v[p, c] ~ dnorm(9 * c, 1)  y[p, c] ~ dnorm(v[p, c], 1) } } }"""
    fit = dsl.sample(
        model, {"y": np.random.default_rng(0).normal([9, 18], 2**0.5, (300, 2))}, seed=1, progress=False
    )
    found = dsl.recover(fit, repeats=2, monitor=["v", "v[, 2] - v[, 1]"], seed=1)
    table = found.by_parameter()
    assert list(table.index) == ["v[,1]", "v[,2]", "v[, 2] - v[, 1]"]
    assert table["correlation"].to_numpy() == pytest.approx(0.5**0.5, abs=0.07)
    panel = found.plot("v[,2]").axes[0]
    shown = found.table[found.table["parameter"] == "v[,2]"]
    np.testing.assert_allclose(panel.collections[-1].get_offsets(), shown[["truth", "mean"]])
