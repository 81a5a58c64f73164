"""`dsl check` with its warnings, and `dsl sample`."""

import itertools
import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import dsl
from dsl.cli import app

GOOD = "p ~ dbeta(1, 1)  for (i in 1:2) { z[i] ~ dbern(p)  y[i] ~ dnorm(z[i], 1) }"


@pytest.fixture
def files(tmp_path):
    def write(body, data):
        (tmp_path / "model.bug").write_text(f"model {{\n{body}\n}}", "utf-8")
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
        ("y ~ dnorm(dose[1], 1)", {"y": 1, "dose": ["low", "mid", "high"]}, "1 = high, 2 = low, 3 = mid"),
        ("k ~ dbin(0.5, 1)  y ~ dnorm(m[k], 1)", {"y": 1, "m": [1, 2]}, "write k + 1"),
        (
            "m ~ dnorm(0, 1)  score ~ dnorm(m, 1)",
            {"scores": 1, "m": 0},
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


def test_the_version_and_short_help():
    assert run("--version").stdout == f"dsl {dsl.__version__}\n"
    assert run("-h").stdout == run("--help").stdout and "--chains" in run("sample", "-h").stdout


def test_files_are_read_alike_in_any_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contents = {
        "m.txt": f"model {{ {GOOD} }}",
        "d.txt": "# for model {1}\nlist(y = c(0, 1))",
        "inits.txt": "list(p = 0.5)",
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    for names in itertools.permutations(contents):
        assert json.loads(run("check", *names, "--json").stdout)["unknowns"] == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--csv", "data.json"], "would replace the input"),
        (["--save", "link"], "would replace the input"),
        (["--checkpoint", "model.bug"], "would replace the input"),
        (["--inits", "start", "--csv", "./start"], "would replace the input"),
        (["--save", "a", "--csv", "./a"], "replace each other"),
        (["--save", "a", "--csv", "a/b"], "replace each other"),
        (["--coda", "x", "--csv", "xCODAchain4.txt"], "replace each other"),
        (["--csv", "."], "is a folder"),
        (["--csv", "data.json/draws.csv"], "Cannot write"),
    ],
)
def test_outputs_are_checked_before_sampling(files, tmp_path, monkeypatch, options, words):
    paths = files(GOOD, {"y": [0, 1]})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to("data.json")
    (tmp_path / "start").write_text("list(p = 0.5)")
    monkeypatch.setattr(dsl, "sample", lambda *_, **__: pytest.fail("it sampled"), raising=False)
    result = run("sample", *paths, *options)
    assert result.exit_code == 1 and words in result.stderr


def test_a_file_that_a_script_reads_is_an_input_too(files, tmp_path):
    files(GOOD, {"y": [0, 1]})
    (tmp_path / "run.cmd").write_text('model in "model.bug"\ndata in "data.json"\ncompile\ninitialize\n')
    result = run("sample", str(tmp_path / "run.cmd"), "--csv", str(tmp_path / "data.json"))
    assert result.exit_code == 1 and "would replace the input" in result.stderr


def test_json_holds_the_summary(files):
    result = run(
        "sample", *files("m ~ dnorm(3, 1)  k <- 2", {}), "--seed", "1", "--json", "-m", "m", "-m", "k"
    )
    printed = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (
        printed["summary"]["m"]["mean"] == pytest.approx(3, abs=0.1) and printed["summary"]["k"]["mean"] == 2
    )
    assert (printed["converged"], printed["seed"], printed["errors"]) == (True, 1, [])


@pytest.mark.parametrize("command", ["check", "sample"])
def test_json_holds_every_error(files, command):
    result = run(command, *files("a ~ dnrom(0, 1)\nb ~ dnorm(c, 1)", {}), "--json")
    assert result.exit_code == 1 and len(json.loads(result.stdout)["errors"]) == 2


def test_a_fit_is_saved_though_nobody_reads_the_summary(files, tmp_path):
    command = [sys.executable, "-m", "dsl", "sample", *files("m ~ dnorm(0, 1)", {}), "--draws", "5", "--csv"]
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([*command, tmp_path / "draws.csv"], stdout=writer, stderr=writer)
    os.close(writer)
    assert len((tmp_path / "draws.csv").read_text().splitlines()) == 21


def test_a_greek_name_is_printed_where_there_are_no_greek_letters(files):
    result = CliRunner(charset="cp1252").invoke(app, ["check", *files("\u03bc ~ dnorm(0, 1)", {})])
    assert result.exit_code == 0 and "\\u03bc" in result.stdout
