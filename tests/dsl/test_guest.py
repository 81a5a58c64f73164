"""dsl leaves the user's process as it found it."""

import asyncio
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import dsl
from dsl.backend.runtime import engine, executables

MODEL = "model { a ~ dnorm(0, 1)  k ~ dunif(0, 2)  y ~ dnorm(a + step(k - 1), 1) }"
SCRIPT = f"""
import os, jax, numpy as np
def mine():
    x = jax.jit(lambda key: jax.random.normal(key, (100,)).cumsum())(jax.random.key(0))
    state = dict(jax.config.values), os.environ.get("XLA_FLAGS"), jax.devices(), np.geterr()
    return x.dtype, np.asarray(x).tobytes(), state, np.random.get_state()[1].tobytes()
before = mine()
import dsl
fit = dsl.sample({MODEL!r}, {{"y": 1e-9}}, seed=1, progress=False)
assert mine() == before and before[0] == "float32"
print(repr(float(fit["a"].sum())))
"""


def total(seed):
    return float(dsl.sample(MODEL, {"y": 1e-9}, seed=seed, progress=False)["a"].sum())


def test_jax_may_be_started_first_and_gives_the_same_results_afterwards():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) == total(1)


def test_threads_and_a_notebooks_event_loop_give_the_serial_draws():
    async def cell():
        return total(0)

    serial = [total(seed) for seed in range(4)]
    settings = gc.get_threshold(), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(4))) == serial
    assert asyncio.run(cell()) == serial[0]
    assert (gc.get_threshold(), threadpool_info()) == settings


def test_vectorised_chains_give_the_same_posterior(monkeypatch):
    """A GPU's program, run on the CPU."""
    monkeypatch.setattr(engine, "THREADED_PLATFORM", None)
    fit = dsl.sample(MODEL, {"y": 1.0}, chains=3, seed=1, progress=False)
    above = 1 / (1 + np.exp(-0.25))
    assert fit.converged and (fit["k"] > 1).mean() == pytest.approx(above, abs=0.03)
    assert fit["a"].mean() == pytest.approx((1 - above) / 2, abs=0.04)


def test_a_device_that_is_absent_is_named(monkeypatch):
    monkeypatch.setenv("DSL_DEVICE", "abacus")
    with pytest.raises(dsl.Error, match="DSL_DEVICE is 'abacus'"):
        total(1)


def test_the_users_settings_of_jax_do_not_reach_the_sampler(tmp_path, monkeypatch):
    monkeypatch.setenv("DSL_CACHE_DIR", str(tmp_path))
    usual = total(1)
    monkeypatch.setenv("DSL_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr(executables, "_in_memory", {})
    with (
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.disable_jit(),
        jax.transfer_guard("disallow"),
        jax.check_tracer_leaks(),
        jax.debug_infs(True),
        jax.default_prng_impl("rbg"),
    ):
        assert total(1) == usual


def test_a_forked_process_is_refused_and_does_not_hang(monkeypatch):
    total(1)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(dsl.Error, match="forked"):
        total(1)
