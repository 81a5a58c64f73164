"""Simulation-based calibration (Talts et al., 2018) of each sampler path.

Parameters and data are drawn with NumPy. The truth's rank among the posterior draws must then be uniform.
The log likelihood is ranked too, which a sampler that ignored the data would fail (Modrak et al., 2023).
Set DSL_LONG_TESTS=1 for a far more sensitive run.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special, stats

import dsl

REPLICATES = 1000 if os.environ.get("DSL_LONG_TESTS") == "1" else 40
FALSE_ALARM = 1e-4  # of each test of each quantity


class Path(NamedTuple):
    body: str
    explained: str
    prior: Callable  # rng -> the unknowns
    likelihood: Callable  # the unknowns, with any leading axes -> the distribution of y


def hierarchy(rng):
    s = rng.exponential()
    return {"s": s, "u": rng.normal(0, s, 4)}


def mixture(rng):
    p = rng.beta(2, 2)
    return {"p": p, "m": rng.normal(2, 1), "z": rng.binomial(1, p, 6)}


def counts(rng):
    r = rng.gamma(20, 1)
    return {"r": r, "n": rng.poisson(r, 3)}


def column(x):
    return np.asarray(x)[..., None]


PATHS = {
    "hamiltonian": Path(
        "m ~ dlogis(0, 1)  tau ~ dgamma(2, 1)  for (i in 1:4) { y[i] ~ dnorm(m * i, tau) }",
        "Hamiltonian Monte Carlo: m, tau",
        lambda rng: {"m": rng.logistic(), "tau": rng.gamma(2)},
        lambda m, tau: stats.norm(column(m) * np.arange(1, 5), column(tau) ** -0.5),
    ),
    "standardised": Path(
        "s ~ dexp(1)  for (i in 1:4) { u[i] ~ dnorm(0, pow(s, -2))  y[i] ~ dlogis(u[i], 1) }",
        "as warm-up finds best: u",
        hierarchy,
        lambda s, u: stats.logistic(u, 1),
    ),
    "integrated": Path(
        "s ~ dexp(1)  for (i in 1:4) { u[i] ~ dnorm(0, pow(s, -2))  y[i] ~ dnorm(u[i], 1) }",
        "Integrated out exactly, and drawn afterwards: u",
        hierarchy,
        lambda s, u: stats.norm(u, 1),
    ),
    "summed": Path(
        "p ~ dbeta(2, 2)  m ~ dnorm(2, 1)  for (i in 1:6) { z[i] ~ dbern(p)  y[i] ~ dnorm(m * z[i], 1) }",
        "Summed out, and drawn afterwards: z",
        mixture,
        lambda p, m, z: stats.norm(column(m) * z, 1),
    ),
    "counts": Path(
        "r ~ dgamma(20, 1)  for (i in 1:3) { n[i] ~ dpois(r)  y[i] ~ dnorm(n[i], 0.25) }",
        "no useful gradient: n",
        counts,
        lambda r, n: stats.norm(n, 2),
    ),
    "jump": Path(
        "k ~ dunif(0, 6)  d ~ dnorm(2, 1)  for (i in 1:6) { y[i] ~ dnorm(d * step(i - k), 1) }",
        "no useful gradient: k",
        lambda rng: {"k": rng.uniform(0, 6), "d": rng.normal(2, 1)},
        lambda k, d: stats.norm(column(d) * (np.arange(1, 7) >= column(k)), 1),
    ),
    "ordered": Path(
        "for (i in 1:3) { m[i] ~ dnorm(0, 1)  y[i] ~ dnorm(m[i], 2) }  constrain m[1] < m[2] < m[3]",
        "kept in order by a bijection: m",
        lambda rng: {"m": np.sort(rng.normal(size=3))},
        lambda m: stats.norm(m, 0.5**0.5),
    ),
}


def quantities(path, unknowns, y):
    """The first element of each unknown, and the log likelihood, as (draws, quantities)."""
    firsts = [each.reshape(len(each), -1)[:, 0] for each in unknowns.values()]
    return np.stack([*firsts, path.likelihood(**unknowns).logpdf(y).sum(axis=-1)], axis=-1)


@pytest.mark.filterwarnings("ignore::dsl.SamplingWarning")
@pytest.mark.parametrize("name", PATHS)
def test_ranks_are_uniform(name):
    path, rng, model, ranks = PATHS[name], np.random.default_rng(0), None, []
    for seed in range(REPLICATES):
        truth = path.prior(rng)
        y = path.likelihood(**truth).rvs(random_state=rng)
        model = model or dsl.compile(f"model {{ {path.body} }}", {"y": y})
        fit = dsl.sample(model, {"y": y}, chains=1, warmup=200, draws=63, thin=8, seed=seed, progress=False)
        drawn = quantities(path, {key: fit[key][0] for key in truth}, y)
        (true,) = quantities(path, {key: np.array([each]) for key, each in truth.items()}, y)
        tied = np.isclose(drawn, true)
        below, ties = ((drawn < true) & ~tied).sum(axis=0), tied.sum(axis=0)
        ranks.append((below + rng.random(len(true)) * (ties + 1)) / (len(drawn) + 1))
    assert path.explained in model.explain()
    for each in np.transpose(ranks):
        spread = stats.chi2(REPLICATES).cdf(np.sum(special.ndtri(each) ** 2))
        assert stats.kstest(each, "uniform").pvalue > FALSE_ALARM
        assert FALSE_ALARM / 2 < spread < 1 - FALSE_ALARM / 2
