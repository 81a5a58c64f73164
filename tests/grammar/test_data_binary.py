import contextlib
import datetime
import gzip
import io
import shutil
import subprocess
import sys

import numpy as np
import openpyxl
import pytest
import rdata
import scipy.io
import scipy.sparse
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import nan
from numpy.testing import assert_equal

from dsl.grammar.data import DataFile, load
from dsl.grammar.data.loading import parse_bytes
from dsl.grammar.errors import Error

Y = np.array([[1, 2, 3], [4, nan, 6]])
SHEET = [
    ["Rats"],
    [],
    [None, "g", "y", "ok", "day"],
    [None, "b", 1.234, True, datetime.datetime(2020, 1, 1)],
    [],
    [None, "a", None, False, datetime.datetime(2020, 1, 2)],
]


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def xlsx(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def xls(*sheets):
    book, date = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for number, rows in enumerate(sheets):
        sheet = book.add_sheet(f"Sheet{number}")
        for i, row in enumerate(rows):
            for j, value in enumerate(row):
                sheet.write(i, j, value, *[date] * isinstance(value, datetime.date))
    return saved(book.save)


def npz(**arrays):
    return saved(lambda file: np.savez_compressed(file, **arrays))


def mat(**variables):
    return saved(lambda file: scipy.io.savemat(file, variables))


def rda(**variables):
    return rdata.unparser.unparse_data(
        rdata.conversion.convert_python_to_r_data(variables, file_type="rda"), file_type="rda"
    )


@pytest.mark.parametrize("workbook", [xlsx, xls])
def test_workbooks(workbook):
    data = parse_bytes(workbook(SHEET, [["Only a note"]], [["N"], [2]]), "file")
    assert_equal(data.values, {"g": [2, 1], "y": [1.234, nan], "ok": [1, 0], "N": [2]})
    assert data.labels == {"g": ("a", "b")}
    assert "'2020-01-01 00:00:00' in row 4" in data.unusable["day"]


def test_a_formula_with_no_saved_result_is_not_a_missing_value():
    assert "'=A2*2' in row 2" in parse_bytes(xlsx([["x", "y"], [1, "=A2*2"]]), "file").unusable["y"]


def test_npz_is_never_unpickled():
    data = parse_bytes(npz(Y=np.asfortranarray(Y), N=2, ragged=np.array([1, None])), "file")
    assert_equal(data.values, {"Y": Y, "N": 2})
    assert "pickled" in data.unusable["ragged"]


@pytest.mark.parametrize("in_struct", [False, True])
def test_matlab(in_struct):
    cells = np.array([np.array([1.0, 2.0]), np.array([3.0])], object)
    variables = {
        "Y": Y,
        "N": 2,
        "row": [[1, 2]],
        "column": [[1], [2]],
        "cube": np.ones((2, 1, 3)),
        "cells": cells,
    }
    variables |= {"sparse": scipy.sparse.eye(2).tocsc(), "title": "rats"}
    data = parse_bytes(mat(data=variables) if in_struct else mat(**variables), "file")
    shapes = {
        "Y": (2, 3),
        "N": (),
        "row": (2,),
        "column": (2,),
        "cube": (2, 1, 3),
        "cells": (2, 2),
        "sparse": (2, 2),
    }
    assert {name: value.shape for name, value in data.values.items()} == shapes
    assert_equal([data.values["Y"], data.values["cells"]], [Y, [[1, 2], [3, nan]]])
    assert list(data.unusable) == ["title"]


def test_a_cell_array_of_words_holds_labels():
    data = parse_bytes(mat(g=np.array(["low", "high", "low"], object), y=1), "file")
    assert (data.values["g"].tolist(), data.labels) == ([2, 1, 2], {"g": ("high", "low")})


def test_rdata_and_compressed_text():
    assert_equal(parse_bytes(gzip.compress(rda(Y=Y, N=2.0)), "file").values, {"Y": Y, "N": 2})
    assert parse_bytes(gzip.compress(b"list(N = 2)"), "file").values == {"N": 2}


R_SCRIPT = """
d <- list(N = 2L, Y = matrix(c(1L, 4L, 2L, NA, 3L, 6L), 2, dimnames = list(c("a", "b"), NULL)),
          ok = c(TRUE, NA), v = c(a = 0.5, b = -Inf), f = factor(c("lo", NA, "hi"), c("lo", "hi")),
          s = "text", i = 1:3,
          m = matrix(c(TRUE, NA), 1, dimnames = list("a", NULL)), n = c(a = 1L, b = NA), r = list(1:2, 3))
saveRDS(d, "list1"); save(d, file = "list2", compress = "xz"); dput(d, "list3"); dump("d", "list4")
e <- list2env(d); dump(names(d), "list5", envir = e)
e$fun <- function(x) x + 1; save(list = ls(e), file = "list6", envir = e, compress = "bzip2")
t <- data.frame(y = c(1.5, NA), k = c(NA, 2L), g = c("b", "a"), f = factor(c("a", "b")))
saveRDS(t, "table1"); save(t, file = "table2", version = 2); dput(t, "table3"); dump("t", "table4")
write.csv(t, "table5"); write.csv2(t, "table6"); write.table(t, "table7")
write.table(t, "table8", sep = "\\t")
saveRDS(list(n = structure(c(5e-324, -0), class = "integer64")), "bit64")
saveRDS(1:2e9, "huge"); saveRDS(c(1, 2), "bare")
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_every_way_that_r_saves_data(tmp_path):
    (tmp_path / "save.R").write_text(R_SCRIPT)
    subprocess.run(["Rscript", "save.R"], cwd=tmp_path, check=True)
    in_list = {"N": 2, "Y": Y, "i": [1, 2, 3], "ok": [1, nan], "v": [0.5, -np.inf], "f": [1, nan, 2]}
    in_list |= {"m": [[1, nan]], "n": [1, nan], "r": [[1, 2], [3, nan]]}
    for number in range(1, 7):
        data = load(tmp_path / f"list{number}")
        assert_equal(data.values, in_list)
        assert (data.labels, data.values["N"].shape) == ({"f": ("lo", "hi")}, ())
    for number in range(1, 9):
        data = load(tmp_path / f"table{number}")
        assert_equal(data.values, {"y": [1.5, nan], "k": [nan, 2], "g": [2, 1], "f": [1, 2]})
        assert data.labels == {"g": ("a", "b"), "f": ("a", "b")}
    assert_equal(load(tmp_path / "bit64").values, {"n": [1, nan]})
    with pytest.raises(Error, match="DSL_MAX_ELEMENTS"):
        load(tmp_path / "huge")
    with pytest.raises(Error, match="has no name"):
        load(tmp_path / "bare")


ORDINARY_OBJECTS = """
d <- data.frame(y = c(1, 2, 4), lag = 3:1); d$z <- scale(d$y, 2, 2)
down <- 10:-2; counts <- table(c(1, 1, 2), c("a", "b", "b")); series <- ts(matrix(1:6, 3), frequency = 0.1)
means <- tapply(1:4, c("a", "a", "b", "b"), mean); pairs <- matrix(c("a", "b", "c", NA), 2)
fit <- lm(y ~ lag, d); sorted <- sort(c(3, 1, 2)); ids <- as.character(3:1)
save(list = ls(), file = "all")
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_ordinary_objects_of_r(tmp_path):
    subprocess.run(["Rscript", "-"], input=ORDINARY_OBJECTS, text=True, cwd=tmp_path, check=True)
    expected = {"y": [1, 2, 4], "lag": [3, 2, 1], "z": [[-0.5], [0], [1]], "down": list(range(10, -3, -1))}
    expected |= {"counts": [[1, 1], [0, 1]], "series": [[1, 4], [2, 5], [3, 6]], "means": [1.5, 3.5]}
    expected |= {"pairs": [[1, 3], [2, nan]], "sorted": [1, 2, 3], "ids": [3, 2, 1]}
    assert_equal(load(tmp_path / "all").values, expected)


def test_a_missing_library_is_named(monkeypatch):
    content = xlsx(SHEET)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(Error, match="pip install openpyxl"):
        parse_bytes(content, "file")


@pytest.mark.parametrize(
    "content", [gzip.compress(bytes(10**5)), npz(y=np.zeros(10**5))], ids=["gzip", "npz"]
)
def test_the_size_limit_holds_after_unpacking(content, monkeypatch):
    monkeypatch.setenv("DSL_MAX_FILE_BYTES", "10000")
    with pytest.raises(Error, match="DSL_MAX_FILE_BYTES"):
        parse_bytes(content, "file")


SAMPLES = {
    "xlsx": xlsx(SHEET),
    "xls": xls(SHEET),
    "npz": npz(Y=Y),
    "mat": mat(Y=Y, s={"a": 1}),
    "rda": rda(Y=Y, N=2.0),
    "json": b'{"N": 2, "Y": [[1, null], [2e3]], "s": "a"}',
    "list": b"Data\nlist(N = 2, Y = structure(.Data = c(1, NA, -3, 4.0E+1), .Dim = c(2, 2))) # note\n",
    "dump": b'"Y" <- matrix(rep(1:2, 2), 2)\nt <- structure(list(f = c("a", NA)), class = "data.frame")\n',
    "rectangular": b"y[] x[,1] x[,2]\n1 2 NA\n3 4 5.5\nEND\n",
    "csv": b'Title\n\ng;y;x[,1]\n"a";1,5;2\nb;;1.000\n\nSource: the lab\n',
}
PIECES = [
    *(bytes([byte]) for byte in b'()[]{},;:="\n\t #-.09e\0\xff'),
    b"",
    b"c(",
    b"NA",
    b"list(",
    b"Inf",
    b"NULL",
]


@pytest.mark.parametrize("kind", ["xlsx", "xls", "npz", "mat", "rda"])
def test_a_truncated_file_is_reported(kind):
    with pytest.raises(Error, match="cut short or damaged"):
        parse_bytes(SAMPLES[kind][: len(SAMPLES[kind]) * 2 // 3], "file")


@pytest.mark.parametrize("type_code", [0, 8, 255])
def test_a_matlab_file_that_crashes_scipy_is_reported(type_code):
    content = bytearray(mat(Y=Y))
    content[-Y.nbytes - 8] = type_code
    with pytest.raises(Error, match="cut short or damaged"):
        parse_bytes(bytes(content), "file")


def test_a_matlab_file_is_held_to_the_limits(monkeypatch):
    monkeypatch.setenv("DSL_MAX_ELEMENTS", "5")
    with pytest.raises(Error, match="DSL_MAX_ELEMENTS"):
        parse_bytes(mat(Y=Y), "file")


@pytest.mark.parametrize("kind", SAMPLES)
def test_damage_raises_only_error(kind):
    sample = SAMPLES[kind]

    @settings(derandomize=True, deadline=None, max_examples=5 if kind == "mat" else 150)  # a process each
    @given(st.dictionaries(st.integers(0, len(sample) - 1), st.sampled_from(PIECES), min_size=1, max_size=4))
    def read_damaged(changes):
        content = b"".join(changes.get(at, sample[at : at + 1]) for at in range(len(sample)))
        with contextlib.suppress(Error):
            assert isinstance(parse_bytes(content, "file"), DataFile)

    read_damaged()
