"""Leaving an observation out must also forget what it said about discrete unknowns."""

import itertools

import numpy as np
import pytest
from scipy import stats

import dsl

GRID = (np.arange(4000) + 0.5) / 4000  # of the one continuous unknown, which is uniform
APART = np.array([0.2, 20.5, -0.7, 19.1, 20.3, 1.0, 0.4, 21.2])
MIXTURE = "model { for (i in 1:8) { z[i] ~ dbern(w)  y[i] ~ dnorm(20 * z[i], 1) }  w ~ dunif(0, 1) }"


def left_out(likelihood, units):
    """`likelihood` takes a mask of the observations that count, and gives its value over the grid."""
    everything = np.ones(len(units), bool)
    return [np.log(likelihood(everything).mean() / likelihood(units != u).mean()) for u in np.unique(units)]


def elpd(fit, **options):
    return dsl.loo(fit, **options).pointwise["elpd"].to_numpy()


def test_classes_that_are_far_apart():
    each = GRID[:, None] * stats.norm.pdf(APART, 20) + (1 - GRID[:, None]) * stats.norm.pdf(APART)
    fit = dsl.sample(MIXTURE, {"y": APART}, seed=1, progress=False)
    assert elpd(fit) == pytest.approx(left_out(lambda kept: each[:, kept].prod(1), np.arange(8)), abs=0.02)
    posterior = each.prod(axis=1) / each.prod(axis=1).sum()
    variances = posterior @ np.log(each) ** 2 - (posterior @ np.log(each)) ** 2
    assert dsl.waic(fit).elpd == pytest.approx((np.log(posterior @ each) - variances).sum(), abs=0.05)


def test_a_hidden_chain():
    model = """model { z[1] ~ dbern(0.5)  for (t in 2:8) { z[t] ~ dbern(ifelse(z[t - 1], stay, 1 - stay)) }
        for (t in 1:8) { y[t] ~ dnorm(20 * z[t], 1) }  stay ~ dunif(0, 1) }"""
    paths = np.array(list(itertools.product((0, 1), repeat=8)))
    stays = (np.diff(paths) == 0).sum(axis=1)
    prior = GRID[:, None] ** stays * (1 - GRID[:, None]) ** (7 - stays)
    emitted = stats.norm.pdf(APART, 20 * paths)
    exact = left_out(lambda kept: prior @ emitted[:, kept].prod(axis=1), np.arange(8))
    assert elpd(dsl.sample(model, {"y": APART}, seed=1, progress=False)) == pytest.approx(exact, abs=0.04)


def test_counts_that_the_data_bound_by_observation_and_by_site():
    model = """model { for (i in 1:6) { n[i] ~ dpois(4)  for (j in 1:2) { y[i, j] ~ dbin(p, n[i]) } }
        for (i in 1:6) { direct[i] ~ dbin(p, 3) }  p ~ dunif(0, 1) }"""
    y, direct = np.array([[3, 2], [1, 2], [4, 4], [2, 5], [3, 3], [1, 0]]), np.array([2, 3, 2, 1, 3, 2])
    n, p = np.arange(40)[:, None, None], GRID[::10, None, None, None]
    seen, sites = stats.binom.pmf(y, n, p), np.arange(6).repeat(3)

    def likelihood(kept):
        kept = kept.reshape(6, 3)  # each site has y[i, 1], y[i, 2] and direct[i]
        counts = (np.where(kept[:, :2], seen, 1).prod(axis=3) * stats.poisson.pmf(n[:, 0], 4)).sum(axis=1)
        return (counts * np.where(kept[:, 2], stats.binom.pmf(direct, 3, p[:, 0, 0]), 1)).prod(axis=1)

    fit = dsl.sample(model, {"y": y, "direct": direct}, seed=1, progress=False)
    names = [name for i in range(1, 7) for name in (f"y[{i},1]", f"y[{i},2]", f"direct[{i}]")]
    found = dsl.loo(fit).pointwise["elpd"][names].to_numpy()
    assert found == pytest.approx(left_out(likelihood, np.arange(18)), abs=0.03)
    assert elpd(fit, by="i") == pytest.approx(left_out(likelihood, sites), abs=0.03)


def test_a_node_that_cannot_be_summed_out_is_named():
    model = "model { k[1:2] ~ dmulti(p[], 100000)  y ~ dnorm(k[1], 1e-6) }"
    with pytest.warns(dsl.EvaluationWarning, match=r"conditional on k\["):
        dsl.waic(model, {"p": [0.5, 0.5], "y": 50_000}, seed=1)
