"""The starting values that are written for JAGS must be possible in its arithmetic too."""

import pytest
from scipy.special import expit

import dsl


@pytest.mark.parametrize(
    "outcome",
    [
        "y ~ dbern(p[1]) } list(y = 1)",
        "y ~ dcat(p[]) } list(y = 1)",
        "y[1:2] ~ dmulti(p[], 3) } list(y = c(1, 2))",
    ],
)
def test_no_start_gives_an_outcome_a_chance_that_underflows(tmp_path, outcome):
    model = "model { a ~ dunif(0, 1200)  logit(p[1]) <- -a  p[2] <- 1 - p[1]  " + outcome
    (tmp_path / "old.txt").write_text(model + "\nInits\nlist(a = 900)")
    report = dsl.convert(tmp_path / "old.txt", tmp_path / "new", to="jags")
    assert "JAGS could not start" in str(report)
    for chain in (1, 2):
        assert expit(-dsl.read_data(tmp_path / "new" / f"inits{chain}.R")["a"]) > 1e-300
