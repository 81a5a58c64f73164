"""Labels get their numbers from the model. Each test reads back, through the numbers, the words it gave."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import dsl
from dsl.grammar.data import axis_labels, load, parse_data, share_numbering
from dsl.grammar.parser import parse

PAIRS = "for (i in 1:2) { y[i] ~ dnorm(m[g[i]] - m[h[i]], 1) }"
GROUPS = "model { for (j in 1:4) { m[j] ~ dnorm(0, 1) }  for (i in 1:2) { y[i] ~ dnorm(m[g[i]], 1) } }"


def numbered(body, data):
    data = parse_data(data, "file") if isinstance(data, str) else load(data)
    return share_numbering(parse(f"model {{ {body} }}"), data)


def codes(data, *names):
    return [data.values[name].tolist() for name in names]


@pytest.mark.parametrize(
    "body",
    [
        PAIRS,
        "y ~ dnorm(m[1, g[1]] + m[2, h[1]], 1)",
        "for (j in 1:3) { a[j] ~ dnorm(0, 1)  b[j] <- 2 * a[j] }  y ~ dnorm(a[g[1]] + b[h[1]], 1)",
        "for (j in 1:3) { a[j] ~ dnorm(x[j], 1)  b[j] ~ dnorm(x[j], 1) }  y ~ dnorm(a[g[1]] + b[h[1]], 1)",
        "for (j in 1:3) { a[j] ~ dnorm(0, 1) }  b <- exp(a) * s  y ~ dnorm(a[g[1]] + b[h[1]], 1)",
        "for (i in 1:2) { g[i] ~ dcat(p[])  h[i] ~ dcat(p[1:3]) }",
        "for (i in 1:2) { h[i] ~ dcat(p[g[i], ]) }  for (j in 1:3) { p[j, j] <- 0 }",
        "for (i in 1:2) { same[i] <- equals(g[i], h[i]) }",
        "for (i in 1:2) { k[i] <- ifelse(z[i], g[i], h[i])  y[i] ~ dnorm(m[k[i]], 1) }",
        "y ~ dnorm(m[g[1] + 1] - m[h[1] + 1], 1)",
        "for (j in 1:3) { x[j] <- equals(g[1], j) - equals(h[1], j) }",
    ],
)
def test_labels_that_count_the_same_things_share_one_numbering(body):
    data = numbered(body, {"g": ["Bob", "Ann"], "h": ["Cy", "Bob"]})
    assert codes(data, "g", "h") == [[2, 1], [3, 2]]
    assert data.labels["g"] == data.labels["h"] == ("Ann", "Bob", "Cy")


@pytest.mark.parametrize(
    "body",
    [
        "for (j in 1:2) { a[j] ~ dnorm(mu, 1)  b[j] ~ dnorm(mu, 1) }  y ~ dnorm(a[g[1]] + b[h[1]], 1)",
        "p[1:2] ~ ddirch(one[])  q[1:2] ~ ddirch(one[])  for (i in 1:2) { g[i] ~ dcat(p)  h[i] ~ dcat(q) }",
        "y ~ dnorm(m[g[1], h[1]], 1)",
        "y ~ dnorm(m[(g[1] - 1) * 2 + h[1]], 1)",
    ],
)
def test_other_labels_are_numbered_apart(body):
    assert codes(numbered(body, {"g": ["m", "f"], "h": ["old", "young"]}), "g", "h") == [[2, 1], [1, 2]]


def test_a_chosen_order_comes_first():
    dose = pd.Categorical(["high", "low"], categories=["low", "high"])
    assert numbered(PAIRS, {"g": ["absent", "high"], "h": dose}).labels["g"] == ("low", "high", "absent")


@pytest.mark.parametrize(
    "pair",
    [
        ("5f3a9", "a91c0"),
        ("1-back", "2-back"),
        ("10", "10b"),
        ("2020-01-15", "2020-02-01"),
        ("F", "T"),
        ("#1", "é"),
    ],
)
def test_any_string_is_a_label(pair):
    first, second = pair
    table = {"g": [second, first], "h": [first, first]}
    csv = pd.DataFrame(table).to_csv(index=False)
    r = f'g <- c("{second}", "{first}")\nh <- c("{first}", "{first}")'
    for given in (
        table,
        pd.DataFrame(table),
        {name: np.array(words) for name, words in table.items()},
        csv,
        r,
    ):
        data = numbered(PAIRS, given)
        assert (codes(data, "g", "h"), data.labels["h"]) == ([[2, 1], [1, 1]], pair)


def test_strings_of_digits_are_labels_unless_they_are_plain_subscripts():
    assert codes(numbered(PAIRS, {"g": ["205", "101"], "h": ["101", "007"]}), "g", "h") == [[3, 2], [2, 1]]
    assert codes(numbered(PAIRS, {"g": ["1", "5"], "h": ["5", "3"]}), "g", "h") == [[1, 5], [5, 3]]


def test_labels_in_a_matrix_and_alone():
    data = numbered("y ~ dnorm(m[g[1, 2]] + m[h], 1)", {"g": [["b", "c"], ["a", None]], "h": "c"})
    np.testing.assert_equal(codes(data, "g", "h"), [[[2, 3], [1, np.nan]], 3])


@pytest.mark.parametrize("use", ["x[i]", "m[x[i]] * x[i]", "copy[i]"])
@pytest.mark.parametrize("words", [["1.5", "2.x"], ["500ms", "20ms"], ["12%", "5%"]])
def test_doubtful_text_is_never_used_as_numbers(use, words):
    text = f"model {{ for (i in 1:2) {{ copy[i] <- x[i]  y[i] ~ dnorm({use}, 1) }} }}"
    with pytest.raises(dsl.Error, match="not a number"):
        dsl.compile(text, {"x": words, "m": [1, 2]})


def test_a_table_with_a_row_for_each_label_gives_the_order():
    body = "for (s in 1:3) { a[s] ~ dnorm(age[s], 1) }  y ~ dnorm(a[g[1]], 1)"
    people = pd.DataFrame({"name": ["Cy", "Ann", "Bob"], "age": [30, 10, 20]})
    data = numbered(body, [people, {"g": ["Ann", "Cy", "Cy", "Ann"]}])
    assert data.values["age"][data.values["g"].astype(int) - 1].tolist() == [10, 30, 30, 10]


def test_new_data_keep_the_known_numbers():
    model = dsl.compile(GROUPS, {"g": ["hard", "medium"]})
    for words, expected in [
        (["medium", "easy"], [2, 3]),
        (["1-back", "hard"], [4, 1]),
        (["easy"] * 2, [3, 3]),
    ]:
        model = model.with_data({"g": words})
        assert codes(model.bound.data, "g") == [expected]
    assert model.bound.data.labels["g"] == ("hard", "medium", "easy", "1-back")


def test_new_labels_in_two_columns_get_different_numbers():
    model = dsl.compile(f"model {{ {PAIRS} }}", {"g": ["c", "d"], "h": ["d", "c"], "m": [1, 2, 3, 4]})
    data = model.with_data({"g": ["b", "d"], "h": ["a", "c"]}).bound.data
    assert codes(data, "g", "h") == [[4, 2], [3, 1]]


@pytest.mark.parametrize("keep", [dict, copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data))])
def test_labels_survive_read_data(tmp_path, keep):
    (tmp_path / "games.csv").write_text("g,h\nBob,Cy\nAnn,Bob\nAnn,2nd\n")
    read = keep(dsl.read_data(tmp_path / "games.csv"))
    assert read["g"].tolist() == [2, 1, 1] and type(read["g"] - 1) is np.ndarray
    assert codes(numbered(PAIRS, {name: array[:2] for name, array in read.items()}), "g", "h") == [
        [3, 2],
        [4, 3],
    ]


def test_each_axis_knows_its_labels():
    text = """model { for (j in 1:3) { m[j] ~ dnorm(x[j], 1)  for (k in 1:2) { w[k, j] <- k * m[j] } }
        for (i in 1:2) { y[i] ~ dnorm(m[g[i]] - m[h[i]], 1) } }"""
    bound = dsl.compile(text, {"g": ["b", "a"], "h": ["c", "b"], "x": [0, 0, 0]}).bound
    expected = dict.fromkeys([("m", 0), ("x", 0), ("w", 1)], ("a", "b", "c"))
    assert axis_labels(bound.program, bound.data) == expected
