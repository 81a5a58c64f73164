import pytest
from numpy import nan
from numpy.testing import assert_equal

from dsl.grammar.data import parse_data
from dsl.grammar.errors import Error


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,0.5\n2,\n3,-1200.25\n",
        'x, y \r\n"1", 0.5\r\n2, NA\r\n3,"-1,200.25"',
        "x;y\n1;0,5\n2;#N/A\n3;\u22121.200,25\n",
        "sep=;\nx;y;\n1;0.5;\n2;.;\n3;-1\u00a0200.25;\n",
        "x\ty\n1\t0,5\n2\t\n3\t-1200,25\n",
        "x|y\n1|.5\n2|n/a\n3|-1.20025E3\n",
        "  x    y\n  1  0.5 \n  2   NA\n  3 -1200.25\nEND\n",
        '"","x","y"\n"1",1,0.5\n"2",2,NA\n"3",3,-1200.25\n',
        '"x" "y"\n"1" 1 0.5\n"2" 2 NA\n"3" 3 -1200.25\n',
        "Rats, week one\nYear,2020\n\n,\nx,y\n1,0.5\n,\n\n2,\n# a note\nx,y\n3,-1200.25\n\nSource: lab\n",
        "Gr\u00f6\u00dfe;;\n;x;y\n;1;0,5\n;2;\n;3;-1200,25\n",
        "Rats, week one\nLeeds, 2020\nx;y\n1;0,5\n2;\n3;-1200,25\n",
        "# x,y\n1,0.5\n2,nan\n3,-1200.25\n",
        "x[],y[]\n1,0.5\n2,\n\uff13,-1200.25\n",
    ],
)
def test_one_table_as_people_save_it(text):
    data = parse_data(text, "file")
    assert_equal(data.values, {"x": [1, 2, 3], "y": [0.5, nan, -1200.25]})
    assert (data.unusable, data.dialect) == ({}, None)


@pytest.mark.parametrize(
    "text", ["y\n0.5\nNA\n2\n\n", 'y\n0.5\n""\n2', "Body weight\n\ny\n0,5\nNA\n2", "y,\n0.5,\nNA,\n2,"]
)
def test_a_single_column(text):
    assert_equal(parse_data(text, "file").values, {"y": [0.5, nan, 2]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n1,1.234", 1.234),
        ("x;y\n0,5;1.234", 1234),
        ("x;y\n0,5;1,234", 1.234),
        ("x;y\n0.5;1.234", 1.234),
        ('x,y\n0.5,"1,234"', 1234),
        ("x;y\n1;0,234", 0.234),
    ],
)
def test_other_cells_settle_a_number_with_two_readings(text, expected):
    assert parse_data(text, "file").values["y"].tolist() == [expected]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("x;y\n1;1.234", "1.234 in line 2, which may mean 1.234 or 1234"),
        ('x,y\n1,"1,234"', "may mean 1234 or 1.234"),
        ('x,y,z\n1,1.234,"1,2"', "may mean"),
        ("x;y\n1;0.5\n2;0,5", "decimal point in line 2, but a decimal comma in line 3"),
        ("x,y\n1,2\n2,3x", "'3x' in line 3"),
        ("x,y\n1,2\n2,dead", "'dead' in line 3"),
        ("x,y\n1,2\n2,M\n3,1", "'M' in line 3"),
        ("x,y\n1,#DIV/0!", "#DIV/0!"),
        ("x,y\n1,2020-01-15", "2020-01-15"),
        ("x,y\n1,12%", "12%"),
        ("x,y\n1,10\u00b2", "SUPERSCRIPT TWO"),
        ("x,y\n1,low\n2,Low.", "look like one"),
        ("x,y,y\n1,2,3", "heads 2 columns"),
        ("x;y[,1];y[,2]\n1;2;?", "'?' in line 2"),
    ],
)
def test_a_doubtful_column_is_set_aside_with_its_reason(text, reason):
    data = parse_data(text, "file")
    assert "x" in data.values
    assert "y" not in data.values
    assert reason in data.unusable["y"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("low,1\naverage,2\nhigh,4", [1, 2, 4]),
        ("low,1\naverage,2\nlow,3\naverage,4", [1, 2, 3, 4]),
        ("CA,1\nNY,2\nSD,9", [1, 2, 9]),
        ("min,1\nmax,2", [1, 2]),
        ("F,1\nF,3\nM,2", [1, 3, 2]),
        ("a,1\n,\nb,2", [1, 2]),
        ("salt lake city,1\nyork,2\nsalt lake city,", [1, 2, nan]),
        ("a,1\nb,2\nnew york,", [1, 2, nan]),
        ("a,1\nb,2\nSource: the lab,", [1, 2]),
        ("a,1\nb,2\n,\nall rats were weighed on Mondays,", [1, 2]),
        ("1,1\n2,2\n3,", [1, 2, nan]),
        ("1,1\n2,2\n,7", [1, 2, 7]),
    ],
)
def test_observations_that_resemble_other_rows_are_kept(rows, expected):
    assert_equal(parse_data(f"g,y\n{rows}", "file").values["y"], expected)


@pytest.mark.parametrize("words", ["T F", "t f", "WAHR FALSCH", "VRAI FAUX", "Verdadero Falso"])
def test_true_and_false_are_one_and_zero(words):
    true, false = words.split()
    assert_equal(parse_data(f"x;y\n{true};1\n{false};2\n;7", "file").values["x"], [1, 0, nan])


def test_words_flags_and_matrices():
    data = parse_data('g;ok;Y[,2];Y[,1]\n"caf\u00e9; b";TRUE;2;1\nNone;false;4;3', "file")
    assert_equal(data.values, {"g": [1, 2], "ok": [1, 0], "Y": [[1, 2], [3, 4]]})
    assert data.labels == {"g": ("caf\u00e9; b", "None")}


def test_headings_that_look_like_values_and_tables_of_words():
    assert parse_data("na,nb\n1,2", "file").values == {"na": 1, "nb": 2}
    assert parse_data("a,b\n\nx,y\nx,z", "file").labels == {"a": ("x",), "b": ("y", "z")}
    assert parse_data("city\nSan Jose\nNew York", "file").labels == {"city": ("New York", "San Jose")}


def test_two_spellings_of_an_accent_are_one_category():
    assert parse_data("g,y\ncaf\u00e9,1\ncafe\u0301,2", "file").values["g"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4", "line 1.*no header"),
        ("a,1\nb,2", "line 1.*no header"),
        ("x,y\n", "no data"),
        ("x,y\n1,2\n3\n4,5", "line 3: the header has 2 cells, but this row has 1"),
        ("x,y\n1,2\n3,4,5\n6,7", "line 3: the header has 2 cells, but this row has 3"),
        ("x,y\n1,0,5\n2,1,5", "line 2: the header has 2 cells"),
        ("x,,y\n1,2,3", "line 2.*column with no name"),
        ("y\n1\n\n2", "line 4.*may be a missing value"),
        ("id,y\na,1\nb,2\nTotal,3", "line 4.*total"),
        ("id,y\n1,500\n2,520\n3,540\n,\nMean,520\nSD,20", "line 6.*summary"),
        ("id,y\n1,500\n2,520\n3,540\nSD,20\nN,3", "line 5.*summary"),
        ("id,y\na,500\nb,520\nc,540\nM,520\nSD,20", "line 5.*summary"),
        ("id,y\na,500\nb,520\nc,540\nMean,520\nSpread,20", "line 5.*summary"),
        ("id,y\n1,500\n2,520\n3,540\n,\n,1560", "line 6.*summary"),
        ("id;y\n1;0,5\n2;0,7\n;1,2", "line 4.*summary"),
        ("id,y\n1,500\n2,520\nKeskiarvo,510", "line 4.*summary"),
        ("x,y\n1,5\n4,6\n2,8\n\n7,19", "line 6.*summary"),
        ("id,y\na,1\nb,2\nSubtotal,3\nc,4\nd,5\nSubtotal,9\ne,1", "line 4.*summary"),
        ("g,y\nboston,1\nnew york,2\nsalt lake city,", "line 4.*may be a note"),
        ("g,y\nboston,1\nyork,2\n\nleeds,", "line 5.*may be a note"),
        ("y,x\n1.0,2.0\n,\n3.0,4.0", "line 4.*may be a missing value"),
        ("y,x\n,\n1.0,2.0\n3.0,4.0", "line 3.*may be a missing value"),
        ("y\n\n1\n2", "line 3.*may be a missing value"),
        ("g,y\na,1\n# 2,3", "line 3.*may be a comment"),
        ("g,y (cm)\na,1\nb,dead\nc,2", "line 3.*may be the header"),
        ("x,y\n(cm),(kg)\n1,2", "line 2.*text where numbers"),
        ('y,note\n1,"open\n2,b\n3,c\n', "(?s)line 2.*quote"),
        ('y,note\n1,a\n2,"open\n3,c\n', "(?s)line 3.*quote"),
    ],
)
def test_faults(text, message):
    with pytest.raises(Error, match=message):
        parse_data(text, "file")
