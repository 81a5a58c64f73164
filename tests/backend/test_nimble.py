"""NIMBLE's dialect, against SciPy in the parameterisations of NIMBLE's manual and nimbleEcology's help."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import dsl
from dsl.backend import distributions, functions
from dsl.backend.binding import bind
from dsl.backend.functions import nimble as own_functions
from dsl.backend.graph.cells import Cells
from dsl.grammar import nimble
from dsl.grammar.data import load
from dsl.grammar.dialect import reading
from dsl.grammar.parser import parse
from dsl.grammar.printer import format_program
from dsl.pictures.diagram import relations_shown

from .formulas import constants, fold

S, V = np.array([[2, 0.5], [0.5, 1]]), np.array([0.3, -1])
W, P = np.array([[1.5, -0.2], [-0.2, 0.7]]), np.linalg.inv(S)
DATA = {"S": S, "P": P, "U": np.linalg.cholesky(S).T, "v": V, "m": [1, 2], "s": 2}


def code(text):
    return f"code <- nimbleCode({{\n{text}\n}})"


def spellings(text):
    """The model as written, as printed, and as converted: the last is bound with no word of NIMBLE."""
    written = parse(code(text))
    plain = reading(written, "nimble")
    assert reading(plain, "nimble") == plain
    assert parse(format_program(written)) == written
    assert format_program(plain).startswith("model {")
    return written, parse(format_program(plain))


def log_joint(model):
    return sum(factor.log_density(model.graph).value.sum() for factor in model.factors)


def values(model, name):
    return Cells(model.graph, model.variables[name]).value


@pytest.mark.parametrize(
    ("call", "x", "reference"),
    [
        ("dnorm(1, 4)", 0.3, stats.norm(1, 0.5)),
        ("dnorm(1, sd = s)", 0.3, stats.norm(1, 2)),
        ("dnorm(var = 9, 1)", 0.3, stats.norm(1, 3)),
        ("dnorm(ta = 4, me = 1)", 0.3, stats.norm(1, 0.5)),
        ("dlnorm(1, sdlog = 2)", 0.3, stats.lognorm(2, scale=np.e)),
        ("dlnorm(1, varlog = 4)", 0.3, stats.lognorm(2, scale=np.e)),
        ("dt(1, sigma = 2, df = 3)", 0.3, stats.t(3, 1, 2)),
        ("dt(1, sigma2 = 4, df = 3)", 0.3, stats.t(3, 1, 2)),
        ("dlogis(1, scale = 2)", 0.3, stats.logistic(1, 2)),
        ("dlaplace(1, 2)", 0.3, stats.laplace(1, 0.5)),
        ("ddexp(1, scale = 2)", 0.3, stats.laplace(1, 2)),
        ("ddexp(1, var = 8)", 0.3, stats.laplace(1, 2)),
        ("dexp(scale = 2)", 0.3, stats.expon(scale=2)),
        ("dgamma(3, scale = 2)", 0.3, stats.gamma(3, scale=2)),
        ("dgamma(mean = 8, sd = 4)", 0.3, stats.gamma(4, scale=2)),
        ("dinvgamma(3, 2)", 0.3, stats.invgamma(3, scale=2)),
        ("dinvgamma(3, rate = 2)", 0.3, stats.invgamma(3, scale=0.5)),
        ("dbeta(mean = 0.4, sd = 0.2)", 0.3, stats.beta(2, 3)),
        ("dunif(mean = 1, sd = 2)", 0.3, stats.uniform(1 - 12**0.5, 48**0.5)),
        ("dweib(3, scale = 2)", 0.3, stats.weibull_min(3, scale=2)),
        ("dweibull(3, rate = 2)", 0.3, stats.weibull_min(3, scale=0.5)),
        ("dchisq(df = 3)", 0.3, stats.chi2(3)),
        ("dbinom(0.3, 5L)", 2, stats.binom(5, 0.3)),
        ("dbinom(size = 5, p = 0.3)", 2, stats.binom(5, 0.3)),
        ("dnbinom(size = 5, prob = 0.3)", 2, stats.nbinom(5, 0.3)),
        ("dmultinom(size = 3, prob = m[])", [1, 2], stats.multinomial(3, [1 / 3, 2 / 3])),
        ("T(dnorm(0, sd = 2), -1, 3)", 0.3, stats.truncnorm(-0.5, 1.5, scale=2)),
        ("T(dnorm(0, sd = 2), 0)", 0.3, stats.halfnorm(scale=2)),
        ("I(dnorm(0, sd = 2), 0, Inf)", 0.3, stats.halfnorm(scale=2)),
        ("dnorm(0, sd = 2) I(0, )", 0.3, stats.halfnorm(scale=2)),
        ("dmnorm(m[], cov = S[,])", V, stats.multivariate_normal([1, 2], S)),
        ("dmnorm(m[], cholesky = U[,], prec_param = 0)", V, stats.multivariate_normal([1, 2], S)),
        ("dmnorm(m[], cholesky = U[,], prec_param = TRUE)", V, stats.multivariate_normal([1, 2], P)),
        ("dmvt(m[], P[,], 4)", V, stats.multivariate_t([1, 2], S, 4)),
        ("dmvt(m[], scale = S[,], df = 4)", V, stats.multivariate_t([1, 2], S, 4)),
        ("dmvt(m[], cholesky = U[,], df = 4, prec_param = 0)", V, stats.multivariate_t([1, 2], S, 4)),
        ("dwishart(P[,], 4)", W, stats.wishart(4, S)),
        ("dwish(S = S[,], df = 4)", W, stats.wishart(4, S)),
        ("dwish(cholesky = U[,], df = 4, scale_param = 1)", W, stats.wishart(4, S)),
        ("dinvwish(S[,], 4)", W, stats.invwishart(4, S)),
        ("dinvwish(R = P[,], df = 4)", W, stats.invwishart(4, S)),
        ("dinvwish(cholesky = U[,], df = 4, scale_param = 1)", W, stats.invwishart(4, S)),
    ],
)
def test_each_parameterisation(call, x, reference):
    expected = reference.logpmf(x) if hasattr(reference, "pmf") else reference.logpdf(x)
    for program in spellings(f"x ~ {call}"):
        assert log_joint(bind(program, load(DATA | {"x": x}))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("pnorm(1, 0, 2)", stats.norm.cdf(0.5)),
        ("pnorm(1)", stats.norm.cdf(1)),
        ("pnorm(80, sd = 2, lower.tail = FALSE, log.p = TRUE)", stats.norm.logsf(40)),
        ("qnorm(0.1, 1, 2, lower.tail = F)", stats.norm.isf(0.1, 1, 2)),
        ("dnorm(1, 0, 2, 1)", stats.norm.logpdf(1, 0, 2)),
        ("plogis(1, scale = 2) + qlogis(0.3)", special.expit(0.5) + special.logit(0.3)),
        ("dbinom(2, 5, 0.3)", stats.binom.pmf(2, 5, 0.3)),
        ("ppois(2, 3, lower.tail = FALSE)", stats.poisson.sf(2, 3)),
        ("pweibull(1, 3, 2)", stats.weibull_min.cdf(1, 3, scale=2)),
        ("dgamma(1, 3, 2) * dgamma(1, 3, scale = 2)", stats.gamma.pdf(1, 3, scale=[0.5, 2]).prod()),
        ("pt(1, 3) + dt(1, 3, log = TRUE)", stats.t.cdf(1, 3) + stats.t.logpdf(1, 3)),
        ("ddexp(1, 0, 2)", stats.laplace.pdf(1, 0, 2)),
        ("expit(v[]) + iprobit(v[]) + cube(v[])", special.expit(V) + special.ndtr(V) + V**3),
        ("gamma(c(-1.5, -0.5, 4.5)) + factorial(3)", special.gamma([-1.5, -0.5, 4.5]) + 6),
        ("c(floor(-1.5), ceiling(-1.5), -7 %% 3, -7 %/% 3, log1p(1e-20) * 1e20)", [-2, -1, 2, -3, 1]),
        ("pmin(v[], 0) + pmax(v[], m[]) + var(m[])", [1.5, 1.5]),
        ("c(!s, !s > 3, s & 0, s | 0 & 0, any(v[] > 0), all(v[] > 0))", [0, 1, 0, 1, 1, 0]),
        ("chol(S[,])", DATA["U"]),
        ("solve(U[,], v[])", np.linalg.solve(DATA["U"], V)),
        ("forwardsolve(S[,], P[,])", np.linalg.solve(np.tril(S), P)),
        ("backsolve(S[,], v[])", np.linalg.solve(np.triu(S), V)),
        ("diag(2) + diag(diag(S[,])) + asCol(v[]) %*% asRow(m[])", np.diag([3, 2]) + np.outer(V, [1, 2])),
        ("stick_breaking(c(0.2, 0.5))", [0.2, 0.4, 0.4]),
        ("rep(m[], each = 2)", [1, 1, 2, 2]),
        ("(S[,] %*% v[])[, 1]", S @ V),
        ("(v[] %*% S[,])[1, 1:2]", V @ S),
        ("(v[] %*% m[])[1, 1] + (S[,] %*% v[])[2, 1]", V @ [1, 2] + (S @ V)[1]),
        ("inverse(S[,])[1, 2]", P[0, 1]),
    ],
)
def test_functions_take_rs_arguments(expression, expected):
    for program in spellings(f"r <- {expression}"):
        np.testing.assert_allclose(values(bind(program, load(DATA)), "r"), expected)


def test_subscripts_on_an_expression_follow_the_loop():
    model = bind(parse(code("for (i in 1:2) r[i] <- sum((i * S[i, ])[1:i])")), load(DATA))
    np.testing.assert_allclose(values(model, "r"), [2, 3])


def test_the_evidence_knows_every_added_function():
    assert own_functions.TABLE.keys() - nimble.NAMES == {"summing.to.one"}


def test_a_negative_standard_deviation_has_no_density():
    model = dsl.compile(code("s ~ dnorm(0, sd = 3)\ny ~ dnorm(0, sd = s)"), {"y": 1})
    assert model.log_density({"s": -1}) == -np.inf
    assert model.log_density({"s": 2}) == pytest.approx(stats.norm.logpdf([2, 1], 0, [3, 2]).sum())


def test_a_plainly_positive_one_is_converted_plainly():
    _, plain = spellings("s ~ dunif(0, 9)\ny ~ dnorm(0, sd = s)\nz ~ dnorm(0, sd = 10)")
    assert "dnorm(0, 1 / (s * s))" in plain.source.text and "dnorm(0, 0.01)" in plain.source.text


def test_a_link_on_the_left_of_a_prior_has_no_jacobian():
    model = dsl.compile(code("for (i in 1:1) logit(p[i]) ~ dnorm(0, 1)\nk ~ dbin(p[1], 5)"), {"k": 2})
    expected = stats.norm.logpdf(0.4) + stats.binom.logpmf(2, 5, special.expit(0.4))
    assert model.log_density({"logit_p": [0.4]}) == pytest.approx(expected)


@pytest.mark.parametrize(("kind", "expected"), [(1, 10), (-2, 20), (0, 30)])
def test_if_and_else(kind, expected):
    text = "if (kind == 1) r <- 10 else if (kind) { r <- 20 } else { r <- 30 }"
    for program in spellings(text):
        assert values(bind(program, load({"kind": kind})), "r") == expected


def test_a_branch_that_is_not_taken_needs_nothing():
    text = """if (random) { tau ~ dgamma(1, 1); for (i in 1:groups) b[i] ~ dOwn(tau); m <- b[1] }
              else { b ~ dnorm(0, 1); m <- b }"""
    fit = dsl.sample(code(text), {"random": 0}, draws=10, seed=1, progress=False)
    assert fit["b"].shape == fit["m"].shape
    assert "tau" not in fit.summary().index
    assert len(relations_shown(fit.model.bound.program, fit.model.bound)) == 2


@pytest.mark.parametrize(
    ("condition", "allowed"),
    [
        ("a < b & b <= 3", lambda a, b: a < b <= 3),
        ("step(b - a) * (a > 0)", lambda a, b: 0 < a <= b),
        ("a > 3 | b < 2", lambda a, b: a > 3 or b < 2),
    ],
)
@pytest.mark.parametrize("one", [0, 1])
def test_dconstraint_restricts_the_prior_where_it_is_one(condition, allowed, one):
    text = f"a ~ dnorm(0, 1)\nb ~ dnorm(0, 1)\none ~ dconstraint({condition})"
    model = dsl.compile(code(text), {"one": one})
    assert not any(factor.observed for factor in model.bound.factors)
    for a, b in product((-1, 1, 4), (1.5, 2.5, 5)):
        assert np.isfinite(model.log_density({"a": a, "b": b})) == (not one or allowed(a, b))


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("nimbleCode({ x ~ dnorm(0, 1) })", "nimble"),
        ("model <- nimble::nimbleCode(code = { x ~ dnorm(0, 1) })", "nimble"),
        ("{ x ~ T(dnorm(0, 1), 0, ) }", "nimble"),
        ("model { for (i in 1:2) x[i] ~ dnorm(0, 1) }", "nimble"),
        ("model { x ~ dflat()  y ~ dnorm(x, sd = 1) }", "nimble"),
        ("model { x ~ dinvgamma(1, 1) }", None),
        ("model { x ~ dnorm(0, 1)  p <- pnorm(x, 0, 2) }", "jags"),
        ("model { x ~ dnorm(0, 1)  p <- pnorm(x, 0, 1) + expit(x) }", "jags"),
    ],
)
def test_evidence(text, dialect):
    assert bind(parse(text), load({})).dialect == dialect


@pytest.mark.parametrize(
    "text",
    [
        "model { x ~ dnorm(0, sd = 1)\n p <- pnorm(1, 0, 2) }",
        "model { q <- expit(1)\n p <- pnorm(1, 0, 2) }",
        "{\n p <- pnorm(1, 0, 2) }",
    ],
)
def test_two_readings_are_never_guessed(text):
    with pytest.raises(dsl.Error, match="line 2: pnorm has two readings"):
        dsl.compile(text)
    for dialect, sd in (("nimble", 2), ("jags", 2**-0.5)):
        model = dsl.compile(text, dialect=dialect).bound
        assert values(model, "p") == pytest.approx(stats.norm.cdf(1, 0, sd))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x ~ dZIP(1, 0.5)", r"dZIP in this NIMBLE model(.|\n)*nimbleFunction.*register_distribution"),
        ("x <- expcov(1)", r"nimbleFunction.*register_function"),
        ("x ~ dnorm(0, tau = 1, sd = 2)", r"NIMBLE's dnorm cannot be given by(.|\n)*\(mean, sd\)"),
        ("x ~ dnorm(0, sigma = 1)", "no argument called sigma"),
        ("x ~ dnorm(0, sd = 1, sd = 2)", "given sd twice"),
        ("x <- sum(1, na.rm = TRUE)", "no argument called na.rm"),
        pytest.param("x <- " + "pnorm(0, sd = " * 40 + "s" + ")" * 40, "too large to rewrite", id="nested"),
        ("x ~ dconstraint(1, 2)", "too many arguments"),
        ("x ~ dconstraint()", "takes one condition"),
        ("x[1:3] ~ dCRP(1, size = 3)", "stick_breaking"),
        ("x[1:3] ~ dOcc_v(0.5, 0.5, 3)", "probDetect to be a variable with 1 range"),
        ("x[1:3] ~ dOcc_s(0.5)", "needs its argument probDetect"),
    ],
)
def test_errors(text, words):
    with pytest.raises(dsl.Error, match=f"line 2: (.|\n)*{words}"):
        dsl.compile(code(text))


def test_registered_names_come_first_and_take_named_arguments():
    try:
        dsl.register_distribution("dOcc_s", lambda x, first, second: -x * first - second)
        dsl.register_function("expit", lambda top, bottom: top / bottom)
        model = dsl.compile(code("y ~ dOcc_s(second = 3, expit(bottom = 4, top = 2))"), {"y": 1})
        assert model.log_density({}) == -3.5
    finally:
        del distributions.REGISTERED["dOcc_s"], functions.REGISTERED["expit"]


INIT, OBSERVING = np.array([0.3, 0.7]), np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]])
MOVING, CHANCES = np.array([[0.9, 0.1], [0.4, 0.6]]), np.array([0.9, 0.2, 0.5, 0.7])
BY_TIME = {
    "obs": np.stack([OBSERVING, OBSERVING[::-1], OBSERVING[:, ::-1], OBSERVING], -1),
    "moves": np.stack([MOVING, MOVING[::-1], MOVING[:, ::-1], MOVING], -1),
}
ECOLOGY = {
    "init": INIT,
    "O": OBSERVING,
    "M": MOVING,
    "p": CHANCES,
    "first": [1, 2],
    "last": [2, 2],
    **BY_TIME,
}
COUNTS = np.arange(41)


def forward(init, likelihoods, moves):
    for likelihood, move in zip(likelihoods, [*moves, np.eye(len(init))], strict=True):
        init = init * likelihood @ move
    return init.sum()


def n_mixture(prior, detection):
    return prior @ detection(np.array([[2], [4]])).prod(axis=0)


@pytest.mark.parametrize(
    ("statement", "y", "state", "choices", "expected"),
    [
        ("y[1:3] ~ dOcc_s(0.6, 0.3, 3)", [0, 0, 0], "occupied", [0, 1], 0.4 + 0.6 * 0.7**3),
        (
            "y[] ~ dOcc_v(probDetect = p[2:4], probOcc = 0.6)",
            [0, 1, 0],
            "occupied",
            [0, 1],
            0.6 * 0.8 * 0.5 * 0.3,
        ),
        (
            "y[2:4] ~ dCJS_vv(p[1:2], p[2:4], len = 3)",
            [9, 1, 1, 0],
            "alive",
            [(np.nan, *pair) for pair in product((0, 1), repeat=2)],
            0.9 * 0.5 * (1 - 0.2 * 0.7),
        ),
        (
            "y[1:3] ~ dHMM(init[1:2], O[1:2, 1:3], M[1:2, 1:2], 3, checkRowSums = 0)",
            [3, 1, 2],
            "state",
            list(product((1, 2), repeat=3)),
            forward(INIT, OBSERVING.T[[2, 0, 1]], [MOVING] * 2),
        ),
        (
            "y[1:3] ~ dDHMMo(init[], obs[1:2, 1:3, 2:4], moves[, , 2:3], len = 3, checkRowSums = 1)",
            [3, 1, 2],
            "state",
            list(product((1, 2), repeat=3)),
            forward(INIT, BY_TIME["obs"][:, [2, 0, 1], [1, 2, 3]].T, [MOVING[::-1], MOVING[:, ::-1]]),
        ),
        (
            "y[1:2, 1:2] ~ dDynOcc_svv(0.6, 0.8, p[2:3], p[3:4], first[1:2], last[1:2])",
            [[0, 0], [np.nan, 1]],
            "occupied",
            list(product((0, 1), repeat=2)),
            forward(np.array([0.4, 0.6]), [[1, 0.25], [0, 0.7]], [[[0.8, 0.2], [0.2, 0.8]]]),
        ),
        (
            "y[1:2] ~ dNmixture_v(6, p[2:3], Nmin = 5, Nmax = 8, len = 2)",
            [2, 4],
            "N",
            COUNTS[:12],
            n_mixture(
                stats.poisson.pmf(COUNTS[5:9], 6), lambda y: stats.binom.pmf(y, COUNTS[5:9], [[0.2], [0.5]])
            ),
        ),
        (
            "y[1:2] ~ dNmixture_BBNB_s(6, 0.25, 0.4, 5, -1, -1, 2)",
            [2, 4],
            "N",
            COUNTS,
            n_mixture(stats.nbinom.pmf(COUNTS, 4, 0.4), lambda y: stats.betabinom.pmf(y, COUNTS, 2, 3)),
        ),
    ],
    ids=lambda value: value.split("~ ")[1].split("(")[0] if "~" in str(value) else "",
)
def test_nimble_ecologys_likelihoods(statement, y, state, choices, expected):
    for program in spellings(statement):
        model = dsl.compile(program.source.text, ECOLOGY | {"y": y})
        joint = [model.log_density({f"y.{state}": choice}) for choice in choices]
        assert np.exp(joint).sum() == pytest.approx(expected)


def test_states_follow_the_loops_and_get_a_name_of_their_own():
    text = """for (t in 1:2) y[t, first[t]:3] ~ dOcc_s(0.5, 0.5, 0)
              y[3, 1:3] ~ dOcc_s(0.5, 0.5, 3)"""
    model = bind(parse(code(text)), load({"first": [1, 2], "y": np.ones((3, 3))}))
    assert (model.variables["y.occupied"].shape, model.variables["y.occupied2"].shape) == ((2,), ())
    assert sum(len(factor) for factor in model.factors if factor.observed) == 8


MAP = {"adj": [2, 1, 3, 2], "num": [1, 2, 1, 0]}


@pytest.mark.parametrize(("more", "islands"), [("", 2), (", c = 1, zero_mean = 1", 1)])
def test_dcar_normal_has_nimbles_density(more, islands):
    text = f"x[1:4] ~ dcar_normal(adj = adj[], num = num[], tau = 3{more})"
    for program in spellings(text):
        expected = (4 - islands) / 2 * np.log(3 / (2 * np.pi)) - 1.5 * (1 + 4)
        assert log_joint(bind(program, load(MAP | {"x": [0, 1, 3, -4]}))) == pytest.approx(expected)


def embedded(name, coordinates, *parameters):
    """The value and log Jacobian at these coordinates, which the embedding must also recover."""
    cells, *given = constants([coordinates], *([value] for value in parameters))
    embedding = distributions.catalogue.BUILTIN[name].embed(
        lambda shape, *_: cells.reshape(*shape), 1, *given
    )
    np.testing.assert_allclose(embedding.inverse(embedding.value).value[0], coordinates, atol=1e-12)
    return embedding.value.value[0], embedding.log_jacobian.value.sum()


@pytest.mark.parametrize("zero_mean", [0, 1])
def test_dcar_normal_sums_to_zero_only_if_asked(zero_mean):
    parameters = (MAP["adj"], np.ones(4), MAP["num"], 3, 2, zero_mean)
    basis = np.array([embedded("dcar_normal", axis, *parameters)[0] for axis in np.eye(4 - zero_mean)])
    np.testing.assert_allclose(basis.T @ basis, np.eye(4) - zero_mean / 4, atol=1e-12)


def test_lkj_correlations_are_betas_by_draws_and_by_the_density():
    lkj, eta, rng = distributions.catalogue.BUILTIN["dlkj.cholesky"], 1.5, np.random.default_rng(0)
    marginal = stats.beta(eta + 0.5, eta + 0.5, -1, 2)
    factors = lkj.draw(rng, (3000, 3, 3), eta, [1, 2, 3])
    for row, column in ((0, 1), (0, 2), (1, 2)):
        correlations = (factors[:, :, row] * factors[:, :, column]).sum(axis=1)
        assert stats.kstest(correlations, marginal.cdf).pvalue > 1e-4
    embedded("dlkj.cholesky", [0.3, -1, 2], eta, [1, 2, 3])

    def weights(y, eta, order):
        embedding = lkj.embed(lambda *_: y, len(y), eta, order)
        correlation = (embedding.value[:, :, 1] * embedding.value[:, :, 2]).sum()
        weight = np.exp((lkj.log_density(embedding.value, eta, order) + embedding.log_jacobian).value)
        return y.lift(np.array([weight.sum(), weight @ correlation.value**2]) * 0.5**3)

    grid = list(product(np.arange(-6, 6.1, 0.5), repeat=3))
    np.testing.assert_allclose(fold(weights, grid, [eta], [[1, 2, 3]]), [1, marginal.var()], rtol=2e-3)


def test_a_saved_fit_keeps_nimbles_meaning(tmp_path):
    fit = dsl.sample(code("x ~ dnorm(0, sd = 2)\np <- pnorm(x, 0, 2)"), draws=10, seed=1, progress=False)
    fit.save(tmp_path / "fit.nc")
    model = dsl.load(tmp_path / "fit.nc").model
    assert model.dialect == "nimble"
    assert model.log_density({"x": 1}) == pytest.approx(stats.norm.logpdf(1, 0, 2))
    np.testing.assert_allclose(fit["p"], stats.norm.cdf(fit["x"] / 2))
    np.testing.assert_allclose(dsl.load(tmp_path / "fit.nc")["pnorm(x, 0, 2)"], fit["p"])


def test_data_on_a_linked_left_side_are_refused_with_the_name_to_use():
    with pytest.raises(dsl.Error, match="Give its log as the data, under the name log_y"):
        dsl.compile(code("log(y) ~ dnorm(0, 1)"), {"y": 2})


def test_conversion_for_jags_spells_the_functions_as_jags_does(tmp_path):
    (tmp_path / "model.R").write_text(code("x ~ dnorm(0, sd = 2)\np <- pnorm(x, 0, 2) + expit(x)"))
    dsl.convert([tmp_path / "model.R"], tmp_path / "out", to="jags")
    assert "p <- pnorm(x, 0, 0.25) + ilogit(x)" in (tmp_path / "out" / "model.bug").read_text()


def test_dcar_proper_has_nimbles_default_weights():
    x, neighbours = np.array([0.5, 1, -2]), np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    precision = 3 * (np.diag([1, 2, 1]) - 0.4 * neighbours)
    text = "x[1:3] ~ dcar_proper(mu[], adj = adj[], num = num[1:3], tau = 3, gamma = 0.4)"
    model = bind(parse(code(text)), load(MAP | {"x": x, "mu": [0, 0, 0]}))
    assert log_joint(model) == pytest.approx(
        stats.multivariate_normal.logpdf(x, cov=np.linalg.inv(precision))
    )


def test_any_one_deletion_is_bound_or_gets_our_error():
    text = code("""
        logit(a) ~ T(dnorm(0, sd = 2), 0, )
        if (!s & TRUE) b <- 1 else b <- pnorm(a, 0, 2, log.p = TRUE) + (S[,] %*% v[])[2, 1]
        one ~ dconstraint(a > 0.6); h ~ dhalfflat(); w[1:2] <- solve(chol(S[,]), diag(S[,]))
        for (i in 1:2) y[i, 1:2] ~ dHMM(init[1:2], M[1:2, 1:2], M[,], len = 2, 0)""")
    data, refused = load(DATA | ECOLOGY | {"one": 1, "y": np.ones((2, 2))}), 0
    bind(parse(text), data)
    for position in (place for place, character in enumerate(text) if not character.isspace()):
        try:
            bind(parse(text[:position] + text[position + 1 :]), data)
        except dsl.Error:
            refused += 1
    assert refused > 200
