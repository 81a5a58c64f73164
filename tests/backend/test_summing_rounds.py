"""Elimination in rounds, where the rows are irregular or the counts are large."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import dsl
from dsl.backend.adaptation.start import first_settings
from dsl.backend.lowering.target import compile_target

MISSING_COVARIATES = """model {
  b ~ dnorm(0, 1)
  for (i in 1:n) {
    for (k in 1:4) { x[i, k] ~ dcat(chances[1:(k + 1)])  effect[i, k] <- b * pow(x[i, k], 0.5) / k }
    y[i] ~ dnorm(effect[i, 1] - effect[i, 2] + effect[i, 3] + 2 * effect[i, 4] + age[i], 1)
  }
}"""


def compiled(text, data):
    model = dsl.compile(text, data, dialect="jags")
    return compile_target(model.bound, model.roles, True, without=frozenset({"conjugacy"}))


def log_density(target, position):
    return target.log_densities(np.array([position]), first_settings(target))[0] + target.density.constant


def with_gaps(rows):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((rows, 4)) < 0.4, np.nan, rng.integers(1, [3, 4, 5, 6], (rows, 4)))
    return {
        "n": rows,
        "x": x,
        "y": rng.normal(size=rows),
        "age": rng.normal(size=rows),
        "chances": np.arange(1, 6),
    }


def test_covariates_that_are_missing_here_and_there():
    data, b = with_gaps(30), 0.3
    expected = stats.norm.logpdf(b)
    for row, y, age in zip(data["x"], data["y"], data["age"], strict=True):
        options = [range(1, k + 3) if np.isnan(value) else [value] for k, value in enumerate(row)]
        x = np.array(list(itertools.product(*options)), float)
        mean = b * np.sqrt(x) / [1, 2, 3, 4] @ [1, -1, 1, 2] + age
        expected += special.logsumexp(np.log(x / [3, 6, 10, 15]).sum(axis=1) + stats.norm.logpdf(y, mean))
    assert log_density(compiled(MISSING_COVARIATES, data), [b]) == pytest.approx(expected, rel=1e-11)


def test_the_program_stays_short_however_many_patterns_are_missing():
    assert len(compiled(MISSING_COVARIATES, with_gaps(300)).density.code.code.steps) < 45


@pytest.mark.parametrize("prior", ["dpois(a[i] * 9 * q)", "dnegbin(q, 1 + 2 * a[i])", "dbin(a[i] * q, 40)"])
def test_large_counts_with_a_switch(prior):
    text = f"""model {{ q ~ dunif(0, 1)  b ~ dnorm(0, 1)
        for (i in 1:4) {{ a[i] ~ dbern(0.7)  N[i] ~ {prior}
          for (j in 1:2) {{ y[i, j] ~ dbin(ilogit(b * j - i / 4), N[i]) }} }} }}"""
    y, position = np.array([[0, 0], [3, 5], [12, 9], [1, 0]]), [0.2, 0.2]
    target, q, n, a = compiled(text, {"y": y}), special.expit(0.2), np.arange(400), np.array([[0], [1]])
    priors = {
        "dpois": stats.poisson(a * 9 * q),
        "dnegbin": stats.nbinom(1 + 2 * a, q),
        "dbin": stats.binom(40, a * q),
    }
    chances = [0.3, 0.7] @ priors[prior.partition("(")[0]].pmf(n)
    p = special.expit(0.2 * np.array([1, 2]) - np.arange(1, 5)[:, None] / 4)
    sites = stats.binom.pmf(y[..., None], n, p[..., None]).prod(axis=1) @ chances
    expected = np.log(sites).sum() + np.log(q * (1 - q)) + stats.norm.logpdf(0.2)
    assert log_density(target, position) == pytest.approx(expected, rel=1e-10)


def test_a_lattice_is_sampled_whole_while_a_mixture_beside_it_is_summed():
    text = """model { b ~ dnorm(0, 1)
        for (i in 1:20) { z[i, 1] ~ dbern(0.5)  label[i] ~ dbern(0.5)  w[i] ~ dnorm(b * label[i], 1)
          for (t in 2:4) { z[i, t] ~ dbern(ilogit(inprod(z[near[i, ], t - 1], b * weight[]))) }
          for (t in 1:4) { y[i, t] ~ dbern(0.1 + 0.5 * z[i, t]) } } }"""
    near = (np.arange(20)[:, None] + [0, 1, 3, 7, 12, 15]) % 20 + 1
    target = compiled(
        text, {"near": near, "weight": np.arange(1, 7), "y": np.ones((20, 4)), "w": np.ones(20)}
    )
    assert {name.partition("[")[0] for name in target.model.names(target.summation.cells)} == {"label"}
