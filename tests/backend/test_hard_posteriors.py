"""Default runs on posteriors that defeat a plain sampler, against exact answers."""

import numpy as np
import pytest
from scipy import special, stats

import dsl
from dsl.backend.adaptation.diagnostics import mean_ess


def assert_mean(draws, exact):
    assert abs(draws.mean() - exact) < 4.5 * draws.std() / np.sqrt(mean_ess(draws[..., None])[0])


def test_group_effects_with_unknown_noise_mix_as_if_integrated_out():
    y = np.random.default_rng(0).normal(size=(20, 2)) + np.linspace(-3, 3, 20)[:, None]
    text = """model { for (i in 1:20) { u[i] ~ dnorm(0, between)
                              for (j in 1:2) { y[i, j] ~ dnorm(u[i], within) } }
        between ~ dgamma(1, 1)  within ~ dgamma(1, 1) }"""
    fit = dsl.sample(text, {"y": y}, seed=1, progress=False)
    between, within = np.exp(np.mgrid[-5:3:400j, -3:3:400j])[..., None]
    logs = stats.norm.logpdf(y.mean(axis=1), 0, np.sqrt(1 / between + 0.5 / within))
    logs += stats.norm.logpdf(y[:, 0] - y[:, 1], 0, np.sqrt(2 / within))
    weights = special.softmax(logs.sum(axis=-1, keepdims=True) + np.log(between * within) - between - within)
    assert_mean(fit["within"], (weights * within).sum())
    assert_mean(fit["u[1]"], (weights * 2 * within / (2 * within + between)).sum() * y[0].mean())
    assert fit.summary("within")["ess_bulk"].item() > 0.7 * fit["within"].size  # Gibbs sampling gives 0.35


def test_spike_and_slab():
    y = np.array([0.2, 1.5, 2.5, 4.0])
    text = """model { for (i in 1:4) { z[i] ~ dbern(0.5)  b[i] ~ dnorm(0, 0.1 * z[i] + 1.0E6 * (1 - z[i]))
        y[i] ~ dnorm(b[i], 1) } }"""
    fit = dsl.sample(text, {"y": y}, seed=1, progress=False)
    slab = special.expit(stats.norm.logpdf(y, 0, 11**0.5) - stats.norm.logpdf(y))
    assert fit.converged
    for i in range(4):
        assert_mean(fit["z"][..., i], slab[i])
        assert_mean(fit["b"][..., i], slab[i] * y[i] / 1.1)


@pytest.mark.filterwarnings("ignore::dsl.SamplingWarning")
def test_ordered_phases_on_a_wiggly_curve_are_not_trapped_at_the_far_end():
    grid = np.arange(0, 10_001, 20.0)
    dates = np.linspace(500, 2800, 24)
    text = """model {
        for (k in 1:9) { end[k] ~ dunif(0, 10000) }
        for (k in 1:8) { constrain end[k] < end[k + 1] }
        for (i in 1:24) { date[i] ~ dunif(end[phase[i]], end[phase[i] + 1])
                          y[i] ~ dnorm(interp.lin(date[i], grid, curve), 4.0E-4) } }"""
    data = {"grid": grid, "curve": grid + 60 * np.sin(grid / 25), "y": dates, "phase": np.arange(24) // 3 + 1}
    fit = dsl.sample(text, data, draws=200, warmup=200, seed=1, progress=False)
    assert np.abs(fit["date"].mean(axis=1) - dates).max() < 150


def test_modes_far_apart_get_their_true_shares():
    fit = dsl.sample("model { x ~ dnorm(0.1, 1)  y ~ dnorm(x * x, 25) }", {"y": 9}, seed=1, progress=False)
    x = np.linspace(-5, 5, 20_001)
    weights = special.softmax(stats.norm.logpdf(x, 0.1) + stats.norm.logpdf(9, x * x, 0.2))
    assert fit.converged
    assert_mean(fit["x"], weights @ x)


@pytest.mark.parametrize(
    ("call", "peak"),
    [
        ("dnorm(0.3, tau)", 1),
        ("dt(0.3, tau, 4)", 1),
        ("dlogis(0.3, tau)", 1),
        ("ddexp(0.3, tau)", 1),
        ("dlnorm(0.3, tau)", 1 / (1.5 * np.log(2))),
    ],
)
def test_a_truncated_density_stays_uniform_as_its_precision_underflows(call, peak):
    model = dsl.compile(f"model {{ y ~ {call} T(1, 2)  tau <- exp(u)  u ~ dunif(-2000, 0) }}", {"y": 1.5})
    for u in (-40, -100, -1500):
        assert model.log_density({"u": u}) == pytest.approx(np.log(peak / 2000), abs=1e-6)


def test_counts_that_bound_each_other_find_a_start():
    text = """model { n[1] ~ dpois(200)  s ~ dunif(0, 1)  f ~ dunif(0, 2)
        for (t in 2:20) { old[t] ~ dbin(s, n[t - 1])  young[t] ~ dpois(f * n[t - 1])
                          n[t] <- old[t] + young[t] }
        for (t in 1:20) { y[t] ~ dbin(0.8, n[t]) } }"""
    model = dsl.compile(text, {"y": np.arange(150, 250, 5)})
    for seed in range(3):
        assert np.isfinite(model.log_density(model.initial_values(seed)))


@pytest.mark.parametrize("seed", range(4))
def test_each_change_point_is_a_mode_of_its_own_and_all_are_found(seed):
    x = np.linspace(-1, 1, 21)
    y = 1 - 2 * np.maximum(x - 0.05, 0) - x  # bent half way between two candidates
    text = """model { k ~ dcat(p)  level ~ dnorm(0, 0.01)  for (j in 1:2) { b[j] ~ dnorm(0, 0.01) }
        for (i in 1:21) { y[i] ~ dnorm(level + b[1 + (i > k)] * (x[i] - x[k]), 1000) } }"""
    fit = dsl.sample(text, {"x": x, "y": y, "p": np.ones(21)}, seed=seed, progress=False)
    designs = (np.c_[np.ones(21), np.minimum(x - at, 0), np.maximum(x - at, 0)] for at in x)
    logs = [stats.multivariate_normal(cov=100 * d @ d.T + np.eye(21) / 1000).logpdf(y) for d in designs]
    chances = special.softmax(logs)
    assert np.sort(chances)[-2] > 0.01
    assert_mean(fit["k"], chances @ np.arange(1, 22))
