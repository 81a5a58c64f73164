"""Data that do not go with the model as they stand."""

import pandas as pd
import pytest

import dsl
from dsl.backend.binding.checks import require_observations
from dsl.inputs import read_inits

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


@pytest.mark.parametrize(
    ("inits", "words"), [({"muu": 0, "y": [0] * 3}, "Did you mean mu"), ({"nu": 0}, "include mu")]
)
def test_a_misspelt_starting_value_is_refused(inits, words):
    with pytest.raises(dsl.Error, match=words):
        read_inits(dsl.compile(MEAN, {"y": [1, 2, 3]}).bound, inits, 1)


def test_a_starting_value_of_a_node_that_is_gone_only_warns():
    with pytest.warns(UserWarning, match="for tau are not used"):
        (start,) = read_inits(dsl.compile(MEAN, {"y": [1, 2, 3]}).bound, {"mu": 7, "tau": 1}, 1)
    assert start[start == start].tolist() == [7]


@pytest.mark.parametrize(
    ("body", "data", "words"),
    [
        (
            "for (t in 2:4) { r[t] <- log(n[t - 1]) - m\n n[t] ~ dpois(exp(r[t] - r[t] * m)) }",
            {"n": [3, 2, 0, 2]},
            "log(n[t - 1]) on line 2 is -inf, because n[3] is 0",
        ),
        (
            "for (i in 1:2) { z[i] <- log(x[i])  y[i] ~ dnorm(m + z[i] - mean(z[]), 1) }",
            {"x": [1, -2], "y": [0, 0]},
            "log(x[i]) on line 2 is undefined, because x[2] is -2",
        ),
        ("z <- sum(log(x))  y ~ dnorm(m + z, 1)", {"x": [1] * 8 + [0], "y": 0}, "because x[9] is 0"),
        (
            "for (i in 1:2) { y[i] ~ dnorm(m, 1 / pow(se[i], 2)) }",
            {"se": [1, 0], "y": [0, 0]},
            "because se[2] is 0",
        ),
        (
            "for (i in 1:2) { t[i] <- 1 / v[i]  y[i] ~ dnorm(m, t[i]) }",
            {"v": [1, -4], "y": [0, 0]},
            "v[2] is -4",
        ),
        (
            "P[1:2, 1:2] <- inverse(S[, ])  y[1:2] ~ dmnorm(mu[], P[, ])",
            {"S": [[1, 2], [2, 4]], "mu": [0, 0], "y": [0, 0]},
            "S[2,2] is 4, S[2,1] is 2",
        ),
        (
            "for (k in 1:2) { for (i in 1:2) { for (j in 1:2) { S[k, i, j] <- equals(i, j) * v[k, i] } }"
            "P[k, 1:2, 1:2] <- inverse(S[k, , ]) }",
            {"v": [[1, 1], [1, -3]]},
            "(at k = 2); S[2,2,2] is -3, because v[2,2] is -3",
        ),
        (
            "for (i in 1:2) { k[i] ~ dcat(p)  s[i] <- sum(p[1:k[i]]) }",
            {"k": [1, None], "p": [1, 1]},
            "k[2] is NA",
        ),
        ("y[1:2] ~ dmnorm(y0[], P[, ])", {"P": [[9, 2], [3, 9]], "y0": [0, 0]}, "P[1,2] is 2, P[2,1] is 3"),
        (
            "for (i in 1:2) { y[i] ~ dbern(ilogit(m)) }",
            {"y": ["no", "yes"]},
            "1 = no, 2 = yes. Give y as 0 and 1",
        ),
        (
            "y ~ dnorm(a[g[2]], 1)",
            {"g": ["one", "two"], "a": [1]},
            "g holds labels, which are numbered 1 = one, 2 = two",
        ),
    ],
)
def test_a_bad_value_is_traced_to_its_datum(body, data, words):
    with pytest.raises(dsl.Error) as refusal:
        dsl.compile(f"model {{ m ~ dunif(-1, 0)\n {body} }}", data).initial_values(seed=0)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("x <- dnorm(0, 1)", "write ~ in place of <-"),
        ("x <- dcat(1)", "write ~ in place of <-"),
        ("x ~ Normal(0, 1)", "BUGS writes dnorm(mu, tau)"),
        ("x ~ dpoisson(1)", "BUGS writes dpois("),
        ("x ~ dgama(1, 1)", "Did you mean dgamma?"),
        ("x <- sqtr(1)", "Did you mean sqrt?"),
        ("x <- interp_lin(1, 1, 1)", "Did you mean interp.lin?"),
        *(
            (f"x ~ {name}(1, 1)", "register_distribution")
            for name in ("dhnorm", "dlgamma", "dbbin", "dzipois")
        ),
        *((f"x <- {name}(1)", "register_function") for name in ("expint", "log3", "ex", "sinc")),
    ],
)
def test_a_hint_never_leads_to_another_model(statement, words):
    with pytest.raises(dsl.Error) as refusal:
        dsl.compile(f"model {{ {statement} }}")
    assert words in refusal.value.hint
