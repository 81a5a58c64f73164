"""The compiled programs on disk."""

import os
import subprocess
import sys

import numpy as np
import pytest

import dsl
from dsl.backend import xla
from dsl.backend.runtime import executables

pytestmark = pytest.mark.filterwarnings("ignore::dsl.SamplingWarning")
# The far truncation changes no probability. It keeps `a` from being integrated out, so that chains run.
MODEL = "model { a ~ dnorm(0, 1)  for (i in 1:2) { y[i] ~ dnorm(a, 1) T(-99,) } }"


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """An empty cache, and a list that gains an entry for each compilation."""
    found, compile_ = [], executables.compile_loop
    monkeypatch.setenv("DSL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(executables, "compile_loop", lambda *each: found.append(1) or compile_(*each))
    return found


def draws(model=MODEL, y=(1, 2)):
    executables._in_memory.clear()
    return dsl.sample(model, {"y": y}, draws=500, warmup=200, seed=1, progress=False)["a"]


def entries():
    return list(executables.cache_folder().iterdir())


def test_an_entry_serves_other_values_but_no_other_model(compiled):
    assert np.array_equal(draws(), draws())
    assert draws(y=(10, 20)).mean() == pytest.approx(10, abs=0.1) and len(compiled) == 1
    assert draws(MODEL.replace("dnorm(0, 1)", "dnorm(3, 1)")).mean() == pytest.approx(2, abs=0.1)
    assert len(compiled) == 2


def test_a_damaged_entry_or_an_upgrade_compiles_again(compiled, monkeypatch):
    first, (entry,) = draws(), entries()
    entry.write_bytes(entry.read_bytes()[:-100] + bytes(100))
    assert np.array_equal(draws(), first) and len(compiled) == 2
    monkeypatch.setattr(executables, "environment", lambda: "another release")
    assert np.array_equal(draws(), first) and len(compiled) == 3


def test_the_oldest_entries_go_when_it_is_full(compiled, monkeypatch):
    draws()
    (entry,) = entries()
    (old := entry.with_name("old")).write_bytes(bytes(1000))
    os.utime(old, (0, 0))
    monkeypatch.setattr(executables, "CACHE_BYTES", entry.stat().st_size + 500)
    entry.unlink()
    draws()
    assert entries() == [entry]


def test_a_folder_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DSL_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert draws().mean() == pytest.approx(1, abs=0.1)


def test_processes_fill_it_at_once(compiled):
    code = f"import dsl; dsl.sample({MODEL!r}, {{'y': (1, 2)}}, draws=500, warmup=200, progress=False)"
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [each.wait() for each in processes] == [0, 0, 0]
    assert draws().mean() == pytest.approx(1, abs=0.1) and not compiled and len(entries()) == 1


def test_an_entry_serves_no_other_processor(compiled, monkeypatch):
    draws()
    monkeypatch.setattr(xla, "_features", lambda: ["flags : fpu"])
    draws()
    assert len(compiled) == 2


def test_nothing_that_came_from_jaxs_own_cache_is_kept(tmp_path):
    code = f"import dsl; dsl.sample({MODEL!r}, {{'y': (1, 2)}}, draws=20, progress=False)"
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "DSL_CACHE_DIR": str(tmp_path / "dsl")}
    assert (
        subprocess.run([sys.executable, "-W", "ignore", "-c", code], env=os.environ | settings).returncode
        == 0
    )
    assert not list(tmp_path.glob("dsl/programs/*"))
