"""Functions against NumPy and SciPy, in both namespaces, and functions and distributions that users add."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, special, stats

from dsl.backend import distributions, functions
from dsl.backend.graph.cells import concatenate
from dsl.backend.graph.namespace import JAX
from dsl.backend.numerics import gamma, normal
from dsl.grammar.errors import Error

from .formulas import call, fold, slope, trace

P, X = np.array([0.1, 0.45, 0.8]), np.array([-1.3, 0.2, 2.6])
V, LONG = np.array([3.0, -1, 7, 0.5, 2]), np.random.default_rng(0).normal(size=20)
A, S = np.arange(6.0).reshape(2, 3), np.array([[2, 0.5], [0.5, 1]])
GRID, HEIGHTS = [1, 2, 4], [10, 20, 0]
RING = ([0.5] * 6, [2, 3, 1, 3, 1, 2], [2, 2, 2], [1, 1, 1])

# (name, arguments, result), with every argument free to move a little
SMOOTH = [
    *(
        (name, (P,), getattr(np, name)(P))
        for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    ),
    *((name, (P,), getattr(np, name)(P)) for name in ("arcsin", "acos", "atan", "asinh", "arctanh")),
    ("arccosh", (1 + P,), np.arccosh(1 + P)),
    ("neg", (X,), -X),
    ("abs", (X,), abs(X)),
    ("cut", (X,), X),
    ("loggam", (X,), special.gammaln(X)),
    ("logfact", (P,), np.log(special.gamma(P + 1))),
    ("logit", (P,), special.logit(P)),
    ("ilogit", (X,), special.expit(X)),
    ("probit", (P,), stats.norm.ppf(P)),
    ("phi", (X,), stats.norm.cdf(X)),
    ("cloglog", (P,), np.log(-np.log(1 - P))),
    ("icloglog", (X,), 1 - np.exp(-np.exp(X))),
    ("softplus", (X,), np.logaddexp(0, X)),
    ("pow", (P, X), P**X),
    ("^", (2, A), 2**A),
    ("gammap", (2, P), special.gammainc(2, P)),
    ("sum", (A, 1, V), A.sum() + 1 + V.sum()),
    ("prod", (V,), V.prod()),
    ("prod", (2, 3), 6),
    ("max", (V, 4), 7),
    ("min", (V,), -1),
    ("min", (1, 0.5), 0.5),
    ("mean", (A,), 2.5),
    ("sd", (V,), V.std(ddof=1)),
    ("inprod", (P, X), P @ X),
    ("inprod", (A, A), (A * A).sum()),
    ("%*%", (A, X), A @ X),
    ("%*%", (X, A.T), X @ A.T),
    ("%*%", (S, A), S @ A),
    ("%*%", (P, X), P @ X),
    ("%*%", (P, X[None]), np.outer(P, X)),
    ("t", (A,), A.T),
    ("t", (X,), X[None]),
    ("c", (9, A), [9, 0, 3, 1, 4, 2, 5]),
    ("length", (A,), 6),
    ("dim", (A,), [2, 3]),
    ("sort", (V,), np.sort(V)),
    ("sort", (LONG,), np.sort(LONG)),
    ("order", (V,), np.argsort(V) + 1),
    ("rank", (LONG,), stats.rankdata(LONG)),
    ("interp.lin", (3, GRID, HEIGHTS), 10),
    ("interp.lin", (0, GRID, HEIGHTS), 10),
    ("interp.lin", (9, GRID, HEIGHTS), 0),
    ("inverse", (S,), np.linalg.inv(S)),
    ("logdet", (S,), np.log(1.75)),
    ("eigen.vals", (S,), np.linalg.eigvalsh(S)),
    ("pnorm", (X, 0, 4), stats.norm.cdf(X, 0, 0.5)),
    ("qnorm", (P, 1, 4), stats.norm.ppf(P, 1, 0.5)),
    ("qgamma", (P, 2, 3), stats.gamma.ppf(P, 2, scale=1 / 3)),
    ("dexp", (X, 2), stats.expon.pdf(X, scale=0.5)),
    (
        "logdensity.mnorm",
        ([1, 2], [0, 1], S),
        stats.multivariate_normal([0, 1], np.linalg.inv(S)).logpdf([1, 2]),
    ),
]
# These sit on a jump, or have arguments that must be data.
EXACT = [
    ("step", ([-1e-300, 0, 2],), [0, 1, 1]),
    ("round", ([2.5, -2.5, 0.49],), [3, -2, 0]),
    ("trunc", ([1.7, -1.7],), [1, -1]),
    ("equals", ([0.1 + 0.2, 0.3 + 1e-9], 0.3), [1, 0]),
    ("==", ([0.1 + 0.2, 0.3], 0.3), [0, 1]),
    ("!=", ([1, 2], 2), [1, 0]),
    ("<", ([1, 2, 3], 2), [1, 0, 0]),
    ("<=", ([1, 2, 3], 2), [1, 1, 0]),
    (">", ([1, 2, 3], 2), [0, 0, 1]),
    (">=", ([1, 2, 3], 2), [0, 1, 1]),
    ("&&", ([0, -2, 3], [1, 1, 0]), [0, 1, 0]),
    ("||", ([0, -2, 0], [0, 0, 3]), [0, 1, 1]),
    ("ifelse", ([0, 2], [1, 2], 9), [9, 2]),
    ("log", ([-1, 0],), [np.nan, -np.inf]),
    ("rank", ([2, 1, 2, 2],), [2, 1, 3, 4]),
    ("rank", ([2, 1, 2, 5], 1), 3),
    ("order", ([2, 1, 2],), [2, 1, 3]),
    ("sort", ([2, 1, 2, -np.inf],), [-np.inf, 1, 2, 2]),
    ("ranked", (V, 2), 0.5),
    ("ranked", ([1, np.nan], 1), np.nan),
    ("ranked", (V, 6), np.nan),
    ("logdensity.bin", ([1, 5], 0.5, 2), [np.log(0.5), -np.inf]),
    ("qpois", ([0, 0.5, 1], 3), [0, 3, np.inf]),
    ("qpois", (0.5, -1), np.nan),
    ("pgamma", ([2.9, 3], 2, 1), stats.gamma.cdf([2.9, 3], 2)),
    ("dlogwiener", (0.1, 1, 0.3, 0.5, 0), -np.inf),
]
DATA_ONLY = [
    ("rep", ([1, 2], 2), [1, 2, 1, 2]),
    ("rep", ([1, 2], [2, 1]), [1, 1, 2]),
    ("mexp", (S,), linalg.expm(S)),
    ("min.bound", RING, -2),
    ("max.bound", (RING[1], RING[0], *RING[2:]), 1),
    ("pgen.gamma", (0.5, 2, 3, 1.5), stats.gengamma.cdf(0.5, 2, 1.5, scale=1 / 3)),
    ("cdf.norm", (1, 0, 4), stats.norm.cdf(2)),
    ("dev.pois", (2, 3), -2 * stats.poisson.logpmf(2, 3)),
    ("phyper", (5, 9, 7, 10, 1), stats.hypergeom.cdf(5, 16, 9, 10)),
    ("pdf.hyper", (5, 9, 10, 16, 1), stats.hypergeom.pmf(5, 16, 9, 10)),
    ("logdensity.multi", ([1, 2], [1, 1], 4), -np.inf),
    ("dnorm", (0, 0, -1), 0),
    ("inverse", (4,), [[0.25]]),
    ("sum", (4,), 4),
]


def builder(name, count, dialect="jags"):
    return functions.lookup(call(name, count), dialect).build


def rows(args):
    return [np.array([each], float) for each in args]


@pytest.mark.parametrize(("name", "args", "expected"), SMOOTH + EXACT + DATA_ONLY)
def test_values(name, args, expected):
    first, *others = rows(args)
    found = fold(builder(name, len(args)), np.repeat(first, 2, axis=0), *others)
    assert found.shape[1:] == np.shape(expected)
    np.testing.assert_allclose(found[-1], expected, rtol=1e-12, atol=1e-15)


def together(cases):
    """One formula for all the cases, so that they are compiled once."""

    def formula(*cells):
        cells = iter(cells)
        results = (builder(name, len(args))(*(next(cells) for _ in args)) for name, args, _ in cases)
        return concatenate([each.reshape(-1) for each in results])

    return formula, [each for _, args, _ in cases for each in rows(args)]


def test_values_under_jax():
    formula, arrays = together(EXACT)
    np.testing.assert_allclose(
        trace(formula, *arrays)[0], np.concatenate([np.ravel(case[2]) for case in EXACT])
    )


def test_gradients():
    formula, arrays = together(SMOOTH)
    weights = np.random.default_rng(0).normal(size=fold(formula, *arrays).shape)
    value, gradients = trace(lambda *cells: formula(*cells) * weights, *arrays)
    np.testing.assert_allclose(
        value / weights, np.concatenate([np.ravel(case[2]) for case in SMOOTH]), 1e-10, 1e-14
    )
    gradients, start = iter(gradients), 0
    for name, args, expected in SMOOTH:
        own, given = weights[start : (start := start + np.size(expected))], rows(args)
        ways = [np.cos(each) for each in given]

        def moved(by, name=name, own=own, given=given, ways=ways):
            return (
                fold(
                    builder(name, len(given)), *(a + by * b for a, b in zip(given, ways, strict=True))
                ).ravel()
                @ own
            )

        found = sum((next(gradients) * way).sum() for way in ways)
        assert found == pytest.approx(slope(moved, 1e-4), rel=1e-7, abs=1e-8), name


@pytest.mark.parametrize("name", ["log", "sqrt", "logit", "cloglog", "probit", "pow"])
def test_a_branch_not_taken_leaves_the_gradient_finite(name):
    def formula(x):
        args = (x, x + 0.3) if name == "pow" else (x,)
        return builder("ifelse", 3)(x > 0, builder(name, len(args))(*args), 2 * x)

    assert trace(formula, [-1, 0])[1][0].tolist() == [2, 2]


def test_special_functions_are_accurate_everywhere():
    x = np.concatenate([-np.geomspace(1e-9, 1e7, 400), [0], np.geomspace(1e-9, 37, 400)])
    shapes = np.geomspace(1e-200, 1e200, 2001) * 1.1
    with jax.enable_x64():
        log_phi, phi, (rate,), digamma = jax.jit(
            lambda x, a: (
                normal.log_phi(JAX, x),
                normal.phi(JAX, x),
                normal.log_phi_slope(JAX, x),
                gamma.digamma(JAX, a),
            )
        )(x, shapes)
    np.testing.assert_allclose(log_phi, special.log_ndtr(x), rtol=1e-12)
    np.testing.assert_allclose(phi, special.ndtr(x), rtol=1e-12, atol=1e-300)
    np.testing.assert_allclose(rate, np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2)), rtol=1e-12)
    np.testing.assert_allclose(digamma, special.digamma(shapes), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("link", functions.INVERSE_LINKS)
def test_a_link_cancels_its_inverse(link):
    value, _ = trace(lambda x: builder(link, 1)(functions.INVERSE_LINKS[link](x)), [-800, 0.3, 800])
    assert value.tolist() == [-800, 0.3, 800]


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "inprod"])
def test_padding_is_neutral(name):
    function = functions.lookup(call(name, count := 1 + (name == "inprod")), None)
    padded = [*X, function.padding, function.padding]
    assert fold(function.build, *[[padded]] * count) == pytest.approx(fold(function.build, *[[X]] * count))


def test_bugs_extends_the_first_segment():
    assert fold(builder("interp.lin", 3, "winbugs"), [0, 9], [GRID], [HEIGHTS]).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("pow", (V, X), "a vector of length 5 and a vector of length 3 do not match"),
        ("inprod", (V, X), "do not match"),
        ("%*%", (A, S), "a 2 by 3 matrix cannot be multiplied by a 2 by 2 matrix"),
        ("inverse", (A,), "a square matrix is needed"),
        ("inverse", ([[1, 2], [0, 1]],), "symmetric and positive definite"),
        ("sort", (A,), "a vector is needed"),
        ("ranked", (V, X), "a single number is needed"),
        ("interp.lin", (1, V, V), "ascending"),
        ("rep", (1, 0.5), "whole number"),
    ],
)
def test_faulty_arguments(name, args, words):
    with pytest.raises(ValueError, match=words):
        fold(builder(name, len(args)), *rows(args))


@pytest.mark.parametrize(
    ("name", "count", "words"),
    [
        ("sqr", 1, "Did you mean sqrt?"),
        ("integral", 2, "integral is not supported"),
        ("pow", 1, "pow takes 2 arguments, but has 1"),
        ("rank", 3, "rank takes 1 or 2 arguments"),
        ("max", 0, "max takes at least 1 argument,"),
    ],
)
def test_lookup_errors(name, count, words):
    with pytest.raises(Error, match=f"line 1: (.|\n)*{words}"):
        functions.lookup(call(name, count), None)


def test_importing_is_light():
    code = "import sys, dsl.backend.functions; assert not {'jax', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(distributions.catalogue, "REGISTERED", {})
    monkeypatch.setattr(functions.catalogue, "REGISTERED", {})


def test_a_registered_function(registry):
    functions.register_function("softmax", lambda v, heat: jax.nn.softmax(v / heat), ranks=(1, 0))
    expected = special.softmax(X / np.array([[1], [2]]), axis=1)
    np.testing.assert_allclose(fold(builder("softmax", 2), [X], [1, 2]), expected, rtol=1e-14)
    _, (gradient, _) = trace(lambda v, heat: builder("softmax", 2)(v, heat)[:, 0], [X], [1])
    np.testing.assert_allclose(gradient[0], expected[0, 0] * ([1, 0, 0] - expected[0]))


def test_a_registered_distribution(registry):
    def log_density(x, sigma):
        return jnp.log(x / sigma**2) - x**2 / (2 * sigma**2)

    distributions.register_distribution("drayleigh", log_density, support=(0, np.inf))
    found, reference = distributions.lookup(call("drayleigh", 1), None), stats.rayleigh(scale=2)
    assert (found.parameters, found.draw) == (("sigma",), None)
    np.testing.assert_allclose(
        fold(found.log_density, [1, -1], [2]), [reference.logpdf(1), -np.inf], rtol=1e-14
    )
    assert trace(found.log_density, [1], [2])[1][0] == pytest.approx(0.75)

    distributions.register_distribution(
        "drayleigh",
        log_density,
        support=(0, np.inf),
        log_cdf=lambda x, s: jnp.log(-jnp.expm1(-(x**2) / (2 * s**2))),
    )
    found = distributions.lookup(call("drayleigh", 1), None)
    np.testing.assert_allclose(fold(found.log_mass, [1], [np.inf], [2]), reference.logsf(1))
    assert stats.kstest(found.draw(np.random.default_rng(0), (2000,), 2), reference.cdf).pvalue > 1e-4


def test_faulty_registrations(registry):
    with pytest.raises(Error, match="built in"):
        distributions.register_distribution("dnorm", lambda x: x)
    with pytest.raises(Error, match="cannot be written in a model"):
        functions.register_function("my name", lambda x: x)
    with pytest.raises(Error, match="needs 1 ranks"):
        functions.register_function("f", lambda x: x, ranks=(1, 1))
    functions.register_function("branch", lambda x: 1 if x > 0 else 0)
    with pytest.raises(Error, match=r"jnp\.where"):
        fold(builder("branch", 1), [1])
