import pytest

from dsl.grammar.dialect import evidence, first_difference, reading
from dsl.grammar.parser import parse
from dsl.grammar.printer import format_expression, format_program


@pytest.mark.parametrize(
    ("index", "winbugs", "jags"),
    [
        ("k+1:N", "(k + 1):N", "k + (1:N)"),
        ("1:N-1", "1:(N - 1)", "(1:N) - 1"),
        ("a+2*b:c*d-1", "(a + 2 * b):(c * d - 1)", "a + 2 * (b:c) * d - 1"),
        ("N-k:N", "(N - k):N", "N - (k:N)"),
        ("1:N/2", "1:trunc(N / 2)", "(1:N) / 2"),
        ("a*b/c*d", "trunc(a * b / c) * d", "a * b / c * d"),
        ("(i-5)/2+3", "round((i - 5) / 2 - 0.5) + 3", "(i - 5) / 2 + 3"),
        ("1:min(N/2, 3)", "1:min(trunc(N / 2), 3)", "1:min(N / 2, 3)"),
    ],
)
@pytest.mark.parametrize("form", ["y <- sum(x[{}])", "for (j in {}) {{ }}", "x[{}] ~ dflat()"])
def test_the_two_readings(form, index, winbugs, jags):
    program = parse(f"model {{ {form.format(index)} }}")
    span, *readings = first_difference(program)
    assert (span.text, readings) == (index, [winbugs, jags])
    assert winbugs in format_program(reading(program, "winbugs"))
    assert jags in format_program(reading(program, "jags"))
    assert first_difference(parse(format_program(reading(program, "winbugs")))) is None


@pytest.mark.parametrize(
    "value",
    ["x[(k+1):N]", "x[k+(1:N)]", "x[(1:N-1)]", "1:N-1", "x[1:2+1:2]", "x[round(a/b)]", "x[a/0.5]", "a/b"],
)
def test_texts_with_one_reading(value):
    program = parse(f"model {{ y <- {value} }}")
    assert first_difference(program) is None
    assert reading(program, "winbugs") == reading(program, "jags")


def test_a_range_inside_another_subscript_is_regrouped():
    (statement,) = reading(parse("model { y <- x[f(z[1:n-1])] }"), "winbugs").model
    assert format_expression(statement.value) == "x[f(z[1:(n - 1)])]"


@pytest.mark.parametrize(
    ("text", "winbugs", "jags"),
    [
        ("model { y ~ dnorm(-1, t[i+1]) I(0,) T(0,) z <- max(sum(x[]), 1) # a = b^2\n}", None, None),
        ("model { constrain a <= b + 1 }", None, None),
        ("model; { }", "model;", None),
        ("model { y ~ dexp(1) C(0,) }", "C(0,)", None),
        ("model { y ~ dflat() z <- y^2 }", "dflat()", "y^2"),
        ("model { y <- rank(v[], 2) z <- rank(v[]) }", "rank(v[], 2)", "rank(v[])"),
        ("model { y = 1 }", None, "="),
        ("model { y ~ dnorm(a + b, 1) }", None, "a + b"),
        ("model { y ~ dinterval(t, c) }", None, "dinterval(t, c)"),
        ("model { y <- mean(x) }", None, "x"),
        ("model { y <- max(x[]) }", None, "max(x[])"),
        ("model { for (i in v) { } }", None, "v"),
        ("var x[2]; model { }", None, "x[2]"),
        ("data { z <- 1 } model { }", None, "z <- 1"),
    ],
)
def test_evidence(text, winbugs, jags):
    assert [span and span.text for span in evidence(parse(text))] == [winbugs, jags]
