"""What users write, and each rewrite that it calls for, against the unrewritten density."""

import math

import numpy as np
import pytest
from comparison import Comparison, by_element
from idioms import IDIOMS, NA
from scipy import stats

import dsl
from dsl.backend.adaptation.start import first_settings
from dsl.backend.graph.instructions import Machine
from dsl.backend.graph.namespace import JAX


def compared(idiom, specialise=False):
    text, plain = (f"model {{ {body} }}" for body in (idiom.body, idiom.plain or idiom.body))
    return Comparison(text, idiom.data, plain, specialise)


@pytest.mark.parametrize("specialise", [False, True])
@pytest.mark.parametrize("name", IDIOMS)
def test_rewritten_density_is_the_stated_one(name, specialise):
    comparison = compared(IDIOMS[name], specialise)
    comparison.check_joint()
    comparison.check_target()
    comparison.check_recovery()
    lines = [line.strip() for line in comparison.model.explain().splitlines()]
    for title, nodes in IDIOMS[name].treatment.items():
        assert [line.rpartition(": ")[2] for line in lines if line.startswith(title)] == [nodes]


@pytest.mark.parametrize("name", ["unknown cutpoints", "multistate recapture", "a cohort of matrix products"])
def test_gradient(name):
    compared(IDIOMS[name], specialise=True).check_gradient()


def test_markov_field_is_a_multivariate_normal():
    model = dsl.compile(
        """model { tau ~ dexp(1)  u[1] ~ dnorm(1 + 0.4 * u[2], tau)  u[3] ~ dnorm(0.4 * u[2], tau)
        u[2] ~ dnorm(0.4 * (u[1] + u[3]), tau) }""",
        dialect="winbugs",
    )
    coupling, u = np.eye(3) - 0.4 * (np.eye(3, k=1) + np.eye(3, k=-1)), np.array([0.3, -1, 2])
    field = stats.multivariate_normal(np.linalg.solve(coupling, [1, 0, 0]), np.linalg.inv(2.5 * coupling))
    assert model.log_density({"tau": 2.5, "u": u}) == pytest.approx(field.logpdf(u) - 2.5)


def test_functions_of_a_nodes_distribution():
    fit = dsl.sample(
        """model { for (j in 1:2) { F[j] <- cumulative(y[3 - j], 1.5)  D[j] <- deviance(y[j], y[j]) }
        f <- density(n, 2)  n ~ dpois(3)  for (i in 1:2) { m[i] <- i / 2  y[i] ~ dnorm(m[i], 4) T(0, ) } }""",
        {"y": [0.2, 1.9]},
        draws=4,
        progress=False,
    )
    y = stats.truncnorm([-1, -2], np.inf, [0.5, 1], 0.5)
    np.testing.assert_allclose(fit["F"][0, 0], y.cdf(1.5)[::-1])
    np.testing.assert_allclose(fit["D"][0, 0], -2 * y.logpdf([0.2, 1.9]))
    np.testing.assert_allclose(fit["f"], stats.poisson.pmf(2, 3))


def test_cut_in_three_stages():
    fit = dsl.sample(
        """model { a ~ dbern(0.5)  x ~ dnorm(a, 1)  a.cut <- cut(a)  p <- 0.2 + 0.6 * a.cut
        b ~ dbern(p)  y ~ dnorm(b, 1)  b.cut <- cut(b)  q <- 0.5 + 0.4 * b.cut  c ~ dbern(q)
        z ~ dnorm(c, 1) }""",
        {"x": 1.5, "y": -0.5, "z": 2.5},
        draws=5000,
        seed=1,
        progress=False,
    )

    def posterior(prior, datum):
        odds = np.divide(prior, 1 - np.array(prior)) * math.exp(datum - 0.5)
        return odds / (1 + odds)

    a = posterior(0.5, 1.5)
    b = posterior([0.2, 0.8], -0.5) @ [1 - a, a]
    c = posterior([0.5, 0.9], 2.5) @ [1 - b, b]
    for name, exact in {"a": a, "b": b, "c": c}.items():
        assert abs(fit[name].mean() - exact) < 4.5 * math.sqrt(exact * (1 - exact) / 20_000)


def test_data_block_declarations_and_transformed_data():
    model = dsl.compile(
        """var z[N];  data { D <- dim(X)  for (i in 1:N) { z[i] <- log(y[i]) } }
        model { for (j in 1:D[2]) { b[j] ~ dnorm(0, 1) }  m = X %*% b
        for (i in 1:N) { z[i] ~ dnorm(m[i], 1) } }""",
        {"N": 2, "X": [[1, 2], [3, 4]], "y": [1, 2]},
    )
    expected = stats.norm.logpdf([1, -1, 0 + 1, math.log(2) + 1]).sum()
    assert model.log_density({"b": [1, -1]}) == pytest.approx(expected)


def test_sizes_and_subscripts_computed_from_the_data():
    model = dsl.compile(
        """model { for (g in 1:G) { for (i in start[g]:(start[g + 1] - 1)) { y[i] ~ dnorm(m[g], 1) }
        start[g + 1] <- start[g] + n[g]  m[g] ~ dnorm(0, 1) }  start[1] <- 1  G <- length(n) }""",
        {"n": [2, 0, 1], "y": [1, 2, 3]},
    )
    assert model.log_density({"m": [1, 0, 2]}) == pytest.approx(stats.norm.logpdf([1, 0, 2, 0, 1, 1]).sum())


def test_a_loop_may_be_sized_by_the_data_that_it_defines():
    model = dsl.compile(
        """model { for (i in first:n) { y[i] ~ dnorm(m, 1) }  m ~ dnorm(0, 1)
        n <- length(y)  first <- 1 + step(-y[1])  total <- sum(y) }""",
        {"y": [0, NA, 2]},
    )
    assert model.log_density({"m": 1, "y": [NA, 3, NA]}) == pytest.approx(stats.norm.logpdf([1, 2, 1]).sum())


def test_a_whole_array_may_lie_between_rows_of_another():
    model = dsl.compile(
        """model { x[2, 1:2] <- twice  twice <- x[1, ] * factor  factor <- x[1, 1] + 1
        for (k in 1:2) { x[1, k] ~ dnorm(0, 1) }  y ~ dnorm(x[2, 2], 1) }""",
        {"y": 5},
    )
    assert model.log_density({"x": [[1, 2], [NA, NA]]}) == pytest.approx(stats.norm.logpdf([1, 2, 1]).sum())


def test_axes_of_length_one_and_empty_loops():
    model = dsl.compile(
        """model { for (j in 1:K) { b[j] ~ dnorm(0, 1) }  for (j in 2:K) { u[j] ~ dnorm(0, 1) }
        m[1:K] ~ dmnorm(b[], P[, ])
        for (i in 1:N) { y[i] ~ dnorm(inprod(X[i, ], m[]) + sum(b[2:K]), 1) } }""",
        {"K": 1, "N": 1, "X": 2, "y": 1, "P": 1},
    )
    assert by_element(model.initial_values(0)).keys() == {"b[1]", "m[1]"}
    assert model.log_density({"b": 1, "m": 3}) == pytest.approx(stats.norm.logpdf([1, 2, 5]).sum())


def sampled_density(model, position):
    """The density as the sampler computes it, which is in JAX."""
    import jax

    (target,) = model.targets
    with jax.enable_x64():
        pieces = [np.array(position, float), first_settings(target)]
        terms, walls = target.density.code.terms(Machine(JAX, target.density.arrays, ()), pieces)
    return sum(np.asarray(each).sum() for each in (*terms, *walls)) + target.density.constant


@pytest.mark.parametrize(
    "likelihood", ["y[i] * log(r[i]) - r[i]", "inprod(y[i:i], log(r[i:i]) + 0 * m) - r[i]"]
)
def test_zero_times_the_log_of_zero_is_zero_in_the_sampler(likelihood):
    model = dsl.compile(
        f"""model {{ m ~ dnorm(0, 1)  for (i in 1:2) {{ z[i] ~ dbern(0.5)  r[i] <- (z[i] + x[i]) * m * m
        zero[i] ~ dpois(10 - ({likelihood})) }} }}""",
        {"y": [0, 1], "x": [0, 1], "zero": [0, 0]},
    )
    each = (stats.poisson.pmf([[0], [1]], 4 * np.array([[0, 1], [1, 2]])) / 2).sum(axis=1)
    assert sampled_density(model, [2]) == pytest.approx(stats.norm.logpdf(2) + np.log(each).sum() - 20)


def test_rounding_error_does_not_make_a_probability_invalid():
    """The last entry probability of a Jolly-Seber model is 1, and the last cell of an m-array may be 0."""
    model = dsl.compile(
        """model { for (t in 1:3) { g[t] ~ dexp(1)  b[t] <- g[t] / sum(g[]) }
        last <- b[3] / (1 - sum(b[1:2]))  entered ~ dbern(last)  new ~ dbin(last, 5)
        b[4] <- 1 - sum(b[1:3])  y[1:4] ~ dmulti(b[], 1)  none ~ dpois(b[4])  k ~ dcat(b[]) }""",
        {"entered": 1, "y": [1, 0, 0, 0], "none": 0},
    )
    for seed, g in enumerate(np.random.default_rng(0).exponential(size=(30, 3))):
        expected = 2 * np.log(g[0] / g.sum()) - g.sum()
        assert model.log_density({"g": g, "new": 5, "k": 1}) == pytest.approx(expected)
        assert model.initial_values(seed)["new"] == 5


def test_an_unknown_subscript_does_not_copy_a_large_table_for_each_row():
    table, rng = np.arange(3 * 5000 * 20.0).reshape(3, 5000, 20) % 97, np.random.default_rng(0)
    y, s = rng.normal(40, 9, (40, 20)), rng.integers(1, 5000, 40)
    model = dsl.compile(
        """model { for (i in 1:40) { s[i] ~ dcat(p[])  m[i, 1:20] <- table[2, s[i] + 1, ]
        for (j in 1:20) { y[i, j] ~ dnorm(m[i, j] + table[3, s[i], j], 0.01) } } }""",
        {"table": table, "p": np.ones(5000), "y": y},
    )
    expected = stats.norm.logpdf(y, table[1, s] + table[2, s - 1], 10).sum() - 40 * math.log(5000)
    assert model.log_density({"s": s}) == pytest.approx(expected)
    assert model.log_density({"s": [5000, *s[1:]]}) == -np.inf
    assert model.targets[0].density.program.values_per_run < 3 * table.size
