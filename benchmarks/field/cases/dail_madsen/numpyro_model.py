"""The counts are summed out by the forward algorithm, with one matrix of transitions for all the sites."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from numpyro import factor, sample
from scipy.special import comb, factorial


def model(nsites, nyears, nsurveys, C):
    rate, phi = sample("lambda", dist.Uniform(0, 100)), sample("phi", dist.Uniform(0, 1))
    gamma, p = sample("gamma", dist.Uniform(0, 5)), sample("p", dist.Uniform(0, 1))
    sizes = np.arange(C.max() + 16)  # the limit is the user's guess, and nothing checks it

    lost = np.maximum(sizes[:, None] - sizes, 0)
    survive = comb(sizes[:, None], sizes) * phi**sizes * (1 - phi) ** lost
    recruit = np.triu(1 / factorial(lost.T)) * gamma**lost.T * jnp.exp(-gamma)
    move = survive @ recruit

    counts = C.transpose(1, 0, 2)[..., None]  # (years, sites, surveys, sizes)
    ways, seen = comb(sizes, counts).prod(axis=2), counts.sum(axis=2)
    missed = np.maximum(nsurveys * sizes - seen, 0)
    detect = ways * jnp.exp(seen * jnp.log(p) + missed * jnp.log1p(-p))

    def year(chances, detected):
        joint = chances * detected
        total = joint.sum(axis=1, keepdims=True)
        return (joint / total) @ move, jnp.log(total)

    first = jnp.broadcast_to(jnp.exp(dist.Poisson(rate).log_prob(sizes)), detect.shape[1:])
    factor("counts", lax.scan(year, first, detect)[1].sum())


def top(draws, data, rng):
    return {name: draws[name] for name in ("lambda", "phi", "gamma", "p")}
