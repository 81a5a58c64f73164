"""CPU seconds of each way to evaluate a model: `python benchmarks/evaluation.py [pattern of names]`.

The model is a logistic regression with two bounded parameters. Each method's time includes whatever it has
to compile, but not the fit that it is given.
"""

import re
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import dsl

SIZES = (20, 1000)
SLOPE = """model { for (i in 1:length(y)) { y[i] ~ dbern(ilogit(a + b * x[i])) }
    a ~ dunif(-3, 3)  b ~ dunif(-3, 3) }"""
LEVEL = SLOPE.replace("b ~ dunif(-3, 3)", "b <- 0")
METHODS: dict[str, Callable[[dsl.Fit], Any]] = {
    **{f"evidence, {each}": partial(dsl.evidence, method=each) for each in ("bridge", "laplace", "smc")},
    "bayes_factor, point": partial(dsl.bayes_factor, b="b = 0"),
    "bayes_factor, order": partial(dsl.bayes_factor, b="b > 0"),
    "loo": dsl.loo,
    "waic": dsl.waic,
    "dic": dsl.dic,
    "posterior_predictive": dsl.posterior_predictive,
    "maximum_likelihood": dsl.maximum_likelihood,
    "nml, monte-carlo": partial(dsl.nml, method="monte-carlo"),
    "nml, fia": partial(dsl.nml, method="fia"),
    "prequential, bayes": dsl.prequential,
    "prequential, ml": partial(dsl.prequential, estimate="ml", loss="squared"),
    "cross_validate, 10-fold, bayes": dsl.cross_validate,
    "cross_validate, leave-one-out, ml": partial(dsl.cross_validate, method="leave-one-out", estimate="ml"),
    "cross_validate, bootstrap, ml": partial(dsl.cross_validate, method="bootstrap", estimate="ml"),
    "generalize": lambda fit: dsl.generalize(fit, test=fit["x"][0, 0] > 0.5),
    "mimicry": lambda fit: dsl.mimicry(fit, dsl.compile(LEVEL, {name: fit[name][0, 0] for name in "xy"})),
}
RETENTION = ("retention_pooled.bug", "retention_individual.bug")
DATA_SETS, TIMED_SINGLY = 1000, 10


def seconds(call: Callable[[], Any]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def methods(pattern: str) -> None:
    chosen = {name: method for name, method in METHODS.items() if re.search(pattern, name)}
    for size in SIZES if chosen else ():
        x = np.linspace(-1, 1, size)
        y = np.random.default_rng(0).random(size) < 1 / (1 + np.exp(-x))
        fit = dsl.sample(SLOPE, {"x": x, "y": y}, seed=1, progress=False)
        for name, method in chosen.items():
            print(f"{name:36} n = {size:<6} {seconds(partial(method, fit)):7.2f}", flush=True)


def retention() -> None:
    """Mimicry against fitting each data set from the models' files, in a process that has compiled them."""
    batched = seconds(lambda: dsl.mimicry(*RETENTION, "retention.json", datasets=DATA_SETS, seed=1))
    simulations = [dsl.simulate(each, "retention.json", draws=TIMED_SINGLY, seed=1) for each in RETENTION]
    sets = [simulation.data(each) for simulation in simulations for each in range(TIMED_SINGLY)]
    times = [
        seconds(lambda own=own: [dsl.maximum_likelihood(each, own) for each in RETENTION]) for own in sets
    ]
    singly = 2 * DATA_SETS * float(np.median(times))
    print(f"retention mimicry {batched:.1f}, one at a time {singly:.0f}: {singly / batched:.0f} times faster")


def coins() -> None:
    taken = seconds(lambda: dsl.mimicry("coin_fair", "coin_biased", "coin.json", datasets=10**6, seed=1))
    print(f"a million data sets from each coin {taken:.1f}")


if __name__ == "__main__":
    wanted = sys.argv[1] if sys.argv[1:] else ""
    for extra in (coins, retention):
        if re.search(wanted, extra.__name__):
            extra()
    methods(wanted)
