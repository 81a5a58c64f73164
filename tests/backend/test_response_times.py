"""Signed response times, against plain quadrature of textbook formulas and against their own draws."""

from itertools import pairwise
from math import inf

import numpy as np
import pytest
from scipy import special, stats

import dsl
from dsl.backend.distributions.catalogue import BUILTIN
from dsl.backend.graph.cells import stack

from .formulas import failures, fold, slope, trace
from .test_scalar_distributions import LEVEL, first_passage


def rows(parameters):
    return [[value] for value in parameters]


def rule(*edges, count=24):
    """Nodes and weights of a Gauss-Legendre rule in each stretch between the edges."""
    nodes, weights = special.roots_sh_legendre(count)
    widths = np.diff(edges)[:, None]
    return (np.array(edges)[:-1, None] + widths * nodes).ravel(), (widths * weights).ravel()


def density(name, x, parameters):
    return fold(BUILTIN[name].log_density, x, *rows(parameters))


def mass(name, lower, upper, parameters):
    return fold(BUILTIN[name].log_mass, lower, upper, *rows(parameters))


def ratcliff(x, alpha, tau, beta, delta, sv, sz, st):
    """Averages the plain diffusion over all three variabilities, with many nodes."""
    latest = abs(x) - tau + st / 2
    fine_at_both_ends = np.array([0, 0.003, 0.02, 0.15, 0.85, 0.98, 0.997, 1])
    times, by_time = rule(*latest - min(st, latest) * fine_at_both_ends[::-1], count=14)
    starts, by_start = rule(*beta + sz * (fine_at_both_ends - 0.5), count=8)
    t, w = times[:, None], starts
    driftless = fold(BUILTIN["dwiener"].log_density, np.sign(x) * t, [[alpha]], [[0]], [w], [[0]])
    scores, by_drift = rule(*np.linspace(-10, 10, 6 if abs(x) < 2 else 21), count=20)
    away = -np.sign(x) * (delta + sv * scores[:, None, None])
    tilt = -away * alpha * (1 - w if x > 0 else w) - away**2 * t / 2
    weights = (by_drift * stats.norm.pdf(scores))[:, None, None] * by_time[:, None] * by_start / (sz * st)
    return special.logsumexp(driftless + tilt, b=weights)


def ballistic(x, start_range, b, t0, v, s):
    """Averages over the start, for each accumulator."""
    starts, weights = rule(*np.linspace(0, start_range, 60))
    t, v = abs(x) - t0, np.array(v)[:, None]
    s, rate = np.broadcast_to(s, len(v))[:, None], (b - starts) / t
    positive = stats.norm.logsf(0, v, s)
    arrives = special.logsumexp(stats.norm.logpdf(rate, v, s) - positive, 1, weights / start_range * rate / t)
    later = np.log(stats.truncnorm.cdf(rate, -v / s, inf, v, s) @ weights / start_range)
    wins = later.sum() - later + arrives
    return wins[0] if x > 0 else special.logsumexp(wins[1:])


WIENERS = [(1.5, 0.3, 0.4, 0.8), (1.5, 0.3, 0.98, 0), (2.5, 0.3, 0.3, -6), (0.6, 0.3, 0.5, 3)]
RATCLIFFS = [
    (1.5, 0.4, 0.45, 2, 1, 0.3, 0.2),
    (0.8, 0.45, 0.5, -4, 2, 0.7, 0.3),
    (2.5, 0.32, 0.7, 0.5, 0.3, 0.05, 0.04),
]
BALLISTICS = [
    (0.5, 1, 0.3, [2.5, 1], [1]),
    (0.9, 0.9, 0.3, [0.9, -0.3, 0.5], [0.25, 0.4, 0.3]),
    (1e-4, 2, 0.3, [3, 2], [0.4]),
]
CASES = [
    *(("dwiener", parameters) for parameters in WIENERS),
    *(("dratcliff", parameters) for parameters in RATCLIFFS),
    *(("dlba", parameters) for parameters in BALLISTICS),
]
# Every case's responses start at 0.3.
TIMES = np.array([0.302, 0.31, 0.35, 0.45, 0.62, 1, 3, 15])
EDGES = np.array([0.3, 0.31, 0.35, 0.5, 0.8, 1.5, 4, inf])


@pytest.mark.parametrize(
    ("name", "reference", "parameters", "tolerance"),
    [
        *(("dratcliff", ratcliff, parameters, 2e-5) for parameters in RATCLIFFS),
        *(("dlba", ballistic, parameters, 1e-6) for parameters in BALLISTICS),
    ],
)
def test_densities_from_the_leading_edge_to_the_far_tail(name, reference, parameters, tolerance):
    times = TIMES if name == "dratcliff" else [*TIMES[2:], 500]
    x = np.concatenate([times, np.negative(times)])
    expected = [reference(point, *parameters) for point in x]
    np.testing.assert_allclose(density(name, x, parameters), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_masses_are_integrals_of_the_density(name, parameters):
    edges = EDGES[:-1] if name != "dlba" else EDGES[2:-1]
    tolerance = 1e-8 if name == "dwiener" else 5e-5
    for sign in (1, -1):
        expected = []
        for early, late in pairwise(edges):
            times, weights = rule(*0.3 + np.geomspace(max(early - 0.3, 1e-6), late - 0.3, 40), count=24)
            log_density = first_passage(*parameters) if name == "dwiener" else None
            logs = log_density(sign * times) if log_density else density(name, sign * times, parameters)
            expected.append(special.logsumexp(logs, b=weights))
        ends = np.sort(sign * np.array([edges[:-1], edges[1:]]), axis=0)
        np.testing.assert_allclose(mass(name, *ends, parameters), expected, atol=tolerance, rtol=0)
    whole, deadline, *sides = np.exp(mass(name, [-inf, -1, -1, 0], [inf, 1, 0, 1], parameters))
    assert whole == pytest.approx(1, abs=tolerance)
    assert deadline == pytest.approx(sum(sides))


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_draws_follow_the_masses_with_and_without_a_deadline(name, parameters):
    rng, distribution = np.random.default_rng(0), BUILTIN[name]
    given = [np.array(value, float) for value in rows(parameters)]
    free = distribution.draw(rng, (50_000,), *given)
    hurried = distribution.draw_between(rng, (2000,), -1.5, 1.5, *given)
    for draws, times in ((free, EDGES), (hurried, EDGES[EDGES <= 1.5])):
        edges = np.concatenate([-times[::-1], times])
        shares = np.exp(mass(name, edges[:-1], edges[1:], parameters))
        counts = np.histogram(draws, edges)[0]
        assert counts.sum() == len(draws)
        for count, share in zip(counts, shares / shares.sum(), strict=True):
            assert stats.binomtest(int(count), len(draws), share).pvalue > LEVEL


@pytest.mark.parametrize(("name", "parameters"), [CASES[1], CASES[4], CASES[7]])
def test_jax_agrees_and_gradients_match_differences(name, parameters):
    distribution = BUILTIN[name]
    arrays = [[0.33, -0.47, 0.9, -6], [-1.1, 0.1, -inf, 0.55], [1.1, inf, -0.7, 2]]
    arrays = [np.array(values, float) for values in (*arrays, *([value] * 4 for value in parameters))]

    def formula(x, lower, upper, *given):
        return stack([distribution.log_density(x, *given), distribution.log_mass(lower, upper, *given)])

    value, gradients = trace(formula, *arrays)
    np.testing.assert_allclose(value, fold(formula, *arrays), atol=1e-9)
    for place, gradient in enumerate(gradients):
        direction = np.linspace(1, 2, arrays[place][0].size).reshape(arrays[place].shape[1:])

        def moved(by, place=place, direction=direction):
            return fold(formula, *arrays[:place], arrays[place] + by * direction, *arrays[place + 1 :]).sum(1)

        found = (gradient * direction).reshape(4, -1).sum(axis=1)
        np.testing.assert_allclose(found, slope(moved, 1e-5), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("zeros", ["0, 0, 0", "none, none, none"], ids=["literal", "data"])
def test_without_variability_the_full_model_is_the_plain_one(zeros):
    def log_density(call):
        text = f"model {{ for (i in 1:3) {{ y[i] ~ {call} T(-2, 2) }}  nothing <- none }}"
        return dsl.compile(text, {"y": [0.31, -0.6, 1.9], "none": 0}).log_density({})

    full = log_density(f"dratcliff(1.5, 0.3, 0.4, 0.8, {zeros})")
    assert full == pytest.approx(log_density("dwiener(1.5, 0.3, 0.4, 0.8)"), abs=1e-7)


@pytest.mark.parametrize("bounds", ["T(, 2)", "T(-2, )"])
def test_half_a_deadline_is_refused(bounds):
    with pytest.raises(dsl.Error, match=r"write T\(-d, d\)"):
        dsl.compile(f"model {{ y ~ dwiener(1, 0.2, 0.5, 1) {bounds} }}", {"y": 1})


def test_keeping_one_response_divides_by_its_probability():
    model = dsl.compile("model { y ~ dwiener(1.5, 0.3, 0.4, 0.8) T(0, ) }", {"y": 1})
    upper = np.expm1(-2 * 0.8 * 1.5 * 0.4) / np.expm1(-2 * 0.8 * 1.5)
    assert model.log_density({}) == pytest.approx(first_passage(1.5, 0.3, 0.4, 0.8)(1) - np.log(upper))


@pytest.mark.parametrize(
    ("name", "parameters", "words"),
    [
        ("dratcliff", (1, 0.3, 0.2, 1, 0, 0.5, 0), "range of starting points"),
        ("dratcliff", (1, 0.3, 0.5, 1, 0, 0, 0.7), "least non-decision time"),
        ("dlba", (2, 1, 0.2, [1, 1], [1]), "threshold b no lower"),
        ("dlba", (1, 2, 0.2, [1, 1], [1, 1, 1]), "one for each rate"),
    ],
)
def test_conditions_name_the_fault(name, parameters, words):
    (text,) = failures(BUILTIN[name], 1, *parameters)
    assert words in text


def test_the_modules_functions_keep_their_own_arguments():
    text = (
        "model { d <- dswald(1, 1.2, 3, 0.25)  p <- pswald(1, 1.2, 3, 0.25)  angle <- dvonmises(-1, 0, 2) }"
    )
    model = dsl.compile(text, {}).bound
    found = [model.graph.value[model.variables[name]] for name in ("d", "p", "angle")]
    wald = stats.invgauss(1 / 3.6, 0.25, 1.44)
    np.testing.assert_allclose(found, [wald.pdf(1), wald.cdf(1), stats.vonmises(2).pdf(-1)])


def test_von_mises_draws_are_wrapped_around_the_mean():
    draws = BUILTIN["dvonmises"].draw(np.random.default_rng(0), (5000,), 6.0, 2.0)
    assert ((draws >= 0) & (draws <= 2 * np.pi)).all()
    assert stats.kstest((draws - 6 + np.pi) % (2 * np.pi) - np.pi, stats.vonmises(2).cdf).pvalue > LEVEL


def test_the_ballistic_masses_hold_for_rates_of_twenty_standard_deviations():
    for parameters in ((0.5, 1, 0.3, [20, 19], [1]), (0.01, 1, 0.3, [20, 3], [1])):
        assert mass("dlba", [-inf], [inf], parameters) == pytest.approx(0, abs=1e-5)
