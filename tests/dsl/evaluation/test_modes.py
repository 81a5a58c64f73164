"""The evidence counts every mode, and the maximum is the highest one."""

import copy
import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import dsl
from dsl.backend.estimators.integrals import by_bridge, by_laplace
from dsl.backend.estimators.islands import boxes_around_modes

CLUSTERS = [np.array([-0.2, 0.4, 0.1]) + centre for centre in (-24, -12, 0, 12, 24)]


def check(found, exact):
    assert found.error < 0.05
    assert found.log == pytest.approx(exact, abs=4 * found.error + 1e-3)


def cluster_evidence(y):
    return stats.multivariate_normal.logpdf(y, cov=np.eye(len(y)) + 400)


def sample(model, data):
    return dsl.sample(model, data, seed=1, draws=1000, progress=False)


def kept_to_one_mode(fit, node):
    """The run that chains would give which never left the side of zero that they began on."""
    (run,), signs = fit.runs, np.sign(fit[node]).ravel()
    rows = np.resize(np.flatnonzero(signs == signs[0]), (1, (signs == signs[0]).sum()))
    stuck = copy.copy(run)
    stuck.positions = run.flat_positions[rows]
    return stuck


def test_components_with_names_of_their_own_and_a_weight_that_turns_with_them():
    model = """model { first ~ dnorm(0, 0.0025)  other ~ dnorm(0, 0.0025)  w ~ dbeta(1, 1)
      for (i in 1:9) { z[i] ~ dbern(w)  y[i] ~ dnorm(z[i] * first + (1 - z[i]) * other, 1) } }"""
    low, high = np.tile(CLUSTERS[1], 2), CLUSTERS[3]
    fit = sample(model, {"y": np.append(low, high)})
    exact = cluster_evidence(low) + cluster_evidence(high) + special.betaln(7, 4) + math.log(2)
    check(dsl.evidence(fit), exact)
    stuck, rng = kept_to_one_mode(fit, "first"), np.random.default_rng(0)
    check(by_bridge(stuck, rng), exact)
    assert by_laplace(stuck, rng).log == pytest.approx(exact, abs=0.1)


@pytest.mark.filterwarnings("ignore")  # no chain visits all 120 labellings
def test_five_components_have_120_copies():
    model = """model { for (k in 1:5) { m[k] ~ dnorm(0, 0.0025)  ones[k] <- 1 }  w[1:5] ~ ddirch(ones[])
      for (i in 1:15) { z[i] ~ dcat(w[])  y[i] ~ dnorm(m[z[i]], 1) } }"""
    labels = stats.dirichlet_multinomial.logpmf([3] * 5, [1] * 5, 15) - math.lgamma(16) + 5 * math.log(6)
    exact = sum(map(cluster_evidence, CLUSTERS)) + labels + math.log(120)
    check(dsl.evidence(sample(model, {"y": np.concatenate(CLUSTERS)})), exact)


@pytest.mark.parametrize(("formula", "centre"), [("abs(m)", 0), ("m * m / 3", 0), ("abs(m)", 0.2)])
def test_either_sign_counts_whether_or_not_the_prior_is_symmetric(formula, centre):
    def joint(m):
        return stats.norm.pdf(3, abs(m) if "abs" in formula else m * m / 3, 0.1) * stats.norm.pdf(
            m, centre, 2
        )

    fit = sample(f"model {{ m ~ dnorm({centre}, 0.25)  y ~ dnorm({formula}, 100) }}", {"y": 3})
    check(dsl.evidence(fit), math.log(integrate.quad(joint, -6, 6, points=[-3, 3])[0]))


def test_only_valleys_are_cut():
    rng = np.random.default_rng(0)
    hills = np.column_stack(
        [rng.standard_cauchy(4000), rng.exponential(size=4000), rng.normal(size=(4000, 50))]
    )
    assert len(boxes_around_modes(hills)) == 1
    hills[:, 9] += 12 * rng.choice(4, 4000, p=[0.1, 0.2, 0.3, 0.4])
    assert sorted(round(box.holds(hills).mean(), 1) for box in boxes_around_modes(hills)) == [
        0.1,
        0.2,
        0.3,
        0.4,
    ]


@pytest.mark.parametrize("prior", ["dnorm(0, 1.0E-6)", "dnorm(0, 1)", "dunif(-1.0E+5, 1.0E+5)"])
@pytest.mark.parametrize("far", [100, -7431])
def test_the_maximum_may_be_far_from_every_usual_start(prior, far):
    y = np.append([0.3, -0.5, 0.9, 0.1], far + np.array([-0.5, 0.2, 0.9, -0.9, 0.4]))
    model = f"model {{ mu ~ {prior}  for (i in 1:9) {{ y[i] ~ dt(mu, 1, 4) }} }}"
    assert dsl.maximum_likelihood(model, {"y": y}, seed=1)["mu"] == pytest.approx(far, abs=0.3)
