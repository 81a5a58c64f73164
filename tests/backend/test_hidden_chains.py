"""The forward algorithm, against a plain loop and against elimination in rounds."""

import jax
import numpy as np
import pytest
from comparison import traced_density
from scipy import stats

import dsl
from dsl.backend.adaptation.start import first_settings
from dsl.backend.passes.summing import hidden_chains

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
LENGTHS = [50, 61, 5, 130]
Y = np.random.default_rng(0).normal(2, 1.5, (4, 130))
DATA = {"n": LENGTHS, "y": np.where(np.arange(130) < np.c_[LENGTHS], Y, np.nan), "start": [1, 0, 0]}


def density_and_gradient(text, data, point):
    (target,) = dsl.compile(text, data, dialect="jags").targets
    settings, names = first_settings(target), {str(each.op) for each in target.density.code.code.steps}
    with jax.enable_x64():
        function = jax.jit(jax.value_and_grad(traced_density(target)))
        value, slope = function(point, settings, target.density.arrays)
    in_numpy = target.density.evaluate(target.arguments(point[None], settings)).sum()
    assert float(value) == pytest.approx(in_numpy, rel=1e-11)
    return "forward_sum" in names, np.append(float(value) + target.density.constant, slope)


@pytest.mark.parametrize(
    ("extra", "is_chain"),
    [("", True), ("w[i] ~ dnorm(z[i, 1] - z[i, 4], 1)", False), ("w[i] ~ dnorm(sum(z[i, 1:3]), 1)", False)],
)
def test_it_agrees_with_elimination(extra, is_chain, monkeypatch):
    arguments = TEXT % extra, DATA | {"w": np.ones(4)}, np.array([0.7, 1.1])
    used, found = density_and_gradient(*arguments)
    monkeypatch.setattr(hidden_chains, "LEAST_LENGTH", 1000)
    assert used == is_chain
    np.testing.assert_allclose(found, density_and_gradient(*arguments)[1], rtol=1e-9)


def test_states_are_recovered_with_their_exact_chances():
    text = """model { z[1] ~ dbern(0.5)  for (t in 2:60) { z[t] ~ dbern(0.1 + 0.7 * z[t - 1]) }
        for (t in 1:60) { y[t] ~ dnorm(2 * z[t], 1) } }"""
    y, move, weights = Y[0, :60] - 1, np.array([[0.9, 0.1], [0.2, 0.8]]), np.full(2, 0.5)
    for t, each in enumerate(y):
        weights = (weights @ move if t else weights) * stats.norm.pdf(each, [0, 2])
    fit = dsl.sample(text, {"y": y}, draws=5000, seed=1)
    assert fit["z[60]"].mean() == pytest.approx(weights[1] / weights.sum(), abs=0.015)
