"""One table of cases drives every check. Masses are checked by integrating or summing SciPy's densities."""

from dataclasses import dataclass
from math import inf

import numpy as np
import pytest
from scipy import integrate, special, stats

from dsl.backend.distributions import Ambiguous, catalogue, lookup
from dsl.backend.graph import symbolic
from dsl.backend.graph.cells import stack
from dsl.grammar.errors import Error

from .formulas import call, constants, failures, fold, slope, trace


@dataclass
class Case:
    name: str
    parameters: tuple
    reference: object  # a SciPy distribution, or a log density
    points: tuple  # ascending, from one far tail to the other
    ends: tuple = ()  # of the support, if the reference does not know them
    fixed: tuple = ()  # the parameters that must be data
    corners: tuple = ()  # of the density, where quadrature must cut
    dialect: str = "jags"
    traced: bool = True  # whether to compile it too; one case a formula is enough

    def __post_init__(self):
        self.distribution = lookup(call(self.name, len(self.parameters)), self.dialect)
        self.ends = self.ends or self.reference.support()
        self.rows = [[each] for each in self.parameters]
        self.log_density = self.reference
        if hasattr(self.reference, "cdf"):
            self.log_density = self.reference.logpmf if self.distribution.discrete else self.reference.logpdf

    def intervals(self):
        a, b, *_, c, d = self.points
        return [(-inf, a), (a, b), (b, c), (c, d), (d, inf), (-inf, c), (b, inf)]

    def log_mass(self, lower, upper):
        lower, upper = max(lower, self.ends[0]), min(upper, self.ends[1])
        if self.distribution.discrete:
            return special.logsumexp(self.log_density(np.arange(lower, min(upper, lower + 20_000) + 1)))
        cuts = np.array(
            [lower, *(each for each in sorted(self.points + self.corners) if lower < each < upper), upper]
        )
        stretch = np.where(
            np.isinf(np.diff(cuts)), np.abs(np.where(cuts[:-1] > -inf, cuts[:-1], cuts[1:])), 1
        )
        pieces = integrate.tanhsinh(
            lambda x, by: np.nan_to_num(self.log_density(x * by), nan=-1e300) + np.log(by),
            cuts[:-1] / stretch,
            cuts[1:] / stretch,
            args=(stretch,),
            log=True,
            minlevel=5,
        )
        return special.logsumexp(pieces.integral.real)


def table(*weights):
    return stats.rv_discrete(values=(np.arange(1, len(weights) + 1), np.array(weights) / sum(weights)))


def ordinal(latent, mu, cuts):
    return table(*np.diff(latent.cdf([-inf, *cuts, inf], mu)))


def normal_mixture(x):
    terms = stats.norm.logpdf(np.asarray(x)[..., None], [-1, 2], [0.5, 2]) + np.log([0.25, 0.75])
    return special.logsumexp(terms, axis=-1)


def scaled_gamma(x):
    return -1.5 * np.log(x) + stats.t.logpdf(x**-0.5, 3, scale=2)


def noncentral_t(x, k=1.5, delta=12):
    """By the parabolic cylinder function, since SciPy's own density overflows."""
    x = np.clip(x, -1e150, 1e150)
    z = delta * x / np.sqrt(k + x * x)
    constant = k / 2 * np.log(k / 2) + special.gammaln(k + 1) - special.gammaln(k / 2) + np.log(2 / np.pi) / 2
    cylinder = z * z / 4 + np.log(special.pbdv(-k - 1, -z)[0])
    return constant - delta**2 / 2 - (k + 1) / 2 * np.log(k + x * x) + cylinder - 1e3 * (abs(x) == 1e150)


def first_passage(alpha, tau, beta, delta):
    """Navarro and Fuss's series, with far more terms than they need."""

    def log_density(x):
        x, k = np.asarray(x, float)[..., None], np.arange(-30, 31)
        t, w, v = abs(x) - tau, np.where(x > 0, 1 - beta, beta), -np.sign(x) * delta
        u = t / alpha**2
        early = special.logsumexp(
            -((w + 2 * k) ** 2) / (2 * u), -1, (w + 2 * k) / np.sqrt(2 * np.pi * u**3), True
        )
        k = np.arange(1, 60)
        late = special.logsumexp(-((k * np.pi) ** 2) * u / 2, -1, np.pi * k * np.sin(k * np.pi * w), True)
        return (np.where(u < 1, early, late) - v * alpha * w - v * v * t / 2 - 2 * np.log(alpha))[..., 0]

    return log_density


def wald(alpha, theta, nu):
    return stats.invgauss(1 / (alpha * nu), theta, alpha**2)


LINE, TIMES = (-inf, inf), (-90, -1.5, -1.2001, -1.1999, -0.301, 0.31, 0.7, 1.1999, 1.2001, 4, 200)
CASES = [
    Case("dnorm", (1, 4), stats.norm(1, 0.5), (-60, 0.2, 1, 1.7, 45)),
    Case("dnorm", (0.3, 1e-30), stats.norm(0.3, 1e15), (-1e16, 0, 1, 2e16)),
    Case("dt", (1, 4, 3), stats.t(3, 1, 0.5), (-1e7, 0.2, 1, 2, 1e5)),
    Case("dt", (0, 1, 400), stats.t(400), (-300, -1, 2, 250), traced=False),
    Case("dlogis", (1, 2), stats.logistic(1, 0.5), (-500, 0, 1, 2, 600)),
    Case("ddexp", (1, 2), stats.laplace(1, 0.5), (-300, 0, 2, 300), corners=(1,)),
    Case("dunif", (-1, 3), stats.uniform(-1, 4), (-0.99, 0, 2, 2.9)),
    Case("dbeta", (2, 3), stats.beta(2, 3), (1e-30, 0.2, 0.7, 0.999)),
    Case("dbeta", (0.5, 900), stats.beta(0.5, 900), (1e-12, 1e-4, 0.002, 0.8), traced=False),
    Case("dlnorm", (1, 4), stats.lognorm(0.5, scale=np.e), (1e-9, 2, 4, 1e9)),
    Case("dgamma", (3, 2), stats.gamma(3, scale=0.5), (1e-120, 1, 2.5, 600)),
    Case("dgamma", (2500, 50), stats.gamma(2500, scale=0.02), (10, 49.5, 51, 130), traced=False),
    Case("dgamma", (0.2, 0.1), stats.gamma(0.2, scale=10), (1e-40, 0.01, 3, 9000), traced=False),
    Case("dchisq", (5,), stats.chi2(5), (1e-9, 3, 7, 2000), traced=False),
    Case("dexp", (2,), stats.expon(scale=0.5), (1e-20, 0.2, 1, 500)),
    Case("dweib", (1.5, 2), stats.weibull_min(1.5, scale=2 ** (-1 / 1.5)), (1e-30, 0.3, 1, 70)),
    Case("dweib3", (2, 4, 1), stats.weibull_min(2, 1, 0.5), (1.01, 1.3, 1.8, 17), traced=False),
    Case("dgen.gamma", (2, 3, 1.5), stats.gengamma(2, 1.5, scale=1 / 3), (1e-9, 0.4, 0.8, 40), traced=False),
    Case("dpar", (2.5, 3), stats.pareto(2.5, scale=3), (3.05, 3.5, 6, 1e20)),
    Case("df", (4, 7), stats.f(4, 7), (1e-20, 0.6, 2, 1e20), traced=False),
    Case("df", (5, 3, 1, 4), stats.f(5, 3, 1, 0.5), (1.02, 1.3, 3, 1e12), traced=False),
    Case("dscaled.gamma", (2, 3), scaled_gamma, (1e-12, 0.1, 3, 1e12), (0, inf), traced=False),
    Case("dgev", (1, 2, 0.3), stats.genextreme(-0.3, 1, 2), (-4, 0.5, 4, 1e9)),
    Case("dgev", (1, 2, 0), stats.gumbel_r(1, 2), (-9, 0.5, 4, 900)),
    Case("dgev", (1, 2, -0.4), stats.genextreme(0.4, 1, 2), (-40, 0.5, 3, 5.9), traced=False),
    Case("dgpar", (1, 2, 0.3), stats.genpareto(0.3, 1, 2), (1.01, 2, 4, 1e9)),
    Case("dgpar", (1, 2, -0.25), stats.genpareto(-0.25, 1, 2), (1.01, 2, 4, 8.9), traced=False),
    Case("dnt", (1, 4, 5), stats.nct(5, 2, scale=0.5), (-3, 0.5, 1.6, 30)),
    Case("dnt", (12, 1, 1.5), noncentral_t, (-2, 10, 20, 900), LINE, traced=False),
    Case("dnchisqr", (3, 4), stats.ncx2(3, 4), (1e-9, 4, 9, 900)),
    Case("dnchisq", (2, 5000), stats.ncx2(2, 5000), (3500, 4950, 5100, 7000), traced=False),
    Case("dnormmix", ([-1, 2], [4, 0.25], [1, 3]), normal_mixture, (-90, -1, 3, 100), LINE),
    Case("dwiener", (1.5, 0.3, 0.4, 0.8), first_passage(1.5, 0.3, 0.4, 0.8), TIMES, LINE),
    Case("dwiener", (1.5, 0.3, 0.98, 0), first_passage(1.5, 0.3, 0.98, 0), TIMES, LINE, traced=False),
    Case(
        "dwieners", (0.15, 0.3, 0.7, -0.4, 0.1), first_passage(1.5, 0.3, 0.7, -4), TIMES, LINE, traced=False
    ),
    Case("dswald", (1.2, 0.25, 3), wald(1.2, 0.25, 3), (0.27, 0.5, 0.9, 60)),
    Case("dswald", (1.2, 0.25, 0), stats.levy(0.25, 1.44), (0.27, 1, 9, 1e6), traced=False),
    Case("dexgauss", (0.4, 0.05, 5), stats.exponnorm(4, 0.4, 0.05), (-0.9, 0.42, 0.7, 90)),
    Case("dexgauss", (0.4, 0.5, 60), stats.exponnorm(1 / 30, 0.4, 0.5), (-3, 0.2, 0.7, 25), traced=False),
    Case("dvonmises", (6, 8), stats.vonmises(8, 6).logpdf, (0, 0.3, 3, 6), (0, 2 * np.pi)),
    Case("dvonmises", (-1, 1e5), stats.vonmises(1e5, -1).logpdf, (0, 5.28, 6), (0, 2 * np.pi), traced=False),
    Case("dpar1", (2.5, 3), stats.pareto(2.5, scale=3), (3.05, 3.5, 6, 1e20), traced=False),
    Case("dpar2", (2.5, 3, -1), stats.lomax(2.5, -1, 3), (-0.99, 0.5, 6, 1e20), traced=False),
    Case("dpar3", (3, 1, 0.5), stats.fisk(2, 1, 3), (1.01, 3, 6, 1e5), traced=False),
    Case("dpar4", (2.5, 3, 1, 0.5), stats.burr12(2, 2.5, 1, 3), (1.01, 2, 4, 1e20)),
    Case("dlomax", (2.5, 3), stats.lomax(2.5, scale=3), (1e-12, 1, 4, 1e20), traced=False),
    Case("dmouch", (3,), stats.lomax(1, scale=3), (1e-12, 1, 4, 1e20), traced=False),
    Case("dgenpar", (2, 1, 0.3), stats.genpareto(0.3, 1, 2), (1.01, 2, 4, 1e9), traced=False),
    Case("dhalfcauchy", (3,), stats.halfcauchy(scale=3), (1e-12, 1, 4, 1e20)),
    Case("dinvgamma", (3, 2), stats.invgamma(3, scale=2), (0.004, 0.5, 1.5, 1e30), traced=False),
    Case("dbern", (0.3,), stats.bernoulli(0.3), (0, 0, 1, 1), traced=False),
    Case("dbin", (0.3, 2500), stats.binom(2500, 0.3), (3, 735, 770, 2400), fixed=(1,)),
    Case("dpois", (6.5,), stats.poisson(6.5), (0, 4, 8, 500)),
    Case("dpois", (1200,), stats.poisson(1200), (5, 1190, 1230, 4000), traced=False),
    Case("dpois.conv", ([1, 2.5],), stats.poisson(3.5), (0, 2, 5, 60), traced=False),
    Case("dnegbin", (0.4, 2.5), stats.nbinom(2.5, 0.4), (0, 2, 6, 2000)),
    Case("dgeom0", (0.3,), stats.geom(0.3, -1), (0, 1, 4, 900), traced=False),
    Case("dgeom", (0.3,), stats.geom(0.3), (1, 2, 5, 900), traced=False),
    Case("dbetabin", (2, 3.5, 20), stats.betabinom(20, 2, 3.5), (0, 4, 11, 19), traced=False),
    Case("dhyper", (9, 7, 10, 2), stats.nchypergeom_fisher(16, 9, 10, 2), (3, 5, 7, 9), fixed=(0, 1, 2)),
    Case("dhyper", (9, 10, 16, 1), stats.hypergeom(16, 9, 10), (3, 5, 7, 9), dialect="winbugs", traced=False),
    Case("dcat", ([1, 3, 4, 2],), table(1, 3, 4, 2), (1, 2, 3, 4)),
    Case("dordered.logit", (0.5, [-1, 0, 2]), ordinal(stats.logistic, 0.5, [-1, 0, 2]), (1, 2, 3, 4)),
    Case("dordered.probit", (0.5, [-1, 0, 2]), ordinal(stats.norm, 0.5, [-1, 0, 2]), (1, 2, 3, 4)),
]
# The masses of signed times have a gap in the middle, and are checked in test_response_times.py.
WITH_TAILS = [case for case in CASES if case.distribution.log_mass and not case.distribution.signed_time]
DRAWS, LEVEL = 20_000, 1e-5  # about 500 comparisons of draws share this level


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


def test_the_table_has_every_scalar_distribution():
    modules = (*catalogue.MODULES, *catalogue.ADD_ONS)
    scalars = {entry.name for module in modules for entry in module.TABLE if not entry.event}
    assert scalars - {case.distribution.name for case in CASES} == {"dflat", "dloglik", "dratcliff", "dlba"}


@each(CASES)
def test_density(case):
    found = fold(case.distribution.log_density, case.points, *case.rows)
    np.testing.assert_allclose(found, case.log_density(np.array(case.points, float)), rtol=1e-10, atol=1e-10)
    assert not failures(case.distribution, case.points[1], *case.parameters)


@each(WITH_TAILS)
def test_mass(case):
    lower, upper = np.transpose(case.intervals())
    expected, mass = np.array([case.log_mass(*each) for each in case.intervals()]), case.distribution.log_mass
    np.testing.assert_allclose(fold(mass, lower, upper, *case.rows), expected, rtol=1e-9, atol=1e-9)
    below = fold(lambda x, *given: mass(None, x, *given), upper[[0, 5]], *case.rows)
    above = fold(lambda x, *given: mass(x, None, *given), lower[[4, 6]], *case.rows)
    np.testing.assert_allclose([*below, *above], expected[[0, 5, 4, 6]], rtol=1e-9, atol=1e-9)


def check_draws(case, draws, lower, upper):
    """Compare the share of draws below a few of their own quantiles with the mass there."""
    assert ((draws >= max(lower, case.ends[0])) & (draws <= min(upper, case.ends[1]))).all()
    cuts, rest = np.quantile(draws[:40], [0.05, 0.5, 0.9], method="lower"), draws[40:]
    masses = fold(case.distribution.log_mass, [lower], [*cuts, upper], *case.rows)
    for cut, share in zip(cuts, np.exp(masses[:-1] - masses[-1]), strict=True):
        assert stats.binomtest(int((rest <= cut).sum()), len(rest), min(share, 1)).pvalue > LEVEL


@each(WITH_TAILS)
def test_draws(case):
    rng = np.random.default_rng(0)
    check_draws(case, case.distribution.draw(rng, (DRAWS,), *case.rows), -inf, inf)
    for lower, upper in case.intervals()[::2]:
        check_draws(
            case,
            case.distribution.draw_between(
                rng, (60 if case.name.startswith(("dnt", "dnchi")) else 2000,), lower, upper, *case.rows
            ),
            lower,
            upper,
        )


@each([case for case in CASES if case.name.startswith("dwiener")])
def test_response_times(case):
    draws = case.distribution.draw(np.random.default_rng(0), (10 * DRAWS,), *case.rows)
    edges = np.array([0.3, 0.302, 0.35, 0.5, 0.8, 1.5, inf])
    for side in (1, -1):
        counts = np.histogram(side * draws, edges)[0]
        for count, lower, upper in zip(counts, edges, edges[1:], strict=False):
            share = integrate.quad(lambda t, side: np.exp(case.log_density(side * t)), lower, upper, side)[0]
            assert stats.binomtest(int(count), len(draws), share).pvalue > LEVEL


@each(WITH_TAILS)
def test_quantile_inverts_the_cdf(case):
    distribution, x = case.distribution, np.array(case.points[1:-1], float)
    p = np.exp(fold(lambda x, *given: distribution.log_mass(None, x, *given), x, *case.rows))
    np.testing.assert_allclose(
        fold(distribution.quantile, p, *case.rows), x, 1e-8, 1e-12 * np.abs(case.points).max()
    )


@each([case for case in CASES if case.traced])
def test_jax_agrees_and_gradients_match_differences(case):
    distribution = case.distribution
    lower, upper = np.transpose([*case.intervals(), (-inf, inf)])
    rows = max(len(lower), len(case.points))
    arrays = [np.resize(each, rows).astype(float) for each in (case.points, lower, upper)]
    arrays += [np.repeat(np.array(each, float), rows, axis=0) for each in case.rows]
    fixed = {3 + i for i in case.fixed} | ({0, 1, 2} if distribution.discrete else set())

    def formula(x, lower, upper, *given):
        mass = distribution.log_mass(lower, upper, *given) if distribution.log_mass else 0
        return stack([distribution.log_density(x, *given), mass])

    value, gradients = trace(formula, *arrays, fixed=fixed)
    np.testing.assert_allclose(value, fold(formula, *arrays), rtol=1e-10, atol=1e-10)
    for i, gradient in zip(sorted(set(range(len(arrays))) - fixed), gradients, strict=True):
        scale = np.where(np.isfinite(arrays[i]) & (arrays[i] != 0), np.abs(arrays[i]), 1.0)
        scale = scale * np.linspace(1, 2, scale[0].size).reshape(scale.shape[1:])

        def moved(by, i=i, scale=scale):
            return fold(formula, *arrays[:i], arrays[i] + by * scale, *arrays[i + 1 :]).sum(axis=1)

        found = (gradient * scale).reshape(rows, -1).sum(axis=1)
        np.testing.assert_allclose(found, slope(moved, 1e-6), 1e-5, 1e-8 * (1 + abs(value).max()))


@each(CASES)
def test_invalid_parameters_give_nan_draws(case):
    for i in range(len(case.parameters)):
        rows = [np.array([each, each], float) for each in case.parameters]
        rows[i][1] = np.nan
        rng, distribution = np.random.default_rng(0), case.distribution
        assert np.isnan(distribution.draw(rng, (3, 2), *rows)).tolist() == [[False, True]] * 3
        if distribution.draw_between:
            bounded = distribution.draw_between(rng, (3, 2), case.points[1], inf, *rows)
            assert np.isnan(bounded).tolist() == [[False, True]] * 3


@pytest.mark.parametrize(
    ("name", "x", "parameters", "expected"),
    [
        ("dbern", 0, (0,), 0),
        ("dbern", 1, (0,), -inf),
        ("dbin", 4, (1, 4), 0),
        ("dbin", 3, (1, 4), -inf),
        ("dbin", 0, (0.3, 0), 0),
        ("dbin", 1.5, (0.5, 3), np.log(special.binom(3, 1.5) / 8)),
        ("dpois", 0, (0,), 0),
        ("dpois", 2, (0,), -inf),
        ("dpois", 0.5, (2,), np.log(np.sqrt(2) / special.gamma(1.5)) - 2),
        ("dnegbin", 0, (0.5, 0), 0),
        ("dnegbin", 2, (0.5, 0), -inf),
        ("dnegbin", 3, (1 - 2.0**-48, 2.0**49), stats.poisson.logpmf(3, 2)),
        ("dt", 1, (0, 1, 1e17), stats.norm.logpdf(1)),
        ("dgamma", 0, (1, 2), np.log(2)),
        ("dbeta", 1, (2, 1), np.log(2)),
        ("dweib", 0, (1, 2), np.log(2)),
        ("dcat", 2, ([1, 0, 3],), -inf),
        ("dwiener", 0.2, (1, 0.3, 0.5, 1), -inf),
        ("dflat", 7, (), 0),
        ("dloglik", 7, (-2.5,), -2.5),
    ],
)
def test_edges_have_exact_values_and_finite_gradients(name, x, parameters, expected):
    value, gradients = trace(catalogue.BUILTIN[name].log_density, [x], *([each] for each in parameters))
    np.testing.assert_allclose(value, [expected], atol=1e-12)
    assert all(np.isfinite(each).all() for each in gradients)


@each([case for case in CASES if case.name not in ("dnormmix", "dhyper", "dbetabin")])
def test_a_nan_parameter_never_gives_a_density(case):
    for i in range(len(case.parameters)):
        given = [
            np.full_like(each, np.nan, float) if j == i else each for j, each in enumerate(case.parameters)
        ]
        density = fold(case.distribution.log_density, [case.points[1]], *([each] for each in given))
        assert not density[0] > -inf or failures(case.distribution, case.points[1], *given)


def test_tiny_gamma_shapes_are_exact_on_the_log_scale():
    density = catalogue.BUILTIN["dgamma"].log_density
    value, _ = trace(lambda y, a: density(symbolic.exp(y), a, a) + y, [-5000], [0.001])
    np.testing.assert_allclose(value, stats.loggamma.logpdf(-5000, 0.001, -np.log(0.001)))


@pytest.mark.parametrize(
    ("name", "x", "parameters", "text"),
    [
        ("dnorm", 0, (0, -1), "a positive precision"),
        ("dbin", 1, (1.2, 3), "a probability between 0 and 1"),
        ("dbern", 0.5, (0.5,), "a whole number"),
        ("dcat", 1.5, ([1, 1],), "a whole number"),
        ("dcat", 1, ([2, -1],), "probabilities that are not negative"),
        ("dunif", 1, (1, 1), "a lower limit below its upper limit"),
        ("dlnorm", 0, (0, 1), "a positive value"),
        ("dwiener", -0.2, (1, 0.3, 0.5, 0), "a response time above the non-decision time"),
        ("dordered.logit", 1, (0, [1, 0]), "cutpoints in ascending order"),
    ],
)
def test_conditions_name_the_fault(name, x, parameters, text):
    assert failures(catalogue.BUILTIN[name], x, *parameters) == {text}


@each(CASES)
def test_support(case):
    given = constants(0, *case.rows)
    low, high = (given[0].lift(end).value for end in case.distribution.support(*given[1:]))
    if case.name in ("dgev", "dgpar"):  # an end that depends on eta is a condition
        assert all(
            failures(case.distribution, end + by, *case.parameters)
            for end, by, known in zip(case.ends, (-0.1, 0.1), (low, high), strict=True)
            if end != known
        )
    else:
        assert (low, high) == tuple(case.ends)


@pytest.mark.parametrize(
    ("name", "count", "words"),
    [
        ("dnrom", 2, "Did you mean dnorm?"),
        ("dzipf", 2, "dzipf is not supported"),
        ("dnorm", 3, r"takes 2 arguments, but has 3(.|\n)*dnorm\(mu, tau\)"),
        ("dmnorm", 1, r"dmnorm\(mu\[\], P\[,\]\)"),
    ],
)
def test_lookup_errors(name, count, words):
    with pytest.raises(Error, match=f"line 1: (.|\n)*{words}"):
        lookup(call(name, count), None)


def test_dhyper_needs_a_dialect():
    with pytest.raises(Ambiguous, match=r"JAGS .* OpenBUGS"):
        lookup(call("dhyper", 4), None)
