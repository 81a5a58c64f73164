"""The exact values for Shiffrin, Lee, Kim and Wagenmakers (2008): closed forms, and quadrature."""

import math
from functools import cache

import numpy as np
import pytest

import dsl

COUNT = {"k": 12, "n": 20}
TOSSES = {"y": [1, 0, 1, 0, 1] * 4}
FAIR = "model { for (i in 1:20) { y[i] ~ dbern(0.5) } }"
BIASED = "model { for (i in 1:20) { y[i] ~ dbern(theta) }  theta ~ dunif(0, 1) }"
QUADRATURE_ERROR = 0.02


@cache
def retention(name):
    return dsl.sample(name, "retention.json", seed=1, progress=False)


def test_coin_bayes_factor_by_evidence_and_by_savage_dickey():
    fair, biased = (dsl.sample(each, COUNT, seed=1, progress=False) for each in ("coin_fair", "coin_biased"))
    for found in (dsl.bayes_factor(fair, biased), dsl.bayes_factor(biased, "theta = 0.5")):
        assert found.value == pytest.approx(2.5228, abs=0.005)


@pytest.mark.parametrize(("model", "exact"), [("coin_fair", 0.12013), ("coin_biased", 0.028554)])
def test_coin_nml(model, exact):
    found = dsl.nml(model, COUNT, seed=1)
    assert (math.exp(found.log), found.error) == (pytest.approx(exact, rel=5e-5), 0)


@pytest.mark.parametrize(("model", "exact"), [(FAIR, 13.8629), (BIASED, 14.7883)])
def test_coin_prequential_loss(model, exact):
    assert dsl.prequential(model, TOSSES, seed=1).loss == pytest.approx(exact, abs=0.002)


def test_coin_mimicry_with_a_million_data_sets():
    found = dsl.mimicry("coin_biased", "coin_fair", COUNT, datasets=1_000_000, seed=1)
    assert found.observed == pytest.approx(0.40271, abs=1e-5)
    assert found.probability == pytest.approx((0.09524, 0.24027), abs=0.002)
    # The biased coin is the likelier generator of up to 6 heads or tails.
    assert np.diag(found.confusion) == pytest.approx([14 / 21, 0.88468], abs=0.002)
    assert found.preferred == "coin_fair"


def ratios(**options):
    biased, fair = (
        dsl.cross_validate(each, TOSSES, estimate="ml", seed=1, **options) for each in (BIASED, FAIR)
    )
    return np.exp(fair.splits - biased.splits)


def test_coin_leave_one_out():
    found = ratios(method="leave-one-out")
    assert ((found > 1).sum(), len(found), found.mean()) == (12, 20, pytest.approx(0.9895, abs=5e-5))


def test_coin_split_half_over_every_split():
    found = ratios(method="delete-d", d=10, repeats=math.comb(20, 10))
    tie = np.isclose(found, 1)
    shares = [((found > 1) & ~tie).mean(), ((found < 1) & ~tie).mean(), tie.mean(), found.mean()]
    assert shares == pytest.approx([0.3501, 0.4099, 0.2401, 0.7889], abs=5e-5)


@pytest.mark.parametrize(
    ("model", "exact"),
    [
        ("retention_pooled", -70.889),
        ("retention_individual", -50.908),
        ("retention", -49.761),
        ("retention_shared", -47.472),
    ],
)
def test_retention_evidence(model, exact):
    found = dsl.evidence(retention(model))
    assert found.error < 0.03
    assert found.log == pytest.approx(exact, abs=QUADRATURE_ERROR + 3 * found.error)


def test_retention_bayes_factor_for_the_shared_baseline():
    found = dsl.bayes_factor(retention("retention_shared"), retention("retention"))
    assert found.log == pytest.approx(math.log(9.86), abs=QUADRATURE_ERROR + 3 * found.error)


@pytest.mark.long
def test_retention_bayes_factor_without_the_floor_on_the_precision():
    models = []
    for name in ("retention_shared", "retention"):
        text = retention(name).model.program.source.text
        assert "T(0.001, )" in text
        models.append(text.replace("T(0.001, )", ""))
    found = dsl.bayes_factor(*models, "retention.json", seed=1)
    assert found.log == pytest.approx(math.log(37.6), abs=QUADRATURE_ERROR + 3 * found.error)
