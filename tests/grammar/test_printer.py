from hypothesis import given, settings
from hypothesis import strategies as st

from dsl.grammar import ir
from dsl.grammar.dialect import reading
from dsl.grammar.errors import Source, Span
from dsl.grammar.parser import parse
from dsl.grammar.printer import WIDTH, format_program, format_statement

SOURCE = Source("generated", "")


def node(kind, *fields):
    return st.builds(kind, *fields, span=st.just(Span(SOURCE, 0, 0)))


def some(strategy, least=1, most=3):
    return st.lists(strategy, min_size=least, max_size=most).map(tuple)


def joined(kind, operand, symbols):
    return st.integers(1, 3).flatmap(
        lambda n: node(kind, some(operand, n + 1, n + 1), some(st.sampled_from(symbols), n, n))
    )


def compound(inner):
    operators = st.sampled_from(["^", "%*%", "<", ">=", "==", "!=", "&&", "||"])
    return st.one_of(
        node(ir.Variable, names, some(st.none() | inner)),
        node(ir.Range, inner, inner),
        node(ir.Call, st.sampled_from(["neg", "exp"]), some(inner, 1, 1)),
        node(ir.Call, operators, some(inner, 2, 2)),
        joined(ir.Chain, inner, "+-"),
        joined(ir.Chain, inner, "*/"),
    )


names = st.sampled_from(["x", "tau.c", "T", "constrain", "in", "model"])
numbers = node(ir.Number, st.floats(0, allow_infinity=False))
expressions = st.recursive(numbers | node(ir.Variable, names, st.none()), compound, max_leaves=8)
targets = node(ir.Variable, names, st.none() | some(expressions, 1, 1))
bounds = node(ir.Bounds, st.sampled_from("TIC"), st.none() | expressions, st.none() | expressions)
relations = st.one_of(
    node(ir.Deterministic, targets, expressions, st.sampled_from([None, "logit"])),
    node(
        ir.Stochastic, targets, node(ir.Call, st.just("dnorm"), some(expressions, 0, 2)), some(bounds, 0, 2)
    ),
    joined(ir.Constrain, expressions, ["<", "<=", ">", ">="]),
)
statements = relations | node(ir.Loop, names, expressions, some(relations, 0, 2))


@settings(derandomize=True, max_examples=120, deadline=None, database=None)
@given(some(statements, 0, 2), some(relations, 0, 1), some(targets, 0, 1))
def test_printing_then_parsing_gives_the_program_back(model, data, declarations):
    program = ir.Program(model, data, declarations, source=SOURCE)
    text = format_program(program)
    assert parse(text) == program
    assert format_program(parse(text)) == text
    if "/" not in text:
        assert reading(parse(text), "winbugs") == program


def test_comments_and_paragraphs_are_kept():
    text = """# Title
model rats;
{   # opening
for(i in 1 : N){y[i]~dnorm(mu,1.0E-06)I(0,)  # likelihood
   # last in the loop
}  # end of the loop


/* Priors,
   vague */
mu<-a+ # inside
 b;c<-1
}
# After
"""
    tidy = """# Title
model {  # opening
  for (i in 1:N) {
    y[i] ~ dnorm(mu, 1.0E-6) I(0, )  # likelihood
    # last in the loop
  }  # end of the loop

  /* Priors,
   vague */
  mu <- a + b  # inside
  c <- 1
}
# After
"""
    assert format_program(parse(text)) == tidy
    assert format_program(parse(tidy)) == tidy


def test_long_statements_are_wrapped():
    program = parse("model { x <- " + " + ".join(f"beta{i} * z[i, {i}]" for i in range(40)) + " }")
    text = format_program(program)
    assert max(map(len, text.split("\n"))) <= WIDTH
    assert parse(text) == program


def test_one_statement():
    (block,) = parse("model{if(n){for(i in k+1:N){log(x[i])<- -(a*b)}}}").model
    assert format_statement(block).split("\n") == [
        "if (n) {",
        "  for (i in k + (1:N)) {",
        "    log(x[i]) <- -(a * b)",
        "  }",
        "}",
    ]
