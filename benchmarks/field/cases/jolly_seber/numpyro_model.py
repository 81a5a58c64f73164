"""Each distinct history is a chain of three states, summed out: not yet entered, alive and dead."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from numpyro import deterministic, factor, sample


def model(y, M, T):
    phi, p = sample("mean.phi", dist.Uniform(0, 1)), sample("mean.p", dist.Uniform(0, 1))
    psi, entry = sample("psi", dist.Uniform(0, 1)), sample("b", dist.Dirichlet(np.ones(T)))
    histories, copies = np.unique(y, axis=0, return_counts=True)
    unseen = ~histories.any(axis=1)

    def occasion(state, now):
        (waiting, alive, dead), (entering, caught) = state, now
        arrived = (phi * alive + entering * waiting) * jnp.where(caught, p, 1 - p)
        return (waiting * (1 - caught), arrived, (dead + (1 - phi) * alive) * (1 - caught)), None

    start = jnp.ones(len(histories)), jnp.zeros(len(histories)), jnp.zeros(len(histories))
    (_, alive, dead), _ = lax.scan(occasion, start, (entry, histories.T))
    real = psi * (alive + dead)
    factor("histories", copies @ jnp.log(real + (1 - psi) * unseen))
    missed = (real * unseen).sum()
    deterministic("real_if_unseen", missed / (missed + 1 - psi))


def top(draws, data, rng):
    seen = int(data["y"].any(axis=1).sum())
    found = {name: draws[name] for name in ("mean.phi", "mean.p", "psi")}
    found |= {"b[1]": draws["b"][..., 0], "b[5]": draws["b"][..., 4]}
    return found | {"Nsuper": seen + rng.binomial(data["M"] - seen, draws["real_if_unseen"])}
