"""Data that do not go with the model as they stand."""

import pandas as pd
import pytest

import dsl
from dsl.backend.binding.checks import require_observations

MEAN = "model { mu ~ dnorm(0, 0.001)\n for (i in 1:3) { y[i] ~ dnorm(mu, 1) } }"


@pytest.mark.parametrize("heading", ["y (cm)", "Y", "Y [s]", " y"])
def test_a_heading_that_nearly_names_a_node_is_refused(heading):
    with pytest.raises(dsl.Error) as refusal:
        dsl.compile(MEAN, pd.DataFrame({heading: [1, 2, 3]}))
    assert f"Rename {heading} to y" in str(refusal.value)


def test_data_that_leave_nothing_observed_are_not_sampled():
    with pytest.raises(
        dsl.Error, match=r"(?s)line 2: no node is observed.*If ys holds the observations of y"
    ):
        dsl.sample(MEAN, {"ys": [1, 2, 3], "id": [1, 2, 3]})


@pytest.mark.parametrize(
    "data", [None, {"n": 3}, {"n": 3, "y": [None] * 3, "id": 1}, {"n": 3, "y": [1] * 3, "id": 1}]
)
def test_the_prior_can_be_asked_for_and_spare_data_do_no_harm(data):
    assert require_observations(dsl.compile(MEAN.replace("1:3", "1:n") if data else MEAN, data).bound) is None


def test_a_plain_list_does_not_choose_between_two_readings(tmp_path):
    (tmp_path / "data.txt").write_text("list(x = c(1, 2, 4), y = 3)")
    with pytest.raises(dsl.Error, match="WinBUGS reads this as"):
        dsl.compile(
            "model { b ~ dnorm(0, 1)  m <- b * sum(x[1+0:1])  y ~ dnorm(m, 1) }", tmp_path / "data.txt"
        )


def test_a_reading_that_skips_observations_and_unknowns_is_not_taken():
    text = "model { for (i in 1:n + extra) { z[i] ~ dnorm(0, 1)  y[i] ~ dnorm(z[i], 1) } }"
    assert dsl.compile(text, {"n": 2, "extra": 1, "y": [1, 2, 3]}).dialect == "winbugs"
