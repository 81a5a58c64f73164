import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from dsl.grammar.data import load
from dsl.grammar.errors import Error


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (3, 3),
        (None, nan),
        (pd.NA, nan),
        (np.float32(0.5), 0.5),
        ([True, False, None], [1, 0, nan]),
        (range(1, 4), [1, 2, 3]),
        ([], []),
        ([[1, 2, 3], [4, 5, 6]], [[1, 2, 3], [4, 5, 6]]),
        ([[1], [2, 3], [], None, 4], [[1, nan], [2, 3], [nan, nan], [nan, nan], [4, nan]]),
        (
            [[[1], [2, 3]], [[4]], None],
            [[[1, nan], [2, 3]], [[4, nan], [nan, nan]], [[nan, nan], [nan, nan]]],
        ),
        ([[[1], [2]], [[3, 4], [5]]], [[[1, nan], [2, nan]], [[3, 4], [5, nan]]]),
        (np.asfortranarray([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (np.ma.masked_equal([1, -9], -9), [1, nan]),
        ([np.ma.masked_equal([1, -9], -9), np.array([3])], [[1, nan], [3, nan]]),
        ([1, -(2**31)], [1, nan]),
        (np.array([[1, -(2**31)]], np.int32), [[1, nan]]),
        (pd.Series([1, -(2**31)], dtype="int32"), [1, nan]),
        (-(2.0**31), -(2.0**31)),
        (["T", "F", None], [1, 0, nan]),
        ([1, np.ma.masked], [1, nan]),
        (np.array([1, None]), [1, nan]),
        (["1.5", "NA", "-Inf"], [1.5, nan, -np.inf]),
        (pd.Series([5, None], index=[9, 2], dtype="Int64"), [5, nan]),
        (pd.Series([True, None], dtype="boolean"), [1, nan]),
        (pd.DataFrame({"a": [1, 2], "b": pd.array([None, 4.5])}), [[1, nan], [2, 4.5]]),
    ],
)
def test_values_are_indexed_as_they_look(value, expected):
    assert_array_equal(load({"y": value}).values["y"], np.array(expected, float), strict=True)


def test_jax_arrays():
    import jax.numpy as jnp

    assert_array_equal(load({"y": jnp.array([[1, 2]])}).values["y"], np.array([[1.0, 2.0]]), strict=True)


def test_values_are_copies():
    original = np.zeros(2)
    loaded = load({"y": original})
    original[0] = 1
    assert loaded.values["y"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("rats", "text 'rats'"),
        ([1, "1_0"], "text '1_0'"),
        ({"a": 1}, "named entries"),
        ({1, 2}, "type set"),
        (np.array([1j]), "complex"),
        (datetime.date(2020, 1, 1), "type date"),
        (pd.Series(pd.to_datetime(["2020-01-01"])), "datetime"),
        ([[[1]], 2], "different depths"),
        ([10**400], "too large"),
        (pd.Series(["1.5", "2.x"]), "text '2.x'"),
        (pd.Series(["Male", "male"]), "look like one"),
    ],
)
def test_other_entries_are_set_aside_with_a_reason(value, reason):
    data = load({"N": 1, "y": value})
    assert list(data.values) == ["N"]
    assert reason in data.unusable["y"]


def test_a_list_that_holds_itself():
    loop = []
    loop.append(loop)
    assert "dimensions" in load({"y": loop}).unusable["y"]


def test_categories_become_indices_from_one():
    dose = pd.Categorical(["high", None, "low"], categories=["low", "mid", "high"])
    data = load(pd.DataFrame({"dose": dose, "site": ["S10", "s2", None], "y": [0.5, 1, 2]}))
    assert_array_equal(data.values["dose"], [3, nan, 1])
    assert_array_equal(data.values["site"], [2, 1, nan])
    assert data.labels == {"dose": ("low", "mid", "high"), "site": ("s2", "S10")}
    assert load({"dose": dose}).labels == {"dose": ("low", "mid", "high")}


@pytest.mark.parametrize(
    ("library", "maker"), [("polars", "DataFrame"), ("polars", "LazyFrame"), ("pyarrow", "table")]
)
def test_frames_of_other_libraries(library, maker):
    columns = {"g": ["b", None, "a"], "k": [1, None, 3], "ok": [True, False, None], "y": [0.5, nan, None]}
    data = load(getattr(pytest.importorskip(library), maker)(columns))
    expected = {"g": [2, nan, 1], "k": [1, nan, 3], "ok": [1, 0, nan], "y": [0.5, nan, nan]}
    np.testing.assert_equal(data.values, expected)
    assert data.labels == {"g": ("a", "b")}


def test_columns_of_other_libraries():
    polars = pytest.importorskip("polars")
    dose = polars.Series(["high", "low"], dtype=polars.Enum(["low", "high"]))
    data = load({"dose": dose, "X": polars.DataFrame({"a": [1, 2], "b": [3, None]})})
    np.testing.assert_equal(data.values, {"dose": [2, 1], "X": [[1, 3], [2, nan]]})


def test_sources_are_merged(tmp_path):
    (tmp_path / "a").write_text("Y[,1] Y[,3]\n1 3\n4 6\nEND\n")
    (tmp_path / "b").write_text("Y[,2]\n2\nNA\nEND\n")
    data = load([tmp_path / "a", str(tmp_path / "b"), {"N": 2}, {"N": 2}, None])
    assert_array_equal(data.values["Y"], [[1, 2, 3], [4, nan, 6]])
    assert (data.values["N"], data.dialect) == (2, "winbugs")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"y": [1, 2]}, {"y": [1, 3]}], r"y\[2\] is given twice: as 2 .* as 3"),
        ([{"y": [1, 2]}, {"y": [1, 2, 3]}], "size 2 .* size 3"),
        ([{"g": pd.Series(["a"])}, {"g": pd.Series(["b"])}], "categories"),
        ({1: 2}, "must be strings"),
        (np.zeros(3), "not ndarray"),
        ({"y": range(10**12)}, "DSL_MAX_ELEMENTS"),
        ({"y": [[0] * 10**5] + [[]] * 10**3}, "DSL_MAX_ELEMENTS"),
    ],
)
def test_faults(data, message):
    with pytest.raises(Error, match=message):
        load(data)


def test_mappings_and_text_files_import_no_heavy_library(tmp_path):
    (tmp_path / "a").write_text("list(a = 1)")
    (tmp_path / "b").write_text("b,c\n1,x\n")
    code = "import sys, dsl.grammar.data as d; d.load(['a', 'b', {'d': [1, None]}]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"jax", "pandas", "scipy"} & set(modules)
