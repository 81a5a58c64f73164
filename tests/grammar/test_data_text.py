import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy import nan
from numpy.testing import assert_array_equal, assert_equal

from dsl.grammar.data import load, parse_data, to_json, to_r_dump
from dsl.grammar.errors import Error

Y = [[1, 2, 3], [4, 5, 6]]
BY_ROWS = "structure(.Data = c(1, 2, 3, 4, 5, 6), .Dim = c(2, 3))"


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ('{"Y": [[1, 2, 3], [4, 5, 6]]}', None),
        ('```json\n{"Y": [[1, 2, 3], [4, 5, 6]]}\n```', None),
        (f"list(Y = {BY_ROWS})", "winbugs"),
        (f"list(Y = {BY_ROWS},\nY = {BY_ROWS})", "winbugs"),
        (f"Rats (Gelfand, 1990)\n\nData: list(Y = {BY_ROWS})\n\nThe end.\x1a", "winbugs"),
        ("list(Y=structure(.Data=c(1.0E+00,2., # one\r\n.3e1,\u00a04,+5,\r6), .\n Dim=c(2,3)))", "winbugs"),
        ("Y[,1] Y[,2] Y[,3]\n1 2 3\n4 5 6\nEND\n", "winbugs"),
        ("Title\n# note\nY[ , 3]\tY[,1]\n Y[,2]\n\n3\t1\t2 # END\n\n6 4 5\n\tend", "winbugs"),
        ("Y[,1] Y[,2]\n1 2\n4 5\nEND\nY[,3]\n3\n6\n", "winbugs"),
        ('"Y" <-\nstructure(c(1, 4, 2, 5, 3, 6), .Dim = as.integer(c(2, 3)))', "jags"),
        ("`Y` <- structure(.Data = c(1L, 4L, 2L, 5L, 3L, 6L), .Dim = c(2L, 3L));", "jags"),
        ("Y = matrix(1:6, nrow = 2, byrow = TRUE)", "jags"),
        ("Y <- array(c(1, 4, 2, 5, 3, 6), 2:3)", "jags"),
        ('Y <- structure(c(1, 4, 2, 5, 3, 6), dim = 2:3, dimnames = list(c("a", "b"), NULL))', "jags"),
        ("list(Y = structure(c(1, 4, 2, 5, 3, 6), .Dim = c(2, 3)))", None),
        ('structure(list(structure(c(1, 4, 2, 5, 3, 6), .Dim = 2:3)), .Names = "Y")', None),
        ("data <- list(Y = structure(c(1, 4, 2, 5, 3, 6), dim = 2:3))", None),
    ],
)
def test_one_matrix_in_every_format(text, dialect):
    data = parse_data(text, "file")
    assert_equal(data.values, {"Y": Y})
    assert data.dialect == dialect


def test_a_list_that_r_and_winbugs_both_write_is_no_evidence_of_the_dialect():
    assert parse_data("list(N = 2, x = c(1, 2.5))", "file").dialect is None
    assert parse_data("list(N=2.00000E+00, x=c(1.00000E+00, 2.50000E+00))", "file").dialect == "winbugs"


def test_three_dimensions():
    values = ", ".join(map(str, range(24)))
    winbugs = parse_data(f"list(A = structure(.Data = c({values}), .Dim = c(2, 3, 4)))", "file").values["A"]
    r = parse_data(f"A <- structure(c({values}), .Dim = c(2, 3, 4))", "file").values["A"]
    assert (winbugs[1, 0, 2], r[1, 0, 2]) == (14, 13)
    assert parse_data("A[,2,3]\n7\nEND", "file").values["A"][0, 1, 2] == 7


@pytest.mark.parametrize(
    "text",
    [
        f"list(N = 2L, Y = {BY_ROWS})",
        f"list(Y = {BY_ROWS}, x = rep(0, 2))",
        f"list(Y = {BY_ROWS[:-1]}, .Dimnames = NULL))",
        f"data <- list(Y = {BY_ROWS})",
    ],
)
def test_an_order_that_cannot_be_told_needs_the_dialect(text):
    with pytest.raises(Error, match=r"(?s)line 1: Y may be filled by rows .* or by columns.*dialect="):
        parse_data(text, "file")
    assert parse_data(text, "file", "winbugs").values["Y"].tolist() == Y
    assert parse_data(text, "file", "jags").values["Y"].tolist() == [[1, 3, 5], [2, 4, 6]]


def test_the_order_is_no_question_where_the_text_tells_or_it_does_not_matter():
    assert parse_data(f"list(Y = {BY_ROWS})", "file", "jags").values["Y"].tolist() == Y
    symmetric = parse_data("list(R = structure(.Data = c(1, 0, 0, 2), .Dim = c(2L, 2L)))", "file")
    assert symmetric.values["R"].tolist() == [[1, 0], [0, 2]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5", 5),
        ("c(5)", [5]),
        ("c(\u22121.5, - 2, \uff13)", [-1.5, -2, 3]),
        (
            "c(NA, NA_real_, NA_integer_, NaN, TRUE, FALSE, Inf, -Inf)",
            [nan, nan, nan, nan, 1, 0, np.inf, -np.inf],
        ),
        ("c(a = 1, `b c` = 1e+05, 0x1.8p+1)", [1, 1e5, 3]),
        ("c(1, 2:4, -1:-2)", [1, 2, 3, 4, -1, -2]),
        ("rep(1:2, 2, each = 2)", [1, 1, 2, 2, 1, 1, 2, 2]),
        ("matrix(NA, 1, 2)", [[nan, nan]]),
        ("integer(0)", []),
        ("list(1:2, 3)", [[1, 2], [3, nan]]),
    ],
)
def test_what_r_writes(text, expected):
    assert_array_equal(parse_data(f"x <- {text}", "file").values["x"], np.array(expected, float), strict=True)


def test_the_generator_state_is_dropped_and_strings_are_set_aside():
    data = parse_data('".RNG.name" <- "base::Wichmann-Hill"\n.RNG.seed <- 1\nid <- "a"\nmu <- 2', "file")
    assert (data.values, list(data.unusable)) == ({"mu": 2}, ["id"])


def test_a_list_beside_other_variables_is_not_taken_for_observations():
    data = parse_data("y <- 1\ninits <- list(mu = 0)", "file")
    assert data.values == {"y": 1}
    assert "belongs to inits" in data.unusable["mu"]


def test_json_records_are_a_table():
    data = parse_data('[{"y": 1, "g": "b"}, {"g": "a"}]', "file")
    assert_equal(data.values, {"y": [1, nan], "g": [2, 1]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty"),
        ("list(a = 1,\nb = c(1 2))", "line 2: expected a comma"),
        ("list(a = c(1,,2))", "expected a number, but found ','"),
        ("list(a = 1,\nb = c(1, 2", r"line 2: this c\( is never closed"),
        ("list(a = 1.0D-3)", "'1.0D-3'"),
        ("list(a = 2\u00d73)", "MULTIPLICATION SIGN"),
        ("list(a = 1,5)", "has no name"),
        ("list(a = 1, a = 2)", "a is given twice"),
        ("list(a = 1), b = 2)", "the end of the data"),
        ("list(a = 1)\n, b = 2)", "line 2"),
        ("list(a = 1)\n# inits\nlist(mu = 0)", "line 3: a file can hold one list"),
        ("list(a = 1)\nInits\nlist(mu = 0)", "line 3"),
        ("model {\n y ~ dnorm(0, 1)\n}\nlist(y = 1)", "line 2.*outside the data"),
        (
            "list(Y = structure(.Data = c(1, 2, 3), .Dim = c(2, 2)))",
            "Y has 3 values, but its size 2 x 2 needs 4",
        ),
        ("list(Y = structure(.Data = c(1, 2), .dim = c(1, 2)))", r"Write \.Dim"),
        ("list(Y = structure(.Data = c(1, 2), .Dim = c(0.5, 4)))", "whole numbers"),
        ("N <- 3 + 4", "line 1"),
        ("N = 3 + 4\ny <- 1", "line 1"),
        ("list(a = 1)\nb = 2, c = 3)", "line 2"),
        ('x <- system("ls")', r"cannot call system\(\)"),
        ("x <- 1:1e13", "DSL_MAX_ELEMENTS"),
        ("x <- rep(0, 1e13)", "DSL_MAX_ELEMENTS"),
        ("x <- " + "c(" * 500, "DSL_MAX_NESTING"),
        ("x[] y[]\n1 2\n\n3\n4 5\nEND", "line 4: the header names 2 columns, but this row has 1"),
        ("x[] y[]\n1 2,5\nEND", "line 2: '2,5' is not a number"),
        ("x[] y\n1 2\nEND", "'y' is not the name of a column"),
        ("x[,0]\n1\nEND", "start at 1"),
        ("x[,1] x[,1]\n1 2\nEND", "given twice"),
        ("x[]\n1\nEND\n2", "line 4"),
        ("x[,1000000000000]\n1\nEND", "DSL_MAX_ELEMENTS"),
        ('{"a": 1,\n"b": NA}', "line 2: this is not valid JSON"),
        ('// note\n{"a": 1}', "no comments"),
        ('{"a": 1, "a": 2}', "a is given twice"),
        ("[1, 2]", "no names"),
        ('{"a": ' + "[" * 10**5, "nested too deeply|not valid JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_faults(text, message):
    with pytest.raises(Error, match=message):
        parse_data(text, "file")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.dictionaries(
        st.from_regex(r"[a-zA-Z][a-z0-9._]{0,4}", fullmatch=True),
        arrays(float, array_shapes(min_dims=0, max_dims=4, max_side=3)),
        max_size=3,
    )
)
def test_writers_round_trip_exactly(values):
    for write in (to_json, to_r_dump):
        again = parse_data(write(values), "file").values
        assert list(again) == list(values)
        for name, array in values.items():
            assert_array_equal(again[name], array, strict=True)
            assert_array_equal(np.signbit(again[name][array == 0]), np.signbit(array[array == 0]))


@pytest.mark.skipif(not shutil.which("jags"), reason="needs JAGS")
def test_jags_reads_our_dump(tmp_path):
    values = {
        "Y": np.array([[1, nan, 3], [-4.5, 5e-20, 6e20]]),
        "n.x": np.array(2.0),
        "big": np.array([np.inf, 1]),
    }
    (tmp_path / "data.R").write_text(to_r_dump(values))
    (tmp_path / "model").write_text("model { a <- Y[2, 1]\n b <- Y[1, 3] }")
    (tmp_path / "script").write_text(
        'model in "model"\ndata in "data.R"\ncompile\ninitialize\ndata to "out.R"\nexit\n'
    )
    subprocess.run(["jags", "script"], cwd=tmp_path, check=True, capture_output=True)
    out = load(tmp_path / "out.R").values
    assert (out["a"], out["b"]) == (-4.5, 3)
    assert_equal({name: out[name] for name in values}, values)
