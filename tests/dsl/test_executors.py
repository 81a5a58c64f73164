"""Every call that takes an executor gives its serial result on one, even if a worker is killed."""

import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster

import dsl

COIN = "model { for (i in 1:length(y)) { y[i] ~ dbern(theta) }  theta ~ dunif(0.01, 1) }"  # not conjugate
TOSSES = {"y": [1, 0, 1, 1, 0, 1]}
COUNT = {"k": 700, "n": 1500}  # more data sets than one batch takes
CALLS = {
    "sample": lambda **options: dsl.sample(dsl.compile(COIN, TOSSES), progress=False, **options)["theta"],
    "cross_validate": lambda **options: (
        dsl.cross_validate(COIN, TOSSES, folds=3, repeats=9, **options).splits
    ),
    "prequential": lambda **options: dsl.prequential(COIN, TOSSES, skip=1, **options).steps,
    "mimicry": lambda **options: (
        dsl.mimicry("coin_biased", "coin_fair", COUNT, datasets=3000, **options).differences
    ),
    "nml": lambda **options: dsl.nml("coin_biased", COUNT, **options).log,
    "recover": lambda **options: dsl.recover(COIN, TOSSES, fixed={"theta": 0.7}, repeats=3, **options).table,
    "calibrate": lambda **options: dsl.calibrate(COIN, TOSSES, repeats=4, **options).table,
}


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("name", CALLS)
def test_a_dask_cluster_gives_the_serial_result(client, name):
    np.testing.assert_array_equal(CALLS[name](seed=1, executor=client.get_executor()), CALLS[name](seed=1))


@pytest.mark.parametrize("name", ["cross_validate", pytest.param("sample", marks=pytest.mark.long)])
def test_a_killed_worker_loses_nothing(client, name):
    def busy(dask_worker):
        return os.getpid() if dask_worker.state.executing_count else None

    with ThreadPoolExecutor(1) as caller:
        call = caller.submit(CALLS[name], seed=2, executor=client.get_executor())
        while not (victims := [each for each in client.run(busy).values() if each]):
            assert not call.done()
            time.sleep(0.01)
        os.kill(victims[0], signal.SIGKILL)
        np.testing.assert_array_equal(call.result(), CALLS[name](seed=2))


def test_threads_give_the_serial_result():
    with ThreadPoolExecutor(3) as executor:
        np.testing.assert_array_equal(CALLS["recover"](seed=1, executor=executor), CALLS["recover"](seed=1))


def test_a_process_gets_what_was_last_registered():
    model = "model { for (i in 1:3) { y[i] ~ dpeak(2 * guess(i)) } }"
    dsl.register_distribution("dpeak", lambda x, centre: -2 * abs(x - centre))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for slope in (1, 2):
            dsl.register_function("guess", lambda i, slope=slope: slope * i)
            found = dsl.cross_validate(model, {"y": [0, 0, 0]}, executor=executor)
            assert found.loss == pytest.approx(24 * slope)


def test_a_fault_on_a_worker_comes_back_as_it_is(client):
    model = "model { for (i in 1:6) { y[i] ~ dbern(0.2 + 0.6 * step(i - at)) }  at ~ dunif(0, 6) }"
    with pytest.raises(dsl.Error, match="line 1: the density jumps with at"):
        dsl.cross_validate(model, TOSSES, estimate="ml", executor=client.get_executor())


@pytest.mark.parametrize("name", CALLS)
def test_a_client_is_not_an_executor(client, name):
    with pytest.raises(dsl.Error, match="get_executor"):
        CALLS[name](executor=client)
