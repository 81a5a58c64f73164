"""What `explain` and `dsl check` say, in summary and at each stage of the compiler."""

import pytest
from typer.testing import CliRunner

import dsl
from dsl.cli import app
from dsl.stages import STAGES

MODEL = """model {
  change ~ dunif(0, 5)
  tau ~ dgamma(1, 1)
  a ~ dnorm(0, 1)  b ~ dnorm(0, 1)  constrain a < b
  for (i in 1:4) {
    u[i] ~ dnorm(0, tau)
    z[i] ~ dbern(0.4)
    x[i] ~ dlogis(0, 1)
    late[i] <- step(i - change)
    y[i] ~ dnorm(u[i] + late[i] * a + z[i] * b + x[i], 1)
  }
}"""
DATA = {"y": [1, 2, 3, 4], "x": [0, None, 1, None]}


@pytest.fixture(scope="module")
def model():
    return dsl.compile(MODEL, DATA)


@pytest.mark.parametrize(
    "line",
    [
        "Sampled by Hamiltonian Monte Carlo: tau, a, b, the missing elements of x",
        "Integrated out exactly, and drawn afterwards: u",
        "Summed out, and drawn afterwards: z",
        "No gradient for change: the density jumps at line 9, late[i] <- step(i - change)",
    ],
)
def test_the_summary(model, line):
    assert line in model.explain().splitlines()


def test_the_cost(model):
    assert model.explain().splitlines()[-1].startswith("Cost: 6 coordinates, and about ")
    assert (
        dsl.compile("model { p ~ dbeta(1, 1)  k ~ dbin(p, 9) }", {"k": 2}).explain().endswith("independent")
    )


def test_a_count_that_is_not_summed_out_has_its_line_and_the_reason():
    text = "model {\n n ~ dbin(0.5, 100000)\n y ~ dnorm(n, 1) }"
    lines = dsl.compile(text, {"y": 50_000}).explain().splitlines()
    assert (
        "Not summed out: n (line 2, n ~ dbin(0.5, 100000)), because it has more than 4,096 possible values"
        in lines
    )


def test_a_comparison_that_became_a_constraint_is_not_blamed_for_a_jump():
    text = """model { a ~ dnorm(0, 1)  b ~ dnorm(0, 1)
    one ~ dbern(step(b - a))
    y ~ dnorm(round(a), 1) }"""
    assert [
        line for line in dsl.compile(text, {"one": 1, "y": 0}).explain().splitlines() if "No gradient" in line
    ] == [
        "No gradient for a: the density jumps at line 3, y ~ dnorm(round(a), 1)",
        "No gradient for b: a bound ties it to a node that has none",
    ]


@pytest.mark.parametrize(
    ("stage", "line"),
    [
        ("parsed", "  constrain a < b"),
        ("bound", "variable x[4]: 2 of 4 fixed by the data"),
        ("bound", "sampled, 4 rows of dnorm: line 6, u[i] ~ dnorm(0, tau)"),
        ("conjugacy", "integrated out, and drawn in turn 1: u"),
        ("inequalities", "inequalities: a <= b"),
        ("inequalities", "limits of change: from 0 to 5"),
        ("summing out", "summed out: z"),
        ("coordinates", "1 log coordinate: tau"),
        ("target", "position, 1 coordinate without: change"),
        ("all", "- sampled, 4 rows of dnorm: line 6, u[i] ~ dnorm(0, tau)"),
        ("all", "+ behind a jump: change"),
    ],
)
def test_a_stage(model, stage, line):
    assert line in model.explain(stage).splitlines()


def test_a_stage_shows_nothing_of_later_ones(model):
    assert "summed out" not in model.explain("conjugacy")


def test_every_stage_prints_for_each_part_of_a_model_with_a_cut():
    text = "model { a ~ dlogis(0, 1)  y ~ dnorm(a, 1)  b ~ dlogis(0, 1)  w ~ dnorm(b + cut(a), 1) }"
    everything = dsl.compile(text, {"y": 1, "w": 2}).explain("all")
    assert [everything.count(f"== {stage} ==") for stage in STAGES] == [1, 1, *[2] * (len(STAGES) - 2)]


def test_an_unknown_stage_is_refused(model):
    with pytest.raises(dsl.Error, match=r"Did you mean conjugacy\? The stages are: parsed, bound"):
        model.explain("conjugate")


def test_the_command_line_prints_a_stage(tmp_path):
    (path := tmp_path / "model.bug").write_text("model { a ~ dnorm(0, 1) }")
    result = CliRunner().invoke(app, ["check", str(path), "--stage", "bound"])
    assert (
        result.exit_code == 0 and "drawn forwards, 1 row of dnorm: line 1, a ~ dnorm(0, 1)" in result.stdout
    )
