"""Each reason for which a fit is not converged, and that the advice names it."""

from dataclasses import replace

import numpy as np
import pytest

import dsl
from dsl.backend.adaptation.start import first_settings
from dsl.backend.kernels.protocol import Outcome, Statistic
from dsl.backend.kernels.tuning import Charts, Metric, Tuning
from dsl.backend.lowering.target import compile_target
from dsl.backend.sampling.run import Run
from dsl.results.record import Record
from dsl.verdict import complaints

CONTINUOUS = "a ~ dlogis(0, 1)  s ~ dexp(1)  y ~ dnorm(a, s)"


def run_of(body, data, change=lambda positions: positions):
    """Independent normal draws, which pass every diagnostic."""
    model = dsl.compile(f"model {{ {body} }}", data)
    target = compile_target(model.bound, model.roles, without=frozenset({"summing out", "conjugacy"}))
    positions = change(np.random.default_rng(0).normal(size=(4, 1000, len(target.position))))
    statistics = np.zeros((4, 1000, len(Statistic)))
    statistics[..., Statistic.STEP_SHARE] = 1
    return Run(target, first_settings(target), positions, statistics)


def said(run):
    assert not run.converged
    return " ".join(complaints(run, open_ended=True))


def test_sound_draws_have_converged():
    run = run_of(CONTINUOUS, {"y": 1})
    assert run.converged and not complaints(run, open_ended=True)


def test_a_continuous_node_that_never_moves():
    assert "never moved" in said(run_of(CONTINUOUS, {"y": 1}, lambda positions: positions * [1, 0]))


def test_a_draw_that_is_not_finite():
    def overflowing(positions):
        positions[0, 5] = 1000
        return positions

    assert "draws of s are not finite" in said(run_of(CONTINUOUS, {"y": 1}, overflowing))


def test_discrete_nodes_that_hold_each_other_in_place_but_not_those_that_the_data_settle():
    body = "for (k in 1:3) { z[k] ~ dbern(0.5) }"

    def constant(positions):
        return np.array([1, 0, 0]) + 1 / (1 + np.exp(positions))

    stuck = run_of(body + "  y ~ dnorm(sum(z[]), 100)", {"y": 1}, constant)
    assert "z[1], z[2], z[3] never moved. They hold each other" in said(stuck)
    # The first is seen, which rules out the second, which rules out the third.
    chain = "  y[1] ~ dbern(0.5 * z[1])  y[2] ~ dbern(z[1] * z[2])  y[3] ~ dbern(z[3] * (1 - z[2]))"
    assert run_of(body + chain, {"y": [1, 0, 0]}, constant).converged


def test_nodes_that_one_observation_settles_together_are_not_stuck_but_those_that_must_agree_are():
    def ones(positions):
        return 1 + 1 / (1 + np.exp(positions))

    body = "for (k in 1:3) { z[k] ~ dbern(0.5) }"
    assert run_of(body + "  y ~ dbern(0.5 * z[1] * z[2] * z[3])", {"y": 1}, ones).converged
    agreeing = body + "  y ~ dbern(equals(z[1], z[2]) * equals(z[2], z[3]))"
    assert "never moved" in said(run_of(agreeing, {"y": 1}, ones))


def test_a_total_is_a_lock_though_the_data_hold_each_node_firmly():
    body = "for (k in 1:4) { z[k] ~ dbern(0.1)  y[k] ~ dnorm(8 * z[k], 1) }  one ~ dbern(equals(sum(z[]), 1))"
    run = run_of(
        body, {"y": [9, 8.9, 6, 0], "one": 1}, lambda x: np.array([1, 0, 0, 0]) + 1 / (1 + np.exp(x))
    )
    assert "z[2]" in said(run)


def test_divergences_are_all_exported_and_count_unless_finer_steps_resolve_them():
    run = run_of(CONTINUOUS, {"y": 1})
    run.statistics[:, ::20, Statistic.OUTCOME] = Outcome.DIVERGENT
    assert "200 of 4000 trajectories diverged" in said(run)
    run.statistics[:, 1::2, Statistic.STEP_SHARE] = 0.01
    cautious = replace(run, caution=6)
    assert cautious.converged and Record.of([cautious]).statistics["diverging"].sum() == 200


def test_a_known_mode_that_no_chain_visited():
    run = run_of(CONTINUOUS, {"y": 1})
    charts = Charts(np.zeros((2, 2)), np.ones((2, 2)), np.arange(2), np.zeros((2, 2, 2)), np.log([0.7, 0.3]))
    tuning = Tuning(run.settings, (Metric(np.ones(2)),) * 2, (1.0, 1.0), np.empty(0), charts=charts)
    assert "missed some that hold about 30%" in said(replace(run, tuning=tuning))


def test_the_advice_tells_modes_from_slow_updates_and_ctrl_c_from_the_budget():
    apart = run_of(CONTINUOUS, {"y": 1}, lambda positions: positions + 9 * (np.arange(4) % 2)[:, None, None])
    assert "different mode" in said(apart)
    slow = run_of(CONTINUOUS, {"y": 1}, lambda positions: positions.cumsum(axis=1) / 30)
    assert "move slowly" in said(slow) and "budget" in said(slow) and "mode" not in said(slow)
    assert "budget" not in said(replace(slow, interrupted=True))


def test_draws_below_a_cut_keep_up_with_a_conditional_that_moves_far():
    text = """model { e ~ dnorm(0, 0.25)  w ~ dnorm(e, 0.25)
        b ~ dflat()  y ~ dpois(exp(cut(e) + b))  s <- e + b }"""
    fit = dsl.sample(text, {"w": 0, "y": 500}, draws=400, seed=1, progress=False)
    assert np.exp(fit["s"]).std() == pytest.approx(500**0.5, rel=0.08)  # it is gamma(500, 1)
    assert np.abs(np.exp(fit["s"]) - 500).max() < 5 * 500**0.5
