"""Each fault in a model or its data is an Error that says where it is, what it is, and what to try."""

import math
import tracemalloc

import pytest

import dsl

NA = math.nan
# The model's body, its data, the text under the carets, and words of the message.
FAULTS = [
    ("y ~ dnorm(mu, 1)", {"y": 1, "Mu": 0}, "mu", "Did you mean Mu?"),
    ("y ~ dnrom(0, 1)", {}, "dnrom(0, 1)", "Did you mean dnorm?"),
    ("y ~ dnorm(0)", {}, "dnorm(0)", "takes 2 arguments"),
    ("for (i in 1:2) { y[i] ~ dnorm(0, 1) }", {"Y": [1, 2]}, "y[i]", "Rename Y to y"),
    ("for (i in 1:3) { y[i] ~ dnorm(0, 1) }", {"y": [1, 2]}, "y[i]", "is 3 (at i = 3), but y has only 2"),
    ("y ~ dnorm(m[g], 1)", {"m": [1, 2], "g": 0}, "m[g]", "Subscripts start at 1"),
    ("y ~ dnorm(m[g], 1)", {"m": [1, 2], "g": 1.5}, "g", "must be a whole number"),
    ("y ~ dnorm(m[1], 1)", {"m": [[1, 2], [3, 4]]}, "m[1]", "2 dimension(s)"),
    ("z ~ dbern(0.5)  y ~ dnorm(m[z], 1)", {"m": [1, 2], "y": 1}, "z", "Write z + 1"),
    ("y ~ dcat(p[])", {"p": [1, 2], "y": 0}, "y ~ dcat(p[])", "Categories start at 1"),
    ("p ~ dbeta(1, 1)  y ~ dbin(10, p)", {"y": 3}, "y ~ dbin(10, p)", "dbin(p, n)"),
    ("y ~ dnorm(0, -1)", {}, "y ~ dnorm(0, -1)", "a positive precision"),
    ("y ~ dnorm(log(x), 1)", {"x": -1}, "y ~ dnorm(log(x), 1)", "not NaN"),
    ("y ~ dnorm(0, 1) T(1, )", {"y": 0}, "y ~ dnorm(0, 1) T(1, )", "lower bound = 1"),
    ("m[1] <- 1  m[3] <- 2  y ~ dnorm(sum(m[]), 1)", {}, "m[]", "m[2] is used, but no statement defines it"),
    ("m[1] <- 1  m[1] <- 2", {}, "m[1]", "m[1] is defined more than once"),
    ("m[1] <- 1  m[1, 2] <- 2", {}, "m[1, 2]", "2 subscript(s) here, but 1 elsewhere"),
    ("m[] <- c(1, 2)", {}, "m[]", "the size of m is not known"),
    ("m[1:2] <- 0", {}, "m[1:2] <- 0", "the right side is a single number"),
    ("m[1:2] ~ dnorm(0, 1)", {}, "m[1:2] ~ dnorm(0, 1)", "in a loop"),
    ("m <- 2", {"m": 1}, "m", "also 1 in the data"),
    ("a ~ dnorm(0, 1)  b <- a  b ~ dnorm(0, 1)", {}, "b", "both <- and ~"),
    ("n ~ dpois(3)  for (i in 1:n) { y[i] ~ dnorm(0, 1) }", {}, "n", "depends on an unknown"),
    ("for (i in 1:2) { for (i in 1:2) { y[i] <- 1 } }", {}, "for", "already the counter"),
    ("for (i in 1:3) { for (j in (1:i):3) { y[i, j] <- 1 } }", {}, "1:i", "a single number"),
    ("for (i in 1:2) { s[i] <- inprod(x[1:i], x[i:2]) }", {"x": [1, 2]}, "inprod", "do not match"),
    ("a <- b + 1  b <- 2 * a", {}, "a <- b + 1", "in terms of each other"),
    ("a <- a", {}, "a <- a", "in terms of itself"),
    ("n ~ dpois(3) T(1, n)", {}, "n ~ dpois(3)", "n depends on itself"),
    ("a ~ dgamma(b, 1)  b ~ dgamma(a, 1)", {}, "a ~ dgamma(b, 1)", "depend on each other: a, b"),
    ("a ~ dflat()", {}, "a ~ dflat()", "improper"),
    (
        "y[1:2] ~ dmnorm(m[], P[, ]) I(low[], )",
        {"m": [0, 0], "P": [[1, 0], [0, 1]], "low": [0] * 3},
        "low[]",
        "length 3",
    ),
    ("y ~ dinterval(t, c[])  t ~ dnorm(0, 1)", {"y": 0, "c": [2, 1]}, "y ~ dinterval", "ascending"),
    ("y ~ dinterval(t, 0) T(0, )  t ~ dnorm(0, 1)", {"y": 0}, "T(0, )", "takes no bounds"),
    ("a ~ dpois(9)  b ~ dpois(9)  y ~ dsum(2 * a, 3 * b)", {"y": 40}, "y ~ dsum", "cannot be solved"),
    ("a ~ dexp(1)  y ~ dsum(a, exp(a))", {"y": 4}, "y ~ dsum", "cannot be solved"),
    ("a <- 1  f <- cumulative(a, 1)", {}, "cumulative(a, 1)", "a scalar stochastic node"),
    ("constrain a < b", {"a": 2, "b": 1}, "constrain a < b", "2 is not below 1"),
    ("a ~ dunif(0, 1)  b ~ dunif(2, 3)  constrain b < a", {}, "a ~ dunif(0, 1)", "above 2 and below 1"),
    (
        "for (i in 1:3) { p[i] ~ dexp(1) }  constrain p[3] < p[1]  constrain p[1] < p[2] < p[1]",
        {},
        "constrain p[1] < p[2]",
        "p[1] < p[2], p[2] < p[1]",
    ),
    (
        "a ~ dnorm(0, 1)  b <- cut(a) + a  y ~ dnorm(b, 1)",
        {"y": 1},
        "y ~ dnorm(b, 1)",
        "through cut() and directly",
    ),
    ("for (k in 2:K-1) { y[k] ~ dnorm(0, 1) }", {"K": 4}, "2:K-1", "WinBUGS reads this as"),
    (
        "for (k in 1:4) { p[k] ~ dexp(1) }  for (k in 2:K-1) { constrain p[k] < p[k+1] }",
        {"K": 4},
        "2:K-1",
        "JAGS as",
    ),
    ("a ~ dexp(1)  b ~ dexp(1) I(a, )  y ~ dexp(b)", {"y": 1}, "I(a, )", "WinBUGS does not normalise"),
]


def fault_of(body, data):
    with pytest.raises(dsl.Error) as caught:
        dsl.compile(f"model {{\n{body}\n}}", data).explain()
    return caught.value


@pytest.mark.parametrize(("body", "data", "place", "words"), FAULTS, ids=[each[0] for each in FAULTS])
def test_fault_is_located_and_explained(body, data, place, words):
    fault = fault_of(body, data)
    assert words in str(fault)
    assert "line 2" in str(fault) and "^" in str(fault)
    assert fault.span.text.lstrip("(").startswith(place)


@pytest.mark.parametrize(
    "body",
    [
        "for (i in 1:1.0E13) { y[i] ~ dnorm(0, 1) }",
        "for (i in 1:10000) { for (j in 1:1.0E9) { y[i, j] ~ dnorm(0, 1) } }",
        "y[1.0E12] ~ dnorm(0, 1)",
        "y[1.0E6, 1.0E6] <- 1",
        "y[1] <- 1  z <- y[1.0E12]",
        "z <- sum(1:1.0E12)",
        "z <- rep(1, 1.0E12)",
        "for (i in 1:100000) { y[1:100000] <- 1 }",
    ],
)
def test_huge_sizes_are_refused_before_the_memory_is_taken(body):
    fault_of("y <- x", {})  # so that imports are not counted
    tracemalloc.start()
    try:
        fault = fault_of(body, {})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "DSL_MAX_ELEMENTS" in str(fault) or "has only 1" in str(fault)
    assert peak < 20_000_000


def test_independent_faults_are_all_found_and_their_consequences_are_not():
    body = """n <- lenght(y)
        for (i in 1:n) { y[i] ~ dnorm(m, 1) }
        m ~ dnorm(0, tua)
        k ~ dbin(0.5, 3)
        w <- y[1] + m"""
    fault = fault_of(body, {"y": [1, 2], "k": 4, "tau": 1})
    assert "lenght" in fault.message
    assert [note.split(":")[0] for note in fault.__notes__] == ["model, line 4", "model, line 5"]


def test_unrelated_data_in_another_letter_case_are_allowed():
    model = dsl.compile("model { for (i in 1:2) { n[i] ~ dpois(1) } }", {"N": 5})
    assert model.log_density({"n": [0, 1]}) == pytest.approx(-2)
