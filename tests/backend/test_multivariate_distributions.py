"""Multivariate densities, draws and embeddings, against SciPy and dense formulas."""

from dataclasses import dataclass
from itertools import combinations

import jax
import numpy as np
import pytest
from scipy import integrate, linalg, stats

from dsl.backend.distributions import catalogue, intrinsic, matrices
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.namespace import JAX, NUMPY
from dsl.backend.graph.program import Program

from .formulas import constants, failures, fold, program, slope, trace

RNG = np.random.default_rng(1)
S3, S8 = (stats.wishart(d + 3, np.eye(d) / d).rvs(random_state=RNG) for d in (3, 8))
MU3, MU8 = RNG.normal(size=3), RNG.normal(size=8)

# A triangle with a tail, a separate pair, and an island.
LINKS = np.zeros((7, 7))
LINKS[[0, 0, 1, 2, 4], [1, 2, 2, 3, 5]] = 1, 2, 1, 0.5, 3
LINKS += LINKS.T
ADJ, WEIGHTS, NUM = np.nonzero(LINKS)[1] + 1, LINKS[LINKS > 0], (LINKS > 0).sum(axis=1)
LAPLACIAN, RANK = np.diag(LINKS.sum(axis=1)) - LINKS, 4
FIELD = np.array([0.5, -1, 0.2, 0.9, -0.2, -0.4, 0])
M, MU7 = 1 / (1 + LINKS.sum(axis=1)), RNG.normal(size=7)
C = (M[:, None] * LINKS)[LINKS > 0]
PROPER = stats.multivariate_normal(MU7, np.linalg.inv(2 * (np.diag(1 / M) - 0.9 * LINKS)))
EAST, NORTH = RNG.random((2, 8))
DISTANCE = np.hypot(EAST[:, None] - EAST, NORTH[:, None] - NORTH)
REACH = np.minimum(DISTANCE / 0.6, 1)
DISC = 2 / np.pi * (np.arccos(REACH) - REACH * np.sqrt(1 - REACH**2))
SUBSETS = {chosen: np.prod(np.array([1, 2, 0, 10.0])[list(chosen)]) for chosen in combinations(range(4), 2)}


def scaled_wishart(x):
    """Integrate the Wishart over the gamma priors of its R, one diagonal element at a time."""
    df, k = 3, 4
    total = stats.wishart.logpdf(x, k, np.eye(2)) + np.trace(x) / 2
    for s, value in zip((2, 0.5), np.diag(x), strict=True):
        prior = stats.gamma(0.5, scale=2 * df * s * s)
        total += np.log(
            integrate.quad(
                lambda r, v=value, p=prior: r ** (k / 2) * np.exp(-r * v / 2) * p.pdf(r), 0, np.inf
            )[0]
        )
    return total


@dataclass
class Case:
    name: str
    parameters: tuple
    x: object
    log_density: object
    moments: tuple = ()  # each element's mean and variance
    fixed: tuple = ()  # the positions of x and the parameters that must be data

    def __post_init__(self):
        self.distribution = catalogue.BUILTIN[self.name]
        self.arrays = [np.array([each], float) for each in (self.x, *self.parameters)]


def normal(name, parameters, reference, fixed=()):
    x = reference.rvs(random_state=RNG)
    return Case(name, parameters, x, reference.logpdf, (reference.mean, np.diag(reference.cov)), fixed)


def wishart(r, k):
    reference = stats.wishart(k, np.linalg.inv(r))
    return Case(
        "dwish",
        (r, k),
        reference.rvs(random_state=RNG),
        reference.logpdf,
        (reference.mean(), reference.var()),
    )


DIRICHLET, SHARES = stats.dirichlet([0.3, 2, 5]), np.array([0.1, 0, 0.3, 0.6])
CHOSEN = np.array([12, 22, 0, 30]) / 32
CASES = [
    normal("dmnorm", (MU3, np.linalg.inv(S3)), stats.multivariate_normal(MU3, S3)),
    normal("dmnorm", (MU8, np.linalg.inv(S8)), stats.multivariate_normal(MU8, S8)),
    normal("dmnorm.vcov", (MU3, S3), stats.multivariate_normal(MU3, S3)),
    normal("car.proper", (MU7, C, ADJ, NUM, M, 2, 0.9), PROPER, (2, 3, 4, 5)),
    normal("car.proper", (ADJ, C, NUM, MU7, M, 2, 0.9), PROPER, (1, 2, 3, 5)),
    normal(
        "spatial.exp",
        (MU8, EAST, NORTH, 2, 3, 1.5),
        stats.multivariate_normal(MU8, np.exp(-((3 * DISTANCE) ** 1.5)) / 2),
    ),
    normal("spatial.disc", (MU8, EAST, NORTH, 2, 0.6), stats.multivariate_normal(MU8, DISC / 2), (2, 3)),
    Case(
        "dmt",
        (MU3, np.linalg.inv(S3), 9),
        [1, -40, 3],
        stats.multivariate_t(MU3, S3, 9).logpdf,
        (MU3, np.diag(S3) * 9 / 7),
    ),
    wishart(S3, 3.5),
    wishart(S8, 10),
    Case("dscaled.wishart", ([2, 0.5], 3), S3[:2, :2], scaled_wishart),
    Case("ddirch", ([0.3, 2, 5],), [0.1, 0.3, 0.6], DIRICHLET.logpdf, (DIRICHLET.mean(), DIRICHLET.var())),
    Case(
        "ddirch",
        ([0.3, 0, 2, 5],),
        SHARES,
        lambda x: DIRICHLET.logpdf(x[SHARES > 0]),
        tuple(np.insert(each, 1, 0) for each in (DIRICHLET.mean(), DIRICHLET.var())),
        (0, 1),
    ),
    Case(
        "dmulti",
        (2 * SHARES, 9),
        [2, 0, 0, 7],
        stats.multinomial(9, SHARES).logpmf,
        (9 * SHARES, 9 * SHARES * (1 - SHARES)),
        (0, 2),
    ),
    Case(
        "dsample",
        ([1, 2, 0, 10], 2),
        [1, 0, 0, 1],
        lambda x: np.log(SUBSETS[0, 3] / sum(SUBSETS.values())),
        (CHOSEN, CHOSEN * (1 - CHOSEN)),
        (0, 2),
    ),
    Case(
        "car.normal",
        (ADJ, WEIGHTS, NUM, 3),
        FIELD,
        lambda x: RANK / 2 * np.log(3) - 1.5 * x @ LAPLACIAN @ x,
        fixed=(1, 2, 3),
    ),
    Case(
        "car.l1",
        (ADJ, WEIGHTS, NUM, 3),
        FIELD,
        lambda x: RANK * np.log(3) - 1.5 * (LINKS * abs(x[:, None] - x)).sum(),
        fixed=(1, 2, 3),
    ),
    Case(
        "mv.car",
        (ADJ, WEIGHTS, NUM, S3[:2, :2]),
        [FIELD, FIELD[[3, 0, 1, 5, 4, 2, 6]]],
        lambda x: (
            RANK / 2 * np.log(np.linalg.det(S3[:2, :2])) - np.trace(S3[:2, :2] @ x @ LAPLACIAN @ x.T) / 2
        ),
        fixed=(1, 2, 3),
    ),
]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


def test_the_table_has_every_multivariate_distribution():
    assert {each.name for module in catalogue.MULTIVARIATE for each in module.TABLE} <= {
        case.name for case in CASES
    }


@each(CASES)
def test_density(case):
    assert case.distribution.event(*map(np.shape, case.parameters)) == np.shape(case.x)
    twice = np.repeat(case.arrays[0], 2, axis=0)
    found = fold(case.distribution.log_density, twice, *case.arrays[1:])
    np.testing.assert_allclose(found, [case.log_density(twice[0])] * 2, rtol=1e-9, strict=True)
    assert not failures(case.distribution, case.x, *case.parameters)


@each([case for case in CASES if len(case.fixed) < len(case.arrays)])
def test_jax_agrees_and_gradients_match_differences(case):
    density = case.distribution.log_density
    value, gradients = trace(density, *case.arrays, fixed=case.fixed)
    np.testing.assert_allclose(value, case.log_density(case.arrays[0][0]), rtol=1e-9)
    for i, gradient in zip(sorted(set(range(len(case.arrays))) - set(case.fixed)), gradients, strict=True):
        way = np.random.default_rng(i).normal(size=gradient.shape) * case.arrays[i]
        way = way + way.swapaxes(1, 2) if way.ndim == 3 and way.shape[1] == way.shape[2] else way

        def moved(by, i=i, way=way):
            return fold(density, *case.arrays[:i], case.arrays[i] + by * way, *case.arrays[i + 1 :])

        np.testing.assert_allclose((gradient * way).sum(), slope(moved, 1e-5), rtol=1e-6, atol=1e-8)


@each([case for case in CASES if case.moments])
def test_draws_have_the_right_moments(case):
    count, (mean, variance) = 20_000, case.moments
    draws = case.distribution.draw(np.random.default_rng(0), (count, 1, *np.shape(case.x)), *case.arrays[1:])[
        :, 0
    ]
    for sample, expected in ((draws, mean), ((draws - mean) ** 2, variance)):
        assert (abs(sample.mean(axis=0) - expected) <= 5 * sample.std(axis=0) / np.sqrt(count) + 1e-12).all()
    assert not failures(case.distribution, draws[0], *case.parameters)


@each([case for case in CASES if case.moments and not case.distribution.discrete])
def test_draws_have_the_density_that_they_should(case):
    """The mean log density of the draws tests their dependence, which the moments do not."""
    ours = case.distribution.draw(np.random.default_rng(0), (2000, *np.shape(case.x)), *case.arrays[1:])
    reference = getattr(case.log_density, "__self__", None)
    theirs = DIRICHLET.rvs(2000, 1) if reference is None else reference.rvs(2000, random_state=1)
    theirs = np.insert(theirs, 1, 0, axis=1) if reference is None else theirs
    logs = (fold(case.distribution.log_density, draws, *case.arrays[1:]) for draws in (ours, theirs))
    assert stats.ks_2samp(*logs).pvalue > 1e-4


def test_scaled_wishart_gives_half_t_standard_deviations():
    draws = catalogue.BUILTIN["dscaled.wishart"].draw(np.random.default_rng(0), (5000, 2, 2), [2, 0.5], 3)
    for sd, scale in zip(
        np.sqrt(np.diagonal(np.linalg.inv(draws), axis1=1, axis2=2)).T, (2, 0.5), strict=True
    ):
        assert stats.kstest(sd / scale, lambda t: 2 * stats.t.cdf(t, 3) - 1).pvalue > 1e-4


def embedded(case, rows=1):
    """The embedding, its coordinates, and what it said of their precision."""
    given, asked = constants(0, *case.arrays[1:]), {}

    def fresh(shape, location=None, precision=None):
        asked.update(cells=Cells(given[0].graph, given[0].graph.leaves(shape)), precision=precision)
        return asked["cells"]

    return case.distribution.embed(fresh, rows, *given[1:]), asked["cells"], asked["precision"], given[1:]


def run(outputs, coordinates, point):
    built = Program(coordinates.graph, [each.ids for each in outputs], [coordinates.ids])
    return built.run(NUMPY, [point.ravel()])


@pytest.mark.parametrize("dense_up_to", [1500, 0])
@each([case for case in CASES if case.distribution.embed])
def test_embeddings(case, dense_up_to, monkeypatch):
    monkeypatch.setattr(intrinsic, "DENSE_UP_TO", dense_up_to)
    (value, log_jacobian, inverse), coordinates, _, given = embedded(case, rows=2)
    x = np.repeat(case.arrays[0], 2, axis=0)
    point = inverse(value.lift(x)).value
    assert point.shape == coordinates.shape
    found, density = run([value, case.distribution.log_density(value, *given)], coordinates, point)
    np.testing.assert_allclose(found, x, atol=1e-12)
    np.testing.assert_allclose(density, case.log_density(x[0]), rtol=1e-9)

    def error(at):
        """The claimed log Jacobian less the true one: a constant, if the area is measured another way."""
        ways = np.eye(at.size).reshape(-1, *at.shape)
        columns = [
            slope(lambda by, way=way: run([value], coordinates, at + by * way)[0].ravel(), 1e-4)
            for way in ways
        ]
        return run([log_jacobian], coordinates, at)[0].sum() - np.log(linalg.svdvals(columns)).sum()

    # Against the area in the whole space, each row's mirrored elements add sqrt(2), and a simplex sqrt(K).
    side = x.shape[-1]
    excess = {"ddirch": np.log(3), "dwish": side * (side - 1) / 2 * np.log(2), "dscaled.wishart": np.log(2)}
    np.testing.assert_allclose(error(point), -excess.get(case.name, 0), atol=1e-7)


def test_car_coordinates_are_independent_with_the_stated_precision():
    case = next(case for case in CASES if case.name == "car.normal")
    (value, *_), coordinates, precision, _ = embedded(case)
    basis = np.array([run([value], coordinates, way)[0][0] for way in np.eye(5)])
    # The first coordinate moves one part of the map against the other, which the prior leaves free.
    np.testing.assert_allclose(
        3 * basis @ LAPLACIAN @ basis.T, np.diag([0, *precision.value[0, 1:]]), atol=1e-12
    )


def test_a_wishart_node_is_never_factorised_and_a_dirichlet_needs_no_log():
    for name, unwanted in (("dwish", {"cholesky", "logdet"}), ("ddirch", {"log"})):
        case = next(case for case in CASES if case.name == name)
        (value, *_), coordinates, _, given = embedded(case)
        density = case.distribution.log_density(value, *given)
        steps = Program(value.graph, [density.ids], [coordinates.ids]).code.steps
        assert not unwanted & {step.op.name for step in steps}


@pytest.mark.parametrize("rows", [1, 3])
def test_a_normal_by_the_inverse_of_its_covariance(rows):
    x, density = RNG.normal(size=(rows, 3)), catalogue.BUILTIN["dmnorm"].log_density
    value, (_, by_mean, by_covariance) = trace(
        lambda x, mu, s: density(x, mu, matrices.inverse(s)), x, [MU3], [S3]
    )
    pull = np.linalg.solve(S3, (x - MU3).T)
    np.testing.assert_allclose(value, stats.multivariate_normal(MU3, S3).logpdf(x))
    np.testing.assert_allclose(by_mean[0], pull.sum(axis=1))
    np.testing.assert_allclose(by_covariance[0], (pull @ pull.T - rows * np.linalg.inv(S3)) / 2)


def test_small_matrices_need_no_library_call():
    built, inputs = program(catalogue.BUILTIN["dmnorm"].log_density, [[MU3], [MU3], [S3]])
    with jax.enable_x64():
        gradient = jax.grad(lambda inputs: built.run(JAX, [each.ravel() for each in inputs])[0].sum())
        assert "custom_call" not in jax.jit(gradient).lower(inputs).as_text()


@pytest.mark.parametrize("good", [S3, S8])
def test_a_bad_matrix_spoils_only_its_own_row(good):
    side, distribution = len(good), catalogue.BUILTIN["dmnorm"]
    stack, zeros = np.array([good, good - 9 * np.eye(side), np.tril(good)]), np.zeros((1, side))
    assert np.isnan(fold(distribution.log_density, zeros, zeros, stack)).tolist() == [False, True, True]
    draws = distribution.draw(np.random.default_rng(0), (3, side), zeros, stack)
    assert np.isnan(draws).mean(axis=1).tolist() == [0, 1, 1]
    value, gradients = trace(distribution.log_density, zeros + 1, zeros, stack[:2])
    assert np.isnan(value).tolist() == [False, True]
    assert all(np.isfinite(each).all() for each in gradients)


@pytest.mark.parametrize(
    ("name", "x", "parameters", "words"),
    [
        ("dmnorm", [0, 0], ([0, 0], [[1, 0.5], [0.4, 1]]), "symmetric and positive definite"),
        ("dwish", np.eye(3), (np.eye(3), 2), "more than 2 degrees of freedom"),
        ("dmulti", [1, 2], ([1, 1], 4), "counts that sum to"),
        ("ddirch", [0.5, 0.6], ([1, 1],), "sum to 1"),
        ("ddirch", [0.5, 0.5], ([1, 0],), "zero wherever the shape is zero"),
        ("car.proper", MU7, (MU7, C, ADJ, NUM, M, 2, 5), "gamma between"),
        ("spatial.disc", [0, 0], ([0, 0], [1, 1], [2, 2], 1, 1), "all different"),
    ],
)
def test_conditions_name_the_fault(name, x, parameters, words):
    (text,) = failures(catalogue.BUILTIN[name], x, *parameters)
    assert words in text


@pytest.mark.parametrize(
    ("adj", "weights", "num", "words"),
    [
        ([2, 1, 1], [1, 1, 1], [1, 1, 1], "area 3 lists area 1 as a neighbour, but 1 does not list 3"),
        ([2, 4], [1, 1], [1, 1, 0], "adj names area 4"),
        ([2, 1], [1, 1], [1, 1, 1], "num counts 3 neighbours in all, but adj lists 2"),
        ([2, 1], [1, 2], [1, 1, 0], "weight from area 1 to area 2 differs"),
        ([1, 2], [1, 1], [1, 1, 0], "its own neighbour"),
    ],
)
def test_faulty_maps(adj, weights, num, words):
    (text,) = failures(catalogue.BUILTIN["car.normal"], [0, 0, 0], adj, weights, num, 1)
    assert words in text


def test_both_orders_of_car_proper_when_all_lengths_are_equal():
    density, x, mu, ones = catalogue.BUILTIN["car.proper"].log_density, [[1, -1]], [[0.5, 0.2]], [[1, 1]]
    expected = stats.multivariate_normal(mu[0], np.linalg.inv([[1, -0.5], [-0.5, 1]])).logpdf(x)
    for first in ((mu, ones, [[2, 1]], ones), ([[2, 1]], ones, ones, mu)):
        np.testing.assert_allclose(fold(density, x, *first, ones, [1], [0.5]), expected)


def test_shapes_that_disagree():
    with pytest.raises(ValueError, match="the mean has length 2, but the matrix is 3 by 3"):
        catalogue.BUILTIN["dmnorm"].event((2,), (3, 3))
    with pytest.raises(ValueError, match="must be square"):
        catalogue.BUILTIN["dwish"].event((2, 3), ())
