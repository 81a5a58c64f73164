"""`dsl check` with its warnings, and `dsl sample`."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from dsl.cli import app

GOOD = "p ~ dbeta(1, 1)  for (i in 1:2) { z[i] ~ dbern(p)  y[i] ~ dnorm(z[i], 1) }"


@pytest.fixture
def files(tmp_path):
    def write(body, data):
        (tmp_path / "model.bug").write_text(f"model {{\n{body}\n}}")
        (tmp_path / "data.json").write_text(json.dumps(data))
        return [str(tmp_path / "model.bug"), str(tmp_path / "data.json")]

    return write


def run(*arguments):
    return CliRunner().invoke(app, arguments)


def test_check_explains_without_importing_jax(files):
    command = [sys.executable, "-X", "importtime", "-m", "dsl", "check", *files(GOOD, {"y": [0, 1]})]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Summed out, and drawn afterwards: z" in result.stdout and "Warning" not in result.stderr
    assert "numpy" in imported and not imported & {"jax", "blackjax", "pandas"}


def test_check_reports_every_fault(files):
    result = run("check", *files("a ~ dnrom(0, 1)\nb ~ dnorm(a, tua)\nk ~ dbin(0.5, 3)", {"k": 4, "tau": 1}))
    assert result.exit_code == 1 and result.stderr.count("Error: ") == 3
    assert all(each in result.stderr for each in ("Did you mean dnorm?", "Did you mean tau?", "k is 4"))


@pytest.mark.parametrize(
    ("body", "data", "words"),
    [
        ("sigma.y ~ dunif(0, 9)  y ~ dnorm(0, sigma.y)", {"y": 1}, "pass pow(sigma.y, -2)"),
        ("for (i in 1:2) { y[i] ~ dlnorm(0, sdY[i]) }", {"sdY": [1, 2]}, "like a standard deviation"),
        ("sigma2 ~ dexp(1)  y ~ dnorm(0, sigma2)", {"y": 1}, "like a variance"),
        ("m ~ dnorm(0, 10000)  y ~ dnorm(m, 1)", {"y": 1}, "standard deviation is only 0.01"),
        ("p ~ dunif(0, 2)  y ~ dbin(1, p)", {"y": 1}, "Write dbin(p, 1)"),
        ("k ~ dbin(0.5, 1)  y ~ dnorm(m[k], 1)", {"y": 1, "m": [1, 2]}, "write k + 1"),
        (
            "m ~ dnorm(0, 1)  score ~ dnorm(m, 1)",
            {"scores": 1},
            "never uses these data: scores\nDid you mean score?",
        ),
        ("a ~ dnorm(0, 1)  b ~ dnorm(0, 1) C(a, )  y ~ dnorm(b, 1)", {"y": 1}, "no matching bound"),
    ],
)
def test_check_warns_of_traps(files, body, data, words):
    result = run("check", *files(body, data))
    assert result.exit_code == 0 and result.stderr.count("Warning: ") == 1 and words in result.stderr


@pytest.mark.parametrize("precision", ["inv.sigma2", "tau.sd", "pow(sigma, -2)", "wisdom", "1000"])
def test_check_leaves_true_precisions_alone(files, precision):
    name = precision.removeprefix("pow(").partition(",")[0]
    result = run(
        "check", *files(f"y ~ dnorm(0, {precision})", {"y": 1} | ({} if name.isdigit() else {name: 2}))
    )
    assert (result.exit_code, result.stderr) == (0, "")


def test_sample_prints_a_summary_and_a_verdict(files):
    paths = files("z ~ dbern(0.5)  y ~ dnorm(z, 1)", {"y": 0.5})
    result = run("sample", *paths, "--seed", "1")
    mean = next(float(line.split()[1]) for line in result.stdout.splitlines() if line.startswith("z "))
    assert result.exit_code == 0 and "Converged" in result.stdout and mean == pytest.approx(0.5, abs=0.04)


def test_sample_exits_with_3_unless_converged(files):
    result = run("sample", *files(GOOD, {"y": [0, 1]}), "--draws", "10", "--seed", "1")
    assert result.exit_code == 3 and "NOT converged" in result.stdout and "Warning" in result.stderr


@pytest.mark.parametrize("command", ["check", "sample"])
def test_a_missing_file_is_named(command, tmp_path):
    result = run(command, str(tmp_path / "absent.bug"))
    assert result.exit_code == 1 and "absent.bug" in result.stderr and "Traceback" not in result.stderr
