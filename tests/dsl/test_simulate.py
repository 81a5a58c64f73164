"""The prior and the prior predictive, against exact distributions."""

import numpy as np
import pytest
from scipy import integrate, stats

import dsl

UNLIKELY = 1e-4  # a p-value


def follows(draws, distribution):
    return stats.kstest(np.ravel(draws), distribution.cdf).pvalue > UNLIKELY


def has_masses(draws, values, masses):
    counts = (np.ravel(draws)[:, None] == values).sum(axis=0)
    return stats.chisquare(counts, np.size(draws) * np.asarray(masses)).pvalue > UNLIKELY


def test_observed_nodes_are_simulated():
    simulation = dsl.simulate("coin_biased", "coin", draws=5000, seed=1)
    assert simulation["k"].shape == (1, 5000)
    assert has_masses(simulation["k"], np.arange(21), np.full(21, 1 / 21))
    assert follows(simulation["theta"], stats.uniform())
    assert follows(
        np.where(simulation["k"] == 12, simulation["theta"], np.nan)[simulation["k"] == 12], stats.beta(13, 9)
    )
    assert set(simulation.to_datatree()["prior_predictive"].data_vars) == {"k"}


def test_a_seed_repeats_whatever_is_asked_for_first():
    first, second = (dsl.simulate("retention", "retention", draws=5, seed=3) for _ in range(2))
    expected = first["k"], first["alpha"]
    np.testing.assert_array_equal(second["alpha"], expected[1])
    np.testing.assert_array_equal(second["k"], expected[0])


ORDERS = {
    "constrain": "for (i in 1:K) { p[i] ~ dunif(0, 1) } for (i in 2:K) { constrain p[i - 1] < p[i] }",
    "ones": "for (i in 1:K) { p[i] ~ dunif(0, 1) }"
    "for (i in 2:K) { sure[i] <- 1  sure[i] ~ dbern(rises[i])  rises[i] <- step(p[i] - p[i - 1]) }",
}


@pytest.mark.parametrize(("spelling", "size"), [("constrain", 3), ("ones", 3), ("constrain", 20)])
def test_ordered_uniforms_are_order_statistics(spelling, size):
    """Twenty in order leave 4e-19 of the prior."""
    simulation = dsl.simulate(f"model {{ {ORDERS[spelling]} }}", {"K": size}, draws=2000, seed=1)
    assert simulation.converged
    assert (np.diff(simulation["p"]) > 0).all()
    for rank in range(1, size + 1):
        assert follows(simulation[f"p[{rank}]"], stats.beta(rank, size + 1 - rank))


def test_truncation_far_in_a_tail():
    simulation = dsl.simulate("model { x ~ dnorm(0, 1) T(30, ) }", seed=1)
    assert follows(simulation["x"], stats.truncnorm(30, np.inf))


@pytest.mark.parametrize(("bound", "mean"), [("T", 0), ("I", 1 / np.sqrt(np.pi))])
def test_only_an_unnormalised_bound_informs_its_parent(bound, mean):
    model = f"model {{ mu ~ dnorm(0, 1)  x ~ dnorm(mu, 1) {bound}(0, )  y ~ dnorm(x, 1) }}"
    simulation = dsl.simulate(model, {"y": 9}, draws=40_000, seed=1)
    assert simulation["x"].min() > 0
    assert simulation["mu"].mean() == pytest.approx(mean, abs=0.02)


def test_rehearsal_times_fill_their_box_evenly():
    simulation = dsl.simulate("rehearsal", "rehearsal", draws=8000, seed=1)
    unit = (simulation["tau"][0] - [0, 3, 6]) / [10, 7, 4]
    assert unit.min() > 0
    assert unit.max() < 1
    assert has_masses(np.floor(4 * unit) @ [1, 4, 16], np.arange(64), np.full(64, 1 / 64))


def test_the_merge_process_implies_a_prior_on_representations():
    prior = stats.truncnorm(-0.2 / 0.3, 0.8 / 0.3, 0.2, 0.3)
    exact = [
        integrate.quad(lambda pi, m=m: prior.pdf(pi) * pi**m * (1 - pi) ** (m < 6), 0, 1)[0] for m in range(7)
    ]
    simulation = dsl.simulate("varying_abstraction", "varying_abstraction", draws=20_000, seed=1)
    assert has_masses(simulation["rho"], np.arange(1, 8), exact)


def test_fixed_values_are_set_and_not_observed():
    model = "model { mu ~ dnorm(0, 1)  for (i in 1:2) { a[i] ~ dnorm(mu, 1)  y[i] ~ dnorm(a[i], 1) } }"
    simulation = dsl.simulate(model, {"y": [0, 0]}, fixed={"a": [50, None]}, seed=1)
    assert follows(simulation["mu"], stats.norm())
    assert follows(simulation["y[1]"], stats.norm(50))
    assert follows(simulation["y[2]"], stats.norm(0, np.sqrt(3)))


def test_simulated_data_keep_the_design():
    real = dsl.read_data("retention")
    made = dsl.simulate("retention_pooled", real, fixed={"alpha": 0.5, "beta": 1}, draws=1).data()
    np.testing.assert_array_equal(made["k"], np.where(np.isnan(real["k"]), np.nan, 18))
    assert "alpha" not in made


def test_a_series_follows_its_own_simulated_past():
    model = "model { for (t in 2:4) { y[t] ~ dnorm(y[t - 1], 1) } }"
    simulation = dsl.simulate(model, {"y": [10, -5, -5, -5]}, seed=1)
    assert follows(simulation["y[4]"], stats.norm(10, np.sqrt(3)))


@pytest.mark.parametrize(
    "model",
    [
        "model { for (i in 1:2) { z[i] <- log(y[i])  z[i] ~ dnorm(mu, 1) }  mu ~ dnorm(0, 1) }",
        "data { z <- log(y) } model { for (i in 1:2) { z[i] ~ dnorm(mu, 1) }  mu ~ dnorm(0, 1) }",
    ],
)
def test_transformed_data_are_simulated(model):
    assert follows(dsl.simulate(model, {"y": [70, 80]}, seed=1)["z[1]"], stats.norm(0, np.sqrt(2)))


@pytest.mark.parametrize(
    ("statement", "data"),
    [
        ("t[i] ~ dexp(rate) I(limit[i], )", {"t": [1, None], "limit": [0, 50]}),
        ("t[i] ~ dexp(rate) I(limit[i], )", {"limit": [40, 50]}),
        ("t[i] ~ dexp(rate)  late[i] ~ dinterval(t[i], 50)", {"t": [1, None], "late": [0, 1]}),
    ],
)
def test_censoring_is_data_and_leaves_the_prior_alone(statement, data):
    model = f"model {{ for (i in 1:2) {{ {statement} }}  rate ~ dgamma(2, 1) }}"
    simulation = dsl.simulate(model, data, seed=1)
    assert follows(simulation["rate"], stats.gamma(2))
    assert follows(simulation["t[2]"], stats.lomax(2))


def test_kept_observations_stay_observed():
    model = "model { p ~ dunif(0, 1)  old ~ dbin(p, 10)  new ~ dbin(p, 10) }"
    simulation = dsl.simulate(model, {"old": 7, "new": 0}, keep="old", seed=1)
    assert follows(simulation["p"], stats.beta(8, 4))


def test_invalid_draws_are_reported():
    simulation = dsl.simulate("model { p ~ dunif(0, 2)  y ~ dbin(p, 3) }", {"y": 1}, seed=1)
    with pytest.warns(dsl.SamplingWarning, match="y is NaN in"):
        np.testing.assert_array_equal(np.isnan(simulation["y"]), simulation["p"] > 1)


@pytest.mark.parametrize(
    ("model", "data", "options", "words"),
    [
        ("m ~ dflat()  y ~ dnorm(m, 1)", {"y": 1}, {}, "m has an improper prior"),
        ("m ~ dunif(0, 1)  z ~ dpois(10 - log(m))", {"z": 0}, {}, "keep='z'"),
        ("m ~ dnorm(y, 1)  y ~ dnorm(m, 1)", {"y": 1}, {}, "cannot be simulated"),
        ("rate ~ dunif(0, 1)", {}, {"fixed": {"rat": 1}}, "Did you mean rate"),
        ("rate ~ dunif(0, 1)", {}, {"fixed": {"rate": [1, 2]}}, "size"),
        ("rate ~ dunif(0, 1)", {}, {"fixed": {"rate": 2}}, "upper limit"),
        ("rate ~ dunif(0, 1)", {}, {"keep": "rate"}, "no observed node"),
        ("rate ~ dunif(0, 1)", {}, {"draws": 0}, "at least 1"),
    ],
)
def test_refusals(model, data, options, words):
    with pytest.raises(dsl.Error, match=words):
        dsl.simulate(f"model {{ {model} }}", data, **options)
