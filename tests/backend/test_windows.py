"""A count's window must hold all of its posterior, also where no draw from inside it would show that."""

import numpy as np
import pytest
from scipy import special, stats

import dsl
from dsl.backend.adaptation.start import first_settings
from dsl.backend.lowering.target import compile_target
from dsl.backend.sampling.windows import WindowTooNarrow, check_window, widened

COUNTS = np.arange(3000)


def tops_after_checking(text, data, position):
    """The windows' tops at first, and once the check passes at this position."""
    model, rng = dsl.compile(text, data, dialect="jags"), np.random.default_rng(0)
    target, tops = compile_target(model.bound, model.roles, True, without=frozenset({"conjugacy"})), []
    while True:
        tops.append(target.summation.variables.high[target.summation.plan.is_window])
        try:
            check_window(target, np.array([position], float), first_settings(target), rng)
        except WindowTooNarrow as fault:
            target = widened(target, fault)
        else:
            return tops


@pytest.mark.parametrize("chance", [0.3, 1e-9])
def test_a_distant_state_of_any_prior_chance(chance):
    text = f"""model {{ big ~ dbern({chance})  N ~ dpois(5 + 1495 * big)
        for (j in 1:3) {{ y[j] ~ dbin(ifelse(big == 1, 0.0025, {0.6 if chance > 0.1 else 0.02}), N) }} }}"""
    y, small_p = np.array([4, 3, 4]), 0.6 if chance > 0.1 else 0.02
    logs = [
        np.log(prior) + stats.poisson.logpmf(COUNTS, mean) + stats.binom.logpmf(y[:, None], COUNTS, p).sum(0)
        for prior, mean, p in ((1 - chance, 5, small_p), (chance, 1500, 0.0025))
    ]
    expected = special.softmax(special.logsumexp(logs, axis=1))[1]
    assert 0.05 < expected < 0.995
    assert dsl.sample(text, {"y": y}, draws=2500, seed=1)["big"].mean() == pytest.approx(expected, abs=0.02)


def test_a_distant_state_that_only_the_likelihood_wants():
    """The prior gives N = 90 a log chance near -260, and the window's own draws stay near 3."""
    text = """model { N ~ dpois(2)  y ~ dbin(0.5, N)
        for (j in 1:100) { seen[j] ~ dbern(ifelse(N == 90, 0.9, 0.01)) } }"""
    assert (dsl.sample(text, {"y": 2, "seen": np.ones(100)}, draws=100, seed=1)["N"] == 90).all()


def test_a_distant_state_that_needs_other_parameters():
    """At p = 0.5 the large kind is impossible. Too many sites have it for the first guess to take it in."""
    text = """model { p ~ dunif(0, 1)  big ~ dbern(0.5)
        for (i in 1:200) { N[i] ~ dpois(10 + 190 * big)  y[i] ~ dbin(p, N[i]) } }"""
    first, last = tops_after_checking(text, {"y": np.random.default_rng(0).poisson(5, 200)}, [0])
    assert first.max() < 100
    assert stats.poisson.sf(last.min(), 200) < 1e-6


def test_a_distant_state_behind_a_continuous_node():
    """No check at a mean near 10 could tell that the mean may also be near 300."""
    text = """model { big ~ dbern(0.5)  mean ~ dnorm(10 + 290 * big, 1) T(0, )
        for (i in 1:20) { N[i] ~ dpois(mean)  y[i] ~ dbin(5 / max(mean, 5), N[i]) } }"""
    (target,) = dsl.compile(text, {"y": np.full(20, 5)}, dialect="jags").targets
    assert (
        stats.poisson.sf(target.summation.variables.high[target.summation.plan.is_window], 303).max() < 1e-6
    )


def test_each_count_gets_the_window_that_it_needs():
    text = "model { for (i in 1:200) { N[i] ~ dpois(mean[i])  y[i] ~ dbin(5 / mean[i], N[i]) } }"
    means = np.append(np.full(199, 8), 600)
    _, last = tops_after_checking(text, {"y": np.full(200, 5), "mean": means}, [])
    assert np.sort(last)[-2] < 100
    assert stats.poisson.sf(last.max(), 600) < 1e-6


@pytest.mark.parametrize(("recruits", "builds"), [(1, 1), (25, 2)])
def test_the_window_of_a_total(recruits, builds):
    text = f"""model {{ N[1] ~ dpois(2)  for (t in 1:4) {{ y[t] ~ dbin(1 / {recruits + 1}, N[t]) }}
        for (t in 2:4) {{ S[t] ~ dbin(0.5, N[t - 1])  R[t] ~ dpois({recruits})  N[t] <- S[t] + R[t] }} }}"""
    tops = tops_after_checking(text, {"y": [0, 1, 2, 1]}, [])
    assert len(tops) <= builds
    assert stats.poisson.sf(tops[-1].min(), 2 * recruits) < 1e-4


@pytest.mark.parametrize(
    ("statements", "reason"),
    [
        ("n ~ dbin(0.5, 10000)  y ~ dnorm(n, 1)", "possible values"),
        ("n ~ dpois(5)  y ~ dnorm(n, 1)", "no observed count"),
        ("for (k in 1:30) { n[k] ~ dbern(0.5) }  b ~ dunif(0, 1)  y ~ dnorm(sum(n[] * b), 1)", "one term"),
    ],
)
def test_what_is_not_summed_out_has_a_reason_and_a_place(statements, reason):
    (target,) = dsl.compile(f"model {{\n{statements} }}", {"y": 4}, dialect="jags").targets
    (record,) = target.summation.not_summed
    assert reason in record.reason
    assert (record.span.line, record.span.text[0]) == (2, "n")


def test_a_saved_fit_keeps_its_widened_window(tmp_path):
    text = "model { N ~ dpois(3200)  y ~ dbin(0.001, N) }"
    dsl.sample(text, {"y": 3}, draws=200, seed=1).save(tmp_path / "fit.nc")
    longer = dsl.load(tmp_path / "fit.nc").extend(draws=200)
    assert longer["N"].shape == (4, 400)
    assert longer["N"][:, 200:].mean() == pytest.approx(3 + 3200 * 0.999, abs=10)
