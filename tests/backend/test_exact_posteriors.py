"""The default call, on generated models whose posteriors are known exactly."""

import numpy as np
import pytest
from exact_posteriors import Problem, problem, random_effects, vague_normal
from scipy import stats
from search_posteriors import disagreement, verdict

QUICK, LONG = 8, 100


@pytest.mark.parametrize(
    "index", [*range(QUICK), *(pytest.param(index, marks=pytest.mark.long) for index in range(QUICK, LONG))]
)
def test_the_default_fit_has_the_exact_quantiles(index):
    assert verdict(index) == "ok", problem(index).text


@pytest.mark.parametrize("seed", range(3))
def test_the_check_passes_exact_draws_and_fails_slightly_shifted_ones(seed):
    made = Problem(np.random.default_rng(seed))
    vague_normal(made)
    random_effects(made)
    prior, likelihood = (factor.__self__ for factor in made.log_factors)
    precision = 1 / prior.var() + 1 / likelihood.var()
    exact = stats.norm(likelihood.mean() / likelihood.var() / precision, precision**-0.5)
    values, cumulative = made.posterior()
    np.testing.assert_allclose(cumulative, exact.cdf(values), atol=1e-4)
    draws = exact.rvs((4, 1000), random_state=seed)
    assert not disagreement(draws, values, cumulative)
    assert disagreement(draws + 0.2 * exact.std(), values, cumulative)
