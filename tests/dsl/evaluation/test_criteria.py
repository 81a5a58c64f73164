"""Criteria from one fit, and the table that shows them."""

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import dsl
from dsl.cli import app

Y = np.random.default_rng(0).normal(0.5, 1, (10, 3))
MODEL = "model { for (i in 1:10) { for (j in 1:3) { y[i, j] ~ dnorm(mu, 1) } }  mu ~ dnorm(0, 1) }"
MEAN, VARIANCE = Y.sum() / 31, 1 / 31


@pytest.fixture(scope="module")
def fit():
    return dsl.sample(MODEL, {"y": Y}, draws=4000, seed=1, progress=False)


def test_pointwise_likelihood(fit):
    assert dsl.log_likelihood(fit)["y[4,2]"] == pytest.approx(stats.norm.logpdf(Y[3, 1], fit["mu"]))


def test_loo_is_exact_leave_one_out(fit):
    exact = stats.norm.logpdf(Y, (Y.sum() - Y) / 30, np.sqrt(1 + 1 / 30))
    assert dsl.loo(fit).pointwise["elpd"].to_numpy() == pytest.approx(exact.ravel(), abs=0.02)
    rows = [
        stats.multivariate_normal.logpdf(y, [(Y.sum() - y.sum()) / 28] * 3, np.eye(3) + 1 / 28) for y in Y
    ]
    assert dsl.loo(fit, by="i").elpd == pytest.approx(sum(rows), abs=0.1)


def test_loo_warns_of_an_observation_that_decides_the_posterior():
    with pytest.warns(dsl.EvaluationWarning, match="unreliable for y"):
        dsl.loo("model { y ~ dnorm(mu, 100)  mu ~ dnorm(0, 1) }", {"y": 1}, seed=1)


def test_waic_and_dic(fit):
    p = (VARIANCE * (Y - MEAN) ** 2 + VARIANCE**2 / 2).sum()
    assert dsl.waic(fit).elpd == pytest.approx(
        stats.norm.logpdf(Y, MEAN, np.sqrt(1 + VARIANCE)).sum() - p, abs=0.08
    )
    found = dsl.dic(fit)
    assert found.value == pytest.approx(-2 * stats.norm.logpdf(Y, MEAN).sum() + 60 / 31, abs=4 * found.error)
    assert dsl.dic(fit, penalty="variance").p == pytest.approx(fit["deviance"].var() / 2)


def test_posterior_predictive_has_the_predictive_spread_and_fills_gaps():
    y = np.where(np.arange(30).reshape(10, 3) == 4, np.nan, Y)
    replicates = dsl.posterior_predictive(MODEL, {"y": y}, seed=1)["y"]
    assert replicates.mean(axis=(0, 1)) == pytest.approx(np.full((10, 3), np.nansum(y) / 30), abs=0.07)
    assert replicates.var() == pytest.approx(1 + 1 / 30, abs=0.02)


def test_the_zeros_trick_is_not_replicated():
    with pytest.raises(dsl.Error, match="zeros or ones trick"):
        dsl.posterior_predictive("model { z ~ dpois(m * m + 1)  m ~ dnorm(0, 1) }", {"z": 0}, seed=1)


def test_compare_leaves_a_gap_with_its_reason(fit):
    flat = dsl.sample(MODEL.replace("dnorm(0, 1)", "dflat()"), {"y": Y}, seed=1, progress=False)
    found = dsl.compare({"<b>": fit, "flat": flat}, criteria=["evidence", "LOO", "aic"])
    assert found.table.loc["<b>", "evidence"] == dsl.evidence(fit).log
    assert found.table["aic"].to_numpy() == pytest.approx(2 - 2 * stats.norm.logpdf(Y, Y.mean()).sum())
    assert "No log evidence for flat: mu has an improper prior" in repr(found)
    assert "<b>" not in found._repr_html_()


def test_the_command_tells_models_from_data():
    arguments = [
        "compare",
        "coin_biased",
        "coin_fair",
        "coin.json",
        "--criteria",
        "evidence,nml",
        "--seed",
        "1",
    ]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0
    assert result.output.splitlines()[2].split() == ["coin_fair", "-2.12", "*", "0.716", "-2.12", "*"]
