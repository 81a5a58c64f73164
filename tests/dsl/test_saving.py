"""Saved and pickled fits. `fits/` keeps files that earlier releases wrote: never write them again."""

import json
import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import dsl

FORMAT_1 = Path(__file__).parent / "fits" / "format-1.nc"
MODEL = """# Größe: a random data block, a gap, a summed-out node, an undefined element, awkward names
data { jitter ~ dnorm(0, 1)  N <- length(y) }
model {
  for (i in 1:N) { y[i] ~ dnorm(mean[i], 1)  mean[i] <- a[site[i]] + z * jitter }
  a[1] <- 0
  for (j in 2:3) { a[j] ~ dlogis(0, 1) }
  for (j in 2:3) { twice[j] <- 2 * a[j] }
  z ~ dbern(0.5)
  chain ~ dnorm(a[2], 1)
}"""
DATA = pd.DataFrame(
    {"y": [0.5, None, 1.5, -1, 2], "site": ["Ås", "bay", "cove", "bay", "cove"], "not/used": range(5)}
)


@pytest.fixture(scope="module")
def fit():
    with pytest.warns(dsl.SamplingWarning):
        return dsl.sample(MODEL, DATA, chains=2, warmup=100, draws=20, thin=2, seed=2**70, progress=False)


@pytest.fixture(scope="module")
def path(fit, tmp_path_factory):
    return fit.save(tmp_path_factory.mktemp("fits") / "fit.nc")


def test_names_count_from_one(fit):
    assert fit["a"].shape == (2, 20, 3) and np.isnan(fit["twice[1]"]).all()
    assert np.array_equal(fit["a[ 2 ]"], fit["a"][..., 1]) and np.array_equal(
        fit["a[2:3]"], fit["a"][..., 1:]
    )
    assert "a[0]" not in fit and "a[4]" not in fit and "a[1,1]" not in fit
    with pytest.raises(dsl.Error, match="Did you mean twice"):
        fit["twise"]


def test_the_summary_has_labels(fit):
    labels = fit.summary()["label"]
    assert labels[["a[2]", "a[3]", "twice[3]", "z", "mean[1]"]].tolist() == ["cove", "Ås", "Ås", "", ""]
    assert "label" not in fit.summary("z")


def test_a_loaded_fit_is_the_same_fit(fit, path, tmp_path):
    loaded = dsl.load(path)
    for each in (loaded, dsl.load(loaded.save(tmp_path / "again.nc")), pickle.loads(pickle.dumps(fit))):
        for name in [*fit.names, "jitter"]:
            np.testing.assert_array_equal(each[name], fit[name])
        pd.testing.assert_frame_equal(each.summary(), fit.summary())
        xr.testing.assert_identical(each.to_datatree(), fit.to_datatree())
        assert (each.seed, each.timings, each.converged) == (2**70, fit.timings, False)
        assert (each.record.warnings, each.record.thin) == (fit.record.warnings, 2)
        assert each.model.program.source.text == MODEL
        assert each.record.versions["numpy"] == np.__version__


def test_new_data_run_a_loaded_models_data_block_again(path):
    model = dsl.load(path).model.with_data({"y": [1, 2], "site": [1, 2]})
    assert model.bound.data.values["N"] == 2


def test_arviz_reads_the_file(fit, path):
    from arviz_stats.base import array_stats

    with xr.open_datatree(path) as tree:
        assert tree["posterior"]["a"].dims == ("chain", "draw", "site")
        r_hat = array_stats.rhat(tree["posterior"]["a"].sel(site="cove").to_numpy())
        assert tree["sample_stats"]["diverging"].dtype == bool
    assert r_hat == pytest.approx(fit.summary().loc["a[2]", "r_hat"], rel=1e-5)


def test_format_1_opens_whole():
    fit = dsl.load(FORMAT_1)
    with h5py.File(FORMAT_1) as file:
        a, z, chain, gap, jitter = (
            file[name][()]
            for name in ("posterior/a", "posterior/z", "posterior/chain_", "imputed/y", "data_block/jitter")
        )
        about = json.loads(file.attrs["dsl_fit"])
    mean = a[..., [2, 0, 1, 0, 1]] + z[..., None] * jitter
    np.testing.assert_allclose(fit["mean"], mean)
    np.testing.assert_allclose(fit["deviance"], -2 * np.nansum(stats.norm.logpdf(DATA["y"], mean), axis=-1))
    assert np.array_equal(fit["y[2]"], gap[..., 0]) and np.array_equal(fit["chain"], chain)
    assert fit.summary().loc["a[3]", "label"] == "Ås"
    assert (fit.shape, fit.seed, fit.converged, fit.timings) == ((2, 20), 2**70, False, about["timings"])
    assert fit.record.warnings[0].startswith("Not converged")
    assert fit.to_datatree()["sample_stats"]["lp"].shape == (2, 20)


def rewritten(path, folder, old, new):
    """A copy of a saved fit with its model's text edited, as if this release read it differently."""
    copy = shutil.copy(path, folder)
    with h5py.File(copy, "r+") as file:
        about = json.loads(file.attrs["dsl_fit"])
        assert old in about["model"]
        file.attrs["dsl_fit"] = json.dumps(about | {"model": about["model"].replace(old, new)})
    return copy


@pytest.mark.filterwarnings("ignore:This fit's model")
@pytest.mark.parametrize("case", ["labels", "one-way-bound", "monitor"])
def test_format_1_has_the_values_that_its_release_gave(case):
    released = json.loads(FORMAT_1.with_suffix(".json").read_text())[case]
    fit = dsl.load(FORMAT_1.with_name(f"format-1-{case}.nc"))
    assert list(fit.summary().index) == released["rows"]
    assert {name: fit[name].mean() for name in released["means"]} == pytest.approx(released["means"])
    assert list(fit.summary().get("label", [])) == released["labels"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("old", "new"),
    [("dbern", "dgone"), ("z ~", "z ~~"), ("z ~", "w ~ dnorm(0, 1)  z ~"), ("j in 2:3", "j in 2:4")],
    ids=["does not bind", "does not parse", "has another unknown", "has another size"],
)
def test_a_fit_opens_whole_without_its_model(path, tmp_path, version, old, new):
    original = FORMAT_1 if version == 1 else path
    before = dsl.load(original)
    with pytest.warns(UserWarning, match="can no longer be used"):
        fit = dsl.load(rewritten(original, tmp_path, old, new))
    for key in ("a", "y", "z", "chain", "mean", "twice", "deviance", "a[3] - a[2] * jitter"):
        np.testing.assert_array_equal(fit[key], before[key])
    rows = before.summary().drop(columns="label")
    pd.testing.assert_frame_equal(fit.summary().loc[rows.index, rows.columns], rows)
    if version == 2:
        assert np.array_equal(fit['a["cove"]'], before["a[2]"])
    assert set(rows.index) < set(pd.read_csv(fit.to_csv(tmp_path / "draws.csv")))
    assert np.array_equal(fit.to_datatree()["posterior"]["y_missing"][..., 0], before["y[2]"])
    with pytest.warns(UserWarning, match="can no longer be used"):
        assert np.array_equal(dsl.load(fit.save(tmp_path / "again.nc"))["y"], before["y"])
    for needs_the_model in (dsl.waic, lambda fit: fit.check("y")):
        with pytest.raises(dsl.Error, match="can no longer be used"):
            needs_the_model(fit)


def test_stored_values_come_first_when_the_model_means_something_else(tmp_path):
    text = "model { x ~ dnorm(0, 1)  h <- 2 * x  for (i in 1:300) { far[i] <- h + i } }"
    fit = dsl.sample(text, draws=5, seed=1)
    path = fit.save(tmp_path / "fit.nc")
    with pytest.warns(UserWarning, match="other values of h, far than"):
        loaded = dsl.load(rewritten(path, tmp_path / "edited.nc", "2 * x", "3 * x"))
    for key in ("h", "h - x", "far"):  # the last was too large to be stored
        np.testing.assert_array_equal(loaded[key], fit[key])
    with pytest.raises(dsl.Error, match="Sample its model again"):
        loaded.extend()
    with pytest.warns(UserWarning, match="other values of far than"):
        dsl.load(rewritten(path, tmp_path / "reversed.nc", "h + i", "h + 301 - i"))


def test_labels_that_netcdf_cannot_hold_do_not_lose_the_fit(tmp_path):
    text = "model { for (i in 1:2) { a[i] ~ dnorm(0, 1)  b[i] <- a[g[i]] } }"
    fit = dsl.sample(text, {"g": ["x\0y", "z/\udc80"]}, draws=5, monitor=["a", "a[1] / a[2]"])
    loaded = dsl.load(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert len(loaded.to_datatree()["posterior"].data_vars) == 2


def test_monitors_limit_what_is_shown_but_not_what_is_saved(tmp_path):
    text = (
        "model { for (i in 1:20) { x[i] ~ dnorm(0, 1)  e[i] <- exp(x[i]) }  for (i in 1:0) { u[i] <- v[i] } }"
    )
    fit = dsl.sample(text, {"v": []}, monitor="e[3]", draws=5, seed=1)
    loaded = dsl.load(fit.save(tmp_path / "fit.nc"))
    assert loaded.names == ["e[3]"] and np.array_equal(loaded["x"], fit["x"])
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert set(tree["posterior"].data_vars) == {"x", "e"}


def test_other_files_are_refused(path, tmp_path):
    content, other = path.read_bytes(), tmp_path / "other.nc"
    with pytest.raises(dsl.Error, match="There is no file"):
        dsl.load(other)
    draw = dsl.load(path)["a[2]"][1, 7].tobytes()
    for damaged in (b"", b"model {}", content[: len(content) // 2], content.replace(draw, bytes(8))):
        other.write_bytes(damaged)
        with pytest.raises(dsl.Error, match="not a saved fit, or is damaged"):
            dsl.load(other)
    xr.Dataset({"x": 1}).to_netcdf(other, engine="h5netcdf")
    with pytest.raises(dsl.Error, match=r"not one that fit\.save wrote"):
        dsl.load(other)


def test_missing_draws_are_named_and_later_formats_refused(path, tmp_path):
    copy = shutil.copy(path, tmp_path)
    with h5py.File(copy, "r+") as file:
        del file["posterior/z"]
    with pytest.warns(UserWarning, match="no draws of z"):
        assert "z" not in dsl.load(copy)
    with h5py.File(copy, "r+") as file:
        file.attrs["dsl_format_version"] = 3
    with pytest.raises(dsl.Error, match="is in format 3"):
        dsl.load(copy)


def test_a_file_past_the_limit_is_refused(path, monkeypatch):
    monkeypatch.setenv("DSL_MAX_STORED_VALUES", "100")
    with pytest.raises(dsl.Error, match="DSL_MAX_STORED_VALUES"):
        dsl.load(path)


def test_a_failed_write_leaves_the_old_file(fit, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (old := tmp_path / "fit.nc").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(dsl.Error, match="No space left"):
        fit.save(old)
    assert old.read_text() == "old" and list(tmp_path.iterdir()) == [old]
