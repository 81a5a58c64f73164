"""`model.density()` and `sampler="nuts"`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import dsl

MODEL = """model { p ~ dbeta(2, 3)  odds <- p / (1 - p)  next ~ dbern(p)
    for (i in 1:3) { z[i] ~ dbern(p)  y[i] ~ dnorm(2 * z[i], 1) } }"""
Y = np.array([0.1, 1.7, 2.4])


def joint(p):
    return stats.beta.pdf(p, 2, 3) * np.prod(p * stats.norm.pdf(Y, 2) + (1 - p) * stats.norm.pdf(Y))


@pytest.mark.parametrize("double", [False, True])
def test_the_density_integrates_to_the_evidence_under_jit_grad_and_vmap(double):
    density = dsl.compile(MODEL, {"y": Y}).density()
    assert density.size == 1 and np.isfinite(density.log_density(density.initial_position(seed=1)))
    with jax.enable_x64(double):
        grid = jnp.linspace(-12, 12, 2401)[:, None]
        logs, slopes = jax.jit(jax.vmap(jax.value_and_grad(density.log_density)))(grid)
        values = jax.jit(jax.vmap(density.values))(grid)
    assert logs.dtype == grid.dtype and set(values) == {"p", "odds"}
    logs, weights = np.asarray(logs), np.exp(np.asarray(logs)) * 0.01
    evidence = integrate.quad(joint, 0, 1)[0]
    assert weights.sum() == pytest.approx(evidence, rel=1e-4)
    mean = integrate.quad(lambda p: p * joint(p), 0, 1)[0] / evidence
    assert weights @ np.asarray(values["p"]) / weights.sum() == pytest.approx(mean, rel=1e-4)
    assert np.asarray(slopes)[1:-1, 0] == pytest.approx(np.gradient(logs, 0.01)[1:-1], abs=2e-3)


def test_a_large_conjugate_model_keeps_its_coordinates_in_single_precision():
    y = np.random.default_rng(0).normal(size=600)
    text = """model { s ~ dexp(1)  m ~ dnorm(0, 1)  w ~ dnorm(m, 1)  for (i in 1:300) { u[i] ~ dnorm(0, s) }
        for (n in 1:600) { y[n] ~ dnorm(u[g[n]], 1 + u[g[n]]^2) } }"""
    groups = np.random.default_rng(1).permutation(600) % 300 + 1
    density = dsl.compile(text, {"y": y, "g": groups, "w": 1}).density()
    assert density.size == 302
    points = np.array([density.initial_position(seed) for seed in range(2)])
    gradients = jax.jit(jax.vmap(jax.grad(density.log_density)))
    single = np.asarray(gradients(points.astype("float32")))
    with jax.enable_x64():
        assert single == pytest.approx(np.asarray(gradients(points)), rel=1e-4, abs=1e-3)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("a ~ dnorm(0, 1)  k ~ dunif(0, 2)  y ~ dnorm(a + step(k - 1), 1)", "no gradient for k"),
        ("a ~ dnorm(0, 1)  k ~ dpois(20)  y ~ dnorm(a + k, 1)", "k is discrete"),
        ("a ~ dnorm(0, 1)  b ~ dnorm(0, 1)  y ~ dnorm(b + cut(a), 1)  w ~ dnorm(a, 1)", "cut at a"),
    ],
)
def test_an_unknown_without_a_gradient_is_named(body, words):
    model = dsl.compile(f"model {{ {body} }}", {"y": 1, "w": 1})
    with pytest.raises(dsl.Error, match=words):
        model.density()
    with pytest.raises(dsl.Error, match=words):
        dsl.sample(model, sampler="nuts")


def test_nuts_gives_the_posterior_and_can_be_extended():
    fit = dsl.sample(MODEL, {"y": Y}, sampler="nuts", seed=1, progress=False)
    mean = integrate.quad(lambda p: p * joint(p), 0, 1)[0] / integrate.quad(joint, 0, 1)[0]
    assert fit.converged and abs(fit["p"].mean() - mean) < 4.5 * fit.summary("p")["mcse"].item()
    assert fit["next"].mean() == pytest.approx(mean, abs=0.035)
    longer = fit.extend(1000, progress=False)
    np.testing.assert_array_equal(longer["p"][:, : fit.shape[1]], fit["p"])
    assert longer.converged
    with pytest.raises(dsl.Error, match='"auto" or "nuts"'):
        dsl.sample(MODEL, {"y": Y}, sampler="gibbs")
