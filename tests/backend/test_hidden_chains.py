"""The forward algorithm, against plain loops in logs and against elimination in rounds."""

import jax
import numpy as np
import pytest
from comparison import traced_density
from scipy import special, stats

import dsl
from dsl.backend.adaptation.start import first_settings
from dsl.backend.graph.namespace import JAX, NUMPY
from dsl.backend.passes.summing import hidden_chains
from dsl.backend.passes.summing.forward import FORWARD_SUM
from dsl.backend.xla import own_settings

TEXT = """model {
  for (i in 1:length(n)) {
    z[i, 1] ~ dcat(start)
    for (t in 2:n[i]) { z[i, t] ~ dcat(move[z[i, t - 1], ]) }
    for (t in 1:n[i]) { y[i, t] ~ dnorm(gap * z[i, t], 1) }
    %s
  }
  move[1, 1] <- p  move[1, 2] <- 1 - p  move[1, 3] <- 0
  for (k in 1:3) { move[2, k] <- 1 / 3  move[3, k] <- equals(k, 3) * p + equals(k, 1) * (1 - p) }
  p ~ dunif(0, 1)  gap ~ dnorm(0, 1)
}"""
LENGTHS = [12, 9, 5, 300]
Y = np.random.default_rng(0).normal(2, 1.5, (4, 300))
DATA = {"n": LENGTHS, "y": np.where(np.arange(300) < np.c_[LENGTHS], Y, np.nan), "start": [1, 0, 0]}


def compiled(text, data):
    (target,) = dsl.compile(text, data, dialect="jags").targets
    return target, any(getattr(step, "op", None) is FORWARD_SUM for step in target.density.code.code.steps)


def in_numpy(target, points):
    terms = target.density.evaluate(target.arguments(np.atleast_2d(points), first_settings(target)))
    return terms.sum(axis=1) + target.density.constant


@pytest.mark.parametrize(
    "extra",
    [
        "",
        "w[i] ~ dnorm(z[i, 1] - z[i, 4], 1)",
        "kind[i] ~ dbern(0.4)  for (t in 1:n[i]) { v[i, t] ~ dbern(0.1 + 0.2 * kind[i] * z[i, t]) }",
        "for (t in 1:n[i]) { seen[i, t] ~ dbern(p / z[i, t])  v[i, t] ~ dbern(0.1 + 0.7 * seen[i, t]) }",
    ],
    ids=["plain", "far link", "carried label", "side branches"],
)
def test_it_agrees_with_elimination(extra, monkeypatch):
    data = DATA | {"w": np.ones(4), "v": np.where(np.isnan(DATA["y"]), np.nan, Y > 2)}
    points = np.array([[0.7, 1.1], [-1.0, 0.2]])
    target, is_chain = compiled(TEXT % extra, data)
    monkeypatch.setattr(hidden_chains, "MOST_STATES", 1)
    in_rounds, still_chain = compiled(TEXT % extra, data)
    assert (is_chain, still_chain) == (True, False)
    np.testing.assert_allclose(in_numpy(target, points), in_numpy(in_rounds, points), rtol=1e-11)


def test_its_gradient_in_a_model():
    target, _ = compiled(TEXT % "", DATA | {"n": [12, 9, 5], "y": DATA["y"][:3, :12]})
    point, steps = np.array([0.7, 1.1]), 1e-6 * np.eye(2)
    with own_settings():
        function = jax.jit(jax.value_and_grad(traced_density(target)))
        value, slope = function(point, first_settings(target), target.density.arrays)
    assert float(value) + target.density.constant == pytest.approx(in_numpy(target, point)[0], rel=1e-11)
    expected = (in_numpy(target, point + steps) - in_numpy(target, point - steps)) / 2e-6
    np.testing.assert_allclose(slope, expected, rtol=1e-6)


def plain_loop(factors, own, plan):
    totals = []
    for chain, (continues, *rows) in enumerate(plan):
        weights = own[0, rows[0].astype(int)] if rows else own[chain]
        for step, logs in enumerate(weights):
            if not continues[step]:
                alpha = logs
                continue
            for link in factors[chain % len(factors), :, (step - 1) % factors.shape[2]]:
                alpha = special.logsumexp(alpha[:, None] + link, axis=0)
            alpha = alpha + logs
        totals.append(special.logsumexp(alpha))
    return np.array(totals)


@pytest.mark.parametrize(
    "shape", [(1, 2, 4, 3, 3), (2, 1, 2, 3, 3)], ids=["shared, in a table", "each its own"]
)
def test_it_stays_exact_where_mass_underflows(shape):
    """The last state can never be left or entered. It falls thousands of logs behind, and then wins."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=shape)
    factors[..., 2, :2] = factors[..., :2, 2] = -np.inf
    plan = np.array([[[0, 1, 1, 1, 1]]] * 2, float)
    if shape[0] == 1:
        plan = np.concatenate([plan, [[[0, 1, 2, 3, 4]], [[1, 0, 0, 4, 4]]]], axis=1)
    with own_settings():
        total = jax.jit(jax.value_and_grad(lambda *logs: FORWARD_SUM.apply(JAX, *logs, plan).sum(), (0, 1)))
        for size in (1, 2000):
            own = rng.normal(size=(shape[0], 5, 3))
            own[..., 2] += size * np.array([-1, -1, 0, 1, 2])
            expected = plain_loop(factors, own, plan)
            np.testing.assert_allclose(FORWARD_SUM.apply(NUMPY, factors, own, plan), expected, rtol=1e-12)
            value, slopes = total(factors, own)
            assert float(value) == pytest.approx(expected.sum(), rel=1e-12)
            changes = [rng.normal(size=logs.shape) for logs in (factors, own)]
            above, below = (
                plain_loop(factors + step * changes[0], own + step * changes[1], plan).sum()
                for step in (1e-5, -1e-5)
            )
            found = sum(np.vdot(slope, change) for slope, change in zip(slopes, changes, strict=True))
            assert found == pytest.approx((above - below) / 2e-5, rel=1e-5)


def test_states_are_recovered_with_their_exact_chances():
    text = """model { z[1] ~ dbern(0.5)  for (t in 2:60) { z[t] ~ dbern(0.1 + 0.7 * z[t - 1]) }
        for (t in 1:60) { y[t] ~ dnorm(2 * z[t], 1) } }"""
    y, move, weights = Y[0, :60] - 1, np.array([[0.9, 0.1], [0.2, 0.8]]), np.full(2, 0.5)
    for t, each in enumerate(y):
        weights = (weights @ move if t else weights) * stats.norm.pdf(each, [0, 2])
    fit = dsl.sample(text, {"y": y}, draws=5000, seed=1)
    assert fit["z[60]"].mean() == pytest.approx(weights[1] / weights.sum(), abs=0.015)


def test_a_state_that_underflows_is_still_drawn():
    text = """model { z[1] ~ dbern(0.5)  for (t in 2:10) { z[t] ~ dbern(z[t - 1]) }
        for (t in 1:10) { y[t] ~ dnorm(z[t], 1.0E4) } }"""
    y = np.array(
        [0, 0, 0, 0, 0, 1, 1, 1, 1, 1.0001]
    )  # the odds of z = 1 are e^-25000 half way, and e at the end
    z = dsl.sample(text, {"y": y}, draws=2000, seed=1)["z"]
    assert (z == z[..., :1]).all()
    assert z.mean() == pytest.approx(special.expit(1), abs=0.02)
