import pytest

from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.grammar.parser import parse, parse_expression


def body(text):
    return parse(f"model {{\n{text}\n}}").model


def tree(expression):
    """An expression as nested tuples."""
    match expression:
        case ir.Number(value):
            return value
        case ir.Label(text):
            return f"<{text}>"
        case ir.Variable(name, None):
            return name
        case ir.Variable(name, subscripts):
            return (f"{name}[]", *map(tree, subscripts))
        case ir.Call(function, arguments):
            return (function, *map(tree, arguments))
        case ir.Chain(operands, operators):
            return ("".join(operators), *map(tree, operands))
        case ir.Range(first, last):
            return (":", tree(first), tree(last))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b + c * d / e", ("-+", "a", "b", ("*/", "c", "d", "e"))),
        ("a - (b - c)", ("-", "a", ("-", "b", "c"))),
        ("-2^2", ("neg", ("^", 2, 2))),
        ("2^3**2", ("^", 2, ("^", 3, 2))),
        ("2^-1", ("^", 2, ("neg", 1))),
        ("1:3-1", ("-", (":", 1, 3), 1)),
        ("-1:3", (":", ("neg", 1), 3)),
        ("a * B %*% c", ("*", "a", ("%*%", "B", "c"))),
        ("a || b && c == d + 1", ("||", "a", ("&&", "b", ("==", "c", ("+", "d", 1))))),
        ("a < -1", ("<", "a", ("neg", 1))),
        ("A[, i, ] + v[]", ("+", ("A[]", None, "i", None), ("v[]", None))),
        ("f(1e3, .5, 5., 1.0E-6)", ("f", 1000, 0.5, 5, 1e-6)),
        ("\u03b2_1 * tau.c", ("*", "\u03b2_1", "tau.c")),
        ("a\n + b", ("+", "a", "b")),
    ],
)
def test_expressions(text, expected):
    (statement,) = body(f"x <- {text}")
    assert tree(statement.value) == expected


def test_every_kind_of_statement():
    program = parse("""var x[N, 2], y; data { z <- 1 } model {
        for (i in 1:N) { if (n) { logit(p[i]) = b; } }
        t ~ dweib(r, mu) C(lo, ) T(, hi)
        constrain 0 < a <= b }""")
    loop, stochastic, constraint = program.model
    assert [tree(each) for each in program.declarations] == [("x[]", "N", 2), "y"]
    assert [tree(each.target) for each in program.data] == ["z"]
    assert (loop.counter, loop.body[0].body[0].link) == ("i", "logit")
    assert [(b.kind, tree(b.lower), tree(b.upper)) for b in stochastic.bounds] == [
        ("C", "lo", None),
        ("T", None, "hi"),
    ]
    assert ([*map(tree, constraint.operands)], constraint.operators) == ([0, "a", "b"], ("<", "<="))
    assert (stochastic.span.text, stochastic.span.line) == ("t ~ dweib(r, mu) C(lo, ) T(, hi)", 3)


@pytest.mark.parametrize(
    "word", ["T", "I", "C", "var", "data", "model", "in", "for", "if", "else", "constrain"]
)
def test_no_word_is_reserved(word):
    statements = body(f"a ~ dnorm(0, 1) {word} <- {word} - 1 {word}[1] ~ dexp({word}) {word} < - a")
    assert [each.target.name for each in statements] == ["a", word, word, word]


@pytest.mark.parametrize(
    "text",
    [
        "model;\n{ x <- -1 y ~ dnorm(x,1)I(0,) }",
        "model rats; { x < - -1; y ~ dnorm (x, 1) %_% I (0, ); }",
        "MODEL rats\n{ x = -1 /* } */ y ~ dnorm(x, 1) # {\n I(0, ) };",
        'model m;\nconst N = 3; # a;b\nvar x, y;\ndata y in "y.dat";\n{ x <- -1 y ~ dnorm(x, 1)I(0,) }',
        "\ufeffmodel\u00a0{\r\nx <\u2013 \u22121 # one\ry \u223c dnorm(x, 1) I(0, )\r\n}\x1a",
        "model { x <- -1; y ~ dnorm(x, 1);I(0,) }",
        "model { x <- -1; y ~ dnorm(x, 1); # positive\n I(0,); }",
        "{ x <- -1 y ~ dnorm(x, +1)I(0,) }\n}",
    ],
)
def test_spellings_of_one_model(text):
    assert parse(text).model == body("x <- -1\ny ~ dnorm(x, 1) I(0, )")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("model {\n  for (i in 1:3) {\n    v[i] <- 1\n}", 1, "block that opens on line 2"),
        ("model {\n x <- exp(a\n y <- 1 }", 2, "`(` is never closed by a `)`"),
        ("model {\n x[1 <- 2 }", 2, "Close the `[` first"),
        ("model {\n x <- 1 }\n y <- 2 }", 3, "`}` on line 2, which ends the model"),
        ("model {\n D(c[1], t) <- 1 }", 2, "differential equations"),
        ("model {\n x <- 2 \u00d7 3 }", 2, "U+00D7 MULTIPLICATION SIGN"),
        ("model {\n x <- t\u200bau }", 2, "U+200B ZERO WIDTH SPACE"),
        ("model {\n \ufb01t <- 2 }", 2, "LIGATURE FI"),
        ("model {\n x <- 1.0D-3 }", 2, "1.0D is not a number"),
        ("model {\n x <- 1e999 }", 2, "too large"),
        ("model {\n x <- step(a<-1) }", 2, "`< -` with a space"),
        ("model {\n x <- v[i = 1] }", 2, "names an argument of a call"),
        ("model {\n sqrt(x) ~ dnorm(0, 1) }", 2, "left of `<-` or `~`"),
        ("model {\n logti(x) <- 1 }", 2, "Did you mean logit?"),
        ("model {\n for (i in 1:3)\n }", 3, "expected `{`"),
        ("model {\n x <- 1 else { x <- 2 } }", 2, "`else` follows no `if`"),
        ("\ndZIP <- nimbleFunction(run = function(x) {})", 2, "dsl.register_distribution"),
        ("model {\n x <- 1 // one\n }", 2, "Comments start with `#`"),
        ("model {\n x <- 1 /* one\n }", 2, "comment is never closed"),
        ("model {\n Priors\n x <- 1 }", 2, "expected `~` or `<-` after `Priors`"),
        ("model {\n x <- 1 +\n }", 3, "expected a name, a number"),
        ('model {\n x <- mu["hard"] }', 2, "holds no quoted text"),
        ("model {\n x <- 'hard' }", 2, "holds no quoted text"),
        ("x ~ dnorm(0, 1)", 1, "model { ... }"),
    ],
)
def test_errors_say_where_and_what(text, line, words):
    with pytest.raises(Error) as raised:
        parse(text, "m.bug")
    assert str(raised.value).startswith(f"m.bug, line {line}: ")
    assert words in str(raised.value)


def test_an_empty_text_holds_no_model():
    with pytest.raises(Error, match="holds no model"):
        parse("# nothing")


def test_any_one_deletion_parses_or_gets_our_error():
    text = "var a[2]; data { n <- 2 } model { for (i in 1:n) { log(a[i]) <- -b^2 } b ~ dexp(1) T(0,) }"
    refused = 0
    for position in range(len(text)):
        for damaged in (text[:position] + text[position + 1 :], text[:position]):
            try:
                parse(damaged)
            except Error:
                refused += 1
    assert refused > len(text)


@pytest.mark.parametrize(
    "text",
    [
        "x <- " + "exp(" * 50_000 + "1" + ")" * 50_000,
        "x <- " + "-" * 3_000 + "1",
        "x <- " + "a^" * 3_000 + "1",
        "x <- " + "a && " * 3_000 + "1",
        "for (i in 1:2) {" * 3_000 + "}" * 3_000,
        "for (i in 1:2) " * 3_000 + "x <- 1",
    ],
    ids=["calls", "signs", "powers", "logic", "loops", "braceless"],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(Error, match="DSL_MAX_NESTING"):
        body(text)


def test_a_long_sum_is_flat():
    (statement,) = body("x <- " + " + ".join(["a"] * 5_000))
    assert len(statement.value.operands) == 5_000


@pytest.mark.parametrize("end", ["\r", "\r\n", "\v", "\f", "\x85", "\u2028", "\u2029"])
def test_every_line_end_ends_a_comment(end):
    assert body(f"a <- 1  # note{end}b <- 2") == body("a <- 1  b <- 2")


def test_a_lone_expression_takes_labels_as_subscripts():
    expression = parse_expression("""mu["a #1 \u2013 b", 2] - mu['it"s', ]""")
    assert tree(expression) == ("-", ("mu[]", "<a #1 \u2013 b>", 2), ("mu[]", '<it"s>', None))


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "is empty"), ("a +", "missing after `+`"), ("a[1", "never closed"), ("a b", "`b` cannot stand")],
)
def test_a_broken_expression_is_explained(text, words):
    with pytest.raises(Error) as raised:
        parse_expression(text)
    assert words in str(raised.value)
