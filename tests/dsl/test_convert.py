import json
import math
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, stats

import dsl
from dsl.grammar.data import parse_data
from dsl.grammar.parser import parse
from dsl.legacy.conversion import checking

needs_jags = pytest.mark.skipif(not shutil.which("jags"), reason="JAGS is not installed")

LEGACY = """model;
{
  for (i in 2 : N-1) { t[i] ~ dexp(rate[1])I(limit[i],) }  # survival times
  rate[1] ~ dgamma(2, 1)I(, rate[2])
  rate[2] ~ dgamma(2, 1)I(rate[1], )
  gap <- M[1, 2]
}
Data
list(N = 4, t = c(NA, 1.5, NA), limit = c(0, 0, 2), M = structure(.Data = c(1,2,3,4,5,6), .Dim = c(2, 3)))
Inits
list(rate = c(1, 2))
"""
TIDY = """model {
  for (i in 2:(N - 1)) {
    t[i] ~ dexp(rate[1]) C(limit[i], )
  }  # survival times
  rate[1] ~ dgamma(2, 1)
  constrain rate[1] < rate[2]
  rate[2] ~ dgamma(2, 1)
  gap <- M[1, 2]
}
"""


@pytest.fixture
def convert(tmp_path):
    def run(text, name="old.txt", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return dsl.convert(tmp_path / name, tmp_path / "new", **options)

    return run


def contents(report):
    return {path.name: path.read_text(encoding="utf-8") for path in report.files}


def test_a_winbugs_document(convert):
    report = convert(LEGACY)
    files = contents(report)
    assert list(files) == ["model.bug", "data.json", "inits1.json", "run.py"]
    assert files["model.bug"] == TIDY
    assert json.loads(files["data.json"])["M"] == [[1, 2, 3], [4, 5, 6]]
    assert json.loads(files["inits1.json"]) == {"rate": [1, 2]}
    assert "line 3: 2 : N-1 is now 2:(N - 1): JAGS would read it as (2:N) - 1" in str(report)
    assert "log-density is the same" in str(report)


@pytest.mark.parametrize("dialect", ["winbugs", "jags", None])
def test_the_result_has_one_meaning(convert, dialect):
    model = dsl.compile(*convert(LEGACY).files[:2], dialect=dialect)
    exact = stats.gamma(2).logpdf([0.5, 3]).sum() + stats.expon(scale=2).logpdf([1.5, 4]).sum()
    assert model.log_density({"rate": [0.5, 3], "t": [None, None, 4]}) == pytest.approx(exact)
    assert model.log_density({"rate": [3, 0.5], "t": [None, None, 4]}) == -math.inf
    assert model.log_density({"rate": [0.5, 3], "t": [None, None, 1]}) == -math.inf


def test_a_script_carries_over_and_converting_again_changes_nothing(convert, tmp_path):
    (tmp_path / "m.txt").write_text("model { y ~ dhyper(5, 4, 9, psi)  psi ~ dexp(1) }")
    (tmp_path / "d.txt").write_text("list(y = 2)")
    script = "check('m.txt')\ndata('d.txt')\ncompile(3)\nupdate(700)\nset(psi)\nthin.samples(2)\nupdate(50)"
    first = convert(script)
    for option in ("chains=3", "warmup=700", "thin=2", 'monitor=["psi"]', 'dialect="winbugs"'):
        assert f"    {option},\n" in contents(first)["run.py"]
    second = dsl.convert(tmp_path / "new", tmp_path / "again")
    assert (contents(second), second.changes) == (contents(first), [])


def test_run_py_gives_sample_the_files(convert, monkeypatch):
    *_, run = convert(LEGACY).files
    calls = []

    class Fit:
        def summary(self):
            return ""

    monkeypatch.setattr(
        dsl, "sample", lambda *files, inits: calls.append([*files, *inits]) or Fit(), raising=False
    )
    exec(run.read_text(), {"__file__": str(run)})
    assert calls == [[run.with_name(name) for name in ("model.bug", "data.json", "inits1.json")]]


@pytest.mark.parametrize(
    ("old", "dialect", "new"),
    [
        ("a ~ dexp(1) b ~ dnorm(0, 1) I(a, )", "jags", "a ~ dexp(1) b ~ dnorm(0, 1) T(a, )"),
        ("a ~ dexp(1) b ~ dnorm(0, 1) I(a, )", "winbugs", "a ~ dexp(1) b ~ dnorm(0, 1) C(a, )"),
        ("a ~ dexp(1) b ~ dunif(a, 50)", "winbugs", "a ~ dexp(1) b ~ dunif(a, 50)"),
        (
            "a ~ dunif(0, b) b ~ dunif(a, 1)",
            None,
            "a ~ dflat() constrain 0 < a < b b ~ dflat() constrain b < 1",
        ),
        ("a ~ dpois(2) T(, b) b ~ dpois(2) T(a, )", None, "a ~ dpois(2) constrain a <= b b ~ dpois(2)"),
    ],
)
def test_bounds_keep_their_meaning(convert, old, dialect, new):
    assert parse(contents(convert(f"model {{ {old} }}", dialect=dialect))["model.bug"]) == parse(
        f"{{ {new} }}"
    )


def test_nothing_is_overwritten_unless_asked(convert, tmp_path):
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "run.py").write_text("mine")
    with pytest.raises(dsl.Error, match=r"already has run\.py"):
        convert(LEGACY)
    assert [path.read_text() for path in (tmp_path / "new").iterdir()] == ["mine"]
    assert "dsl.sample" in contents(convert(LEGACY, overwrite=True))["run.py"]


def test_without_its_data_only_the_model_is_converted(convert):
    code = "m <- function() { y ~ dnorm(mu, 1) %_% I(0, ) }\nbugs(list(y = read(), mu = 1), model.file = m)"
    report = convert(code, "fit.R")
    assert list(contents(report)) == ["model.bug", "run.py"]
    assert "line 2: the data are missing: only running this R file would give y" in str(report)


def test_the_check_notices_a_changed_density():
    old, new = (dsl.compile(f"model {{ a ~ dexp(1) b ~ dnorm(0, 1) {kind}(a, ) }}") for kind in "CT")
    with pytest.raises(dsl.Error, match="would change"):
        checking.compare(old, new, checking.possible_points(old), {}, exactly=False)


def test_converting_does_not_import_jax(tmp_path):
    (tmp_path / "old.txt").write_text(LEGACY)
    code = "import dsl, sys; dsl.convert('old.txt', 'new'); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "False\n"


def test_censoring_and_matrices_for_jags(convert):
    files = contents(convert(LEGACY, to="jags"))
    assert "t.above[i] ~ dinterval(t[i], limit[i])" in files["model.bug"]
    assert '"M" <- structure(c(1, 4, 2, 5, 3, 6), .Dim = c(2, 3))' in files["data.R"]
    np.testing.assert_array_equal(
        parse_data(files["data.R"], "data.R").values["t.above"], [np.nan, np.nan, 1]
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("model { a ~ dnorm(0, 1) b <- cut(a) }", "cut the feedback"),
        ("model { a ~ dgev(0, 1, 0.1) }", "express the distribution dgev"),
        ("model { a ~ dhalfcauchy(1) }", "express the distribution dhalfcauchy"),
        ("model { a ~ dexp(1) b <- punif(a, 0, 2) }", "express the function punif"),
        ("model { a ~ dexp(1) y ~ dpois(a) } list(y = 1.5)", "fractional counts"),
        ("model { a ~ dnorm(m[1], 1) b ~ dnorm(m[2], 1) m[1] <- b / 2 m[2] <- a / 2 }", "part of a cycle"),
    ],
)
def test_what_jags_cannot_say_is_refused(convert, tmp_path, text, words):
    with pytest.raises(dsl.Error, match=f"line 1: JAGS cannot .*{words}"):
        convert(text, to="jags")
    assert not (tmp_path / "new").exists()


def mean_of(density, low, high):
    return integrate.quad(lambda x: x * density(x), low, high)[0] / integrate.quad(density, low, high)[0]


# Each model's node `a`, with its exact posterior mean.
EXACT = {
    "censored": ("a ~ dgamma(2, 1) t ~ dexp(a) I(3, )", "", 2 / 4),
    "bounded latent": (
        "a ~ dnorm(0, 1) b ~ dnorm(a, 1) I(0, )",
        "",
        mean_of(lambda a: stats.norm.pdf(a) * stats.norm.cdf(a), -9, 9),
    ),
    "censored count": (
        "a ~ dexp(1) k ~ dpois(a) I(2, 3)",
        "",
        mean_of(lambda a: math.exp(-a) * stats.poisson.pmf([2, 3], a).sum(), 0, 40),
    ),
    "truncated": ("a ~ dnorm(0, 1) I(0, )", "", math.sqrt(2 / math.pi)),
    "ordered": ("a ~ dunif(0, b) b ~ dunif(a, 1)", "", 1 / 3),
    "flat": ("a ~ dflat() T(0, ) y ~ dpois(a)", "list(y = 2)", 3),
    "log-likelihood": ("a ~ dexp(1) z <- 0 z ~ dloglik(l) l <- -3 * a", "", 1 / 4),
    "transformed": ("a ~ dgamma(1, 1) z <- sqrt(y) z ~ dexp(a)", "list(y = 9)", 2 / 4),
    "own total": ("a ~ dunif(0, 1) n <- x + y y ~ dbin(a, n)", "list(x = 1, y = 3)", 4 / 6),
    "ranks": (
        "for (i in 1:3) { u[i] ~ dunif(0, 1) } b <- ranked(u[], 3) + rank(u[2:3], 1) a ~ dnorm(b, 100)",
        "",
        3 / 4 + 3 / 2,
    ),
    "hypergeometric": ("a ~ dhyper(3, 4, 10, 1)", "", 4 * 3 / 10),
    "interpolation": ("b <- interp.lin(0, x[], y[]) a ~ dnorm(b, 1)", "list(x = c(1, 2), y = c(5, 8))", 2),
    "names": ("if (n) { a ~ dnorm(var, 1) } var <- \u03b2 \u03b2 <- 2", "list(n = 4)", 2),
}


@needs_jags
@pytest.mark.parametrize("case", EXACT)
def test_jags_finds_the_exact_posterior(convert, tmp_path, case):
    model, data, exact = EXACT[case]
    convert(f"model {{ {model} }}\n{data}", to="jags", dialect="winbugs")
    folder = tmp_path / "new"
    for chain in (1, 2):
        with (folder / f"inits{chain}.R").open("a") as file:
            file.write(f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {chain}\n')
    subprocess.run(["jags", "run.cmd"], cwd=folder, check=True, capture_output=True)
    first, last = map(
        int, re.search(r"^a (\d+) (\d+)", (folder / "CODAindex.txt").read_text(), re.M).groups()
    )
    draws = np.array([np.loadtxt(folder / f"CODAchain{chain}.txt")[first - 1 : last, 1] for chain in (1, 2)])
    batches = draws.reshape(40, -1).mean(axis=1)
    assert abs(batches.mean() - exact) < 4.5 * stats.sem(batches)
