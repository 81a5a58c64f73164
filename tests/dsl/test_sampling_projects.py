"""Legacy projects as `dsl.sample` takes them. The one unknown is summed out, so nothing is compiled."""

import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

import dsl
from dsl.cli import app

MODEL = "model {\n  z ~ dbern(p)\n  y ~ dbern(q)\n  q <- 0.2 + 0.6 * z\n}\n"
DATA, INITS = "list(p = 0.5, y = 1)\n", "list(z = 0)\n"
SCRIPT = """check('C:/old/model.txt')
data('C:/old/data.txt')
compile(3)
inits(1, 'C:/old/inits.txt')
thin.updater(5)
update(500)
set(q)
update(1000)
"""
FILES = {
    "model.txt": MODEL,
    "data.txt": DATA,
    "inits.txt": INITS,
    "script.txt": SCRIPT,
    "alone/all.txt": f"A study\n\n{MODEL}\nData\n{DATA}\nInits\n{INITS}",
    "alone/study.R": f'text <- "{MODEL}"\nd <- list(p = 0.5, y = 1)\n'
    "jags.model(textConnection(text), data = d)\n",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "alone").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


def posterior(fit):
    return pytest.approx(fit["z"].mean(), abs=0.03)


@pytest.mark.parametrize(
    "source", ["alone/all.txt", "alone/study.R", "script.txt", ".", ["model.txt", "data.txt", "inits.txt"]]
)
def test_each_kind_of_source_gives_the_posterior(source):
    assert posterior(dsl.sample(source, draws=3000, seed=1)) == 0.8


def test_a_scripts_settings_yield_to_the_callers():
    fit = dsl.sample("script.txt", draws=10, seed=1)
    assert (fit.shape, fit.record.thin, fit.names) == ((3, 10), 5, ["q"])
    fit = dsl.sample("script.txt", {"y": 0}, chains=4, thin=1, monitor="z", seed=1)
    assert (fit.shape[0], fit.record.thin, fit.names) == (4, 1, ["z"])
    assert posterior(fit) == 0.2


def test_the_callers_file_stands_in_for_what_r_would_compute(tmp_path):
    (tmp_path / "run.R").write_text('d <- read.csv("x.csv")\njags.model("model.txt", data = d)\n')
    with pytest.raises(dsl.Error, match="only running this R file"):
        dsl.sample("run.R")
    assert posterior(dsl.sample("run.R", "data.txt", draws=3000, seed=1)) == 0.8


def test_starting_values_that_do_not_fit_are_dropped(tmp_path):
    (tmp_path / "inits.txt").write_text("list(z = c(0, 1))")
    with pytest.warns(UserWarning, match="starting values are not used"):
        assert posterior(dsl.sample("script.txt", seed=1)) == 0.8


@pytest.mark.parametrize(
    "text", ["model {\n z ~ dbern(0.5) }\n y ~ dbern(z)\n", "model {\n z ~ dbern(0.5)\n y ~ dbern(z,, \n}"]
)
def test_a_fault_in_a_plain_model_stays_a_fault(tmp_path, text):
    (tmp_path / "bad.bug").write_text(text)
    with pytest.raises(dsl.Error, match=r"bad\.bug, line 3"):
        dsl.compile("bad.bug")


def test_a_plain_model_imports_neither_projects_nor_pictures():
    code = "import dsl, sys; dsl.sample('model.txt', 'data.txt'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "dsl.fit" in modules and not {"dsl.legacy.sources", "matplotlib", "xarray", "pandas"} & set(
        modules
    )


def test_the_command_writes_every_format(tmp_path):
    outputs = ["--netcdf", "fit.nc", "--csv", "draws.csv", "--coda", "coda/", "--report", "report.html"]
    result = CliRunner().invoke(app, ["sample", "script.txt", "--chains", "2", "--draws", "50", *outputs])
    assert result.exit_code == 0, result.output
    draws = dsl.load("fit.nc")["q"]
    assert draws.shape == (2, 50)
    assert pd.read_csv("draws.csv")["q"].to_numpy() == pytest.approx(draws.ravel())
    assert (tmp_path / "coda/CODAchain2.txt").read_text().split()[2:4] == ["6", repr(float(draws[1, 1]))]
    assert "q &lt;- 0.2" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_command_does_not_take_inits_for_data():
    arguments = ["model.txt", "data.txt", "inits.txt", "--csv", "draws.csv"]
    result = CliRunner().invoke(app, ["sample", *arguments, "--seed", "1"])
    assert result.exit_code == 0
    assert pd.read_csv("draws.csv")["z"].mean() == pytest.approx(0.8, abs=0.03)
