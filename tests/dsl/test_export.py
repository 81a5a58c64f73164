import csv
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dsl.export import write_coda, write_csv
from dsl.grammar.data import load
from dsl.grammar.errors import Error

COLUMNS = {"mu": np.array([[0.1, 1 / 3], [-2e-30, np.nan]]), "b[1,2]": np.array([[1, 2], [3, 4]])}


def test_coda_layout(tmp_path):
    index, first, second = write_coda(COLUMNS, tmp_path, start=101, thin=5)
    assert [path.name for path in (index, first, second)] == [
        "CODAindex.txt",
        "CODAchain1.txt",
        "CODAchain2.txt",
    ]
    assert index.read_text() == "mu\t1\t2\nb[1,2]\t3\t4\n"
    assert second.read_text() == "101 -2e-30\n106 NA\n101 3\n106 4\n"
    assert write_coda(COLUMNS, tmp_path / "run_")[0] == tmp_path / "run_CODAindex.txt"
    assert write_coda(COLUMNS, tmp_path / "CODA")[0] == index
    assert write_coda(COLUMNS, f"{tmp_path}/new/")[0] == tmp_path / "new" / "CODAindex.txt"


def test_chains_of_an_earlier_run_are_removed(tmp_path):
    write_coda({"mu": np.zeros((11, 2))}, tmp_path)
    other_run = write_coda({"mu": np.zeros((3, 2))}, tmp_path / "other")
    assert set(write_coda(COLUMNS, tmp_path) + other_run) == set(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_r_reads_our_coda_files(tmp_path):
    write_coda(COLUMNS | {'a["New York"] - 1': np.ones((2, 2))}, tmp_path, start=101, thin=5)
    script = """if (!requireNamespace("coda")) quit(status = 77)
        x <- coda::read.openbugs(quiet = TRUE)
        stopifnot(coda::varnames(x) == c("mu", "b[1,2]", "a['New York'] - 1"),
            start(x) == 101, coda::thin(x) == 5)
        dput(list(mu = rbind(x[[1]][, "mu"], x[[2]][, "mu"]), b = rbind(x[[1]][, 2], x[[2]][, 2])), "out")"""
    status = subprocess.run(["Rscript", "-e", script], cwd=tmp_path).returncode
    if status == 77:
        pytest.skip("needs R's coda package")
    assert status == 0
    values = load(tmp_path / "out").values
    assert_allclose(values["mu"], COLUMNS["mu"], rtol=1e-14)  # dput keeps 15 digits
    assert_array_equal(values["b"], COLUMNS["b[1,2]"])


def test_csv_holds_every_draw_exactly(tmp_path):
    columns = {"b[1,2]": np.random.default_rng(0).normal(size=(2, 1500)), "=1+1": np.full((2, 1500), np.nan)}
    with write_csv(columns, tmp_path / "draws.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == [".chain", ".iteration", "b[1,2]", "'=1+1"]
    assert [(int(chain) - 1, int(draw) - 1, float(b), other) for chain, draw, b, other in rows] == [
        (*index, b, "NA") for index, b in np.ndenumerate(columns["b[1,2]"])
    ]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = write_csv(COLUMNS, tmp_path / "draws.csv")
    before = path.read_text()
    with pytest.raises(ValueError, match="convert"):
        write_csv({"mu": np.array([["text"]])}, path)
    with pytest.raises(Error, match="same shape"):
        write_csv({"a": np.zeros((1, 2)), "b": np.zeros((1, 3))}, path)
    with pytest.raises(Error, match="Cannot write"):
        write_coda(COLUMNS, path / "stem")
    assert (path.read_text(), list(tmp_path.iterdir())) == (before, [path])
