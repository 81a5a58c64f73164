"""ArviZ's functions that pair each observation with its replicates and its likelihood."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import dsl


@pytest.mark.parametrize(
    ("outcomes", "data"),
    [
        ("for (i in 1:6) { y[i] ~ dnorm(mu, 1) }", {"y": [1, None, 2, 0.3, 0.5, -0.2]}),
        (
            "for (i in 1:3) { for (j in 1:2) { y[i, j] ~ dnorm(mu, 1) } }",
            {"y": [[1, None], [2, 0.3], [0.5, -0.2]]},
        ),
        (
            "for (i in 1:3) { y[i] ~ dnorm(mu, 1)  z[i] ~ dnorm(mu, 1) }",
            {"y": [1, None, 2], "z": [0.3, 0.5, -0.2]},
        ),
    ],
)
def test_loo_pit_of_an_outcome_with_missing_values(outcomes, data):
    fit = dsl.sample(f"model {{ mu ~ dnorm(0, 1)  {outcomes} }}", data, seed=1, progress=False)
    tree = fit.to_datatree(drop_missing=True)
    groups = (
        tree[group].to_dataset() for group in ("observed_data", "posterior_predictive", "log_likelihood")
    )
    observed, replicated, logs = xr.align(*groups, join="exact")  # as ArviZ requires
    weights = np.exp(-logs)
    found = (weights * (replicated < observed)).sum(["chain", "draw"]) / weights.sum(["chain", "draw"])
    values = np.array([1, 2, 0.3, 0.5, -0.2])
    exact = stats.norm.cdf(values, (values.sum() - values) / 5, np.sqrt(1 + 1 / 5))
    np.testing.assert_allclose(np.concatenate([found[name] for name in data]), exact, atol=0.03)
