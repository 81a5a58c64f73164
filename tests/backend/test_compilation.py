"""What is traced and compiled, counted in equations and events and not in seconds."""

import jax
import numpy as np
import pytest
from comparison import traced_density

import dsl
from dsl.backend.adaptation.start import first_settings
from dsl.backend.lowering.target import compile_target

MODELS = {
    "regression": "for (i in 1:N) { y[i] ~ dnorm(a + b * x[i], 1) }",
    "groups": """for (k in 1:5) { u[k] ~ dnorm(a, exp(b)) }
        for (i in 1:N) { logit(p[i]) <- u[g[i]] * x[i]  hit[i] ~ dbern(p[i]) }""",
    "mixture": "for (i in 1:N) { z[i] ~ dbern(ilogit(a))  y[i] ~ dnorm(b * z[i], 1) }",
    "forwards": """m[1] <- a  m[2] <- b  for (t in 3:N) { m[t] <- 0.5 * m[t - 1] + b * sin(m[t - 2]) + x[t] }
        for (t in 1:N) { y[t] ~ dnorm(m[t], 1) }""",
    "backwards in a plate": """for (k in 1:2) { m[k, N / 2] <- a
        for (t in 1:(N / 2 - 1)) { m[k, t] <- b * m[k, t + 1] + x[2 * t + k] }
        for (t in 1:(N / 2)) { y[2 * t + k - 2] ~ dnorm(m[k, t], 1) } }""",
    "random walk": """s[1] ~ dnorm(a, 1)  for (t in 2:N) { s[t] ~ dnorm(b * s[t - 1], 1) }
        for (t in 1:N) { y[t] ~ dnorm(s[t], 1) }""",
}


def text(name):
    return f"model {{ a ~ dnorm(0, 1)  b ~ dlogis(0, 1)  {MODELS[name]} }}"


def data(count, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, count))
    return {"N": count, "x": x, "y": y, "g": rng.permutation(count) % 5 + 1, "hit": rng.random(count) < 0.5}


def equations(jaxpr):
    inner = (getattr(each, "jaxpr", each) for equation in jaxpr.eqns for each in equation.params.values())
    return len(jaxpr.eqns) + sum(equations(each) for each in inner if hasattr(each, "eqns"))


def size(name, count):
    model = dsl.compile(text(name), data(count), dialect="jags")
    target = compile_target(model.bound, model.roles, without=frozenset({"conjugacy"}))
    arguments = np.zeros(len(target.position)), first_settings(target), target.density.arrays
    with jax.enable_x64():
        return equations(jax.make_jaxpr(jax.value_and_grad(traced_density(target)))(*arguments).jaxpr)


@pytest.mark.parametrize("name", MODELS)
def test_program_does_not_grow_with_the_data(name):
    """Short arrays do without the longer, vectorised forms of logs, sums and gathers."""
    assert size(name, 10) <= size(name, 1000) == size(name, 100_000)


@pytest.mark.filterwarnings("ignore::dsl.SamplingWarning")
def test_new_data_of_the_same_shape_are_neither_traced_nor_compiled():
    options, events = {"draws": 200, "warmup": 100, "chains": 2, "seed": 1, "progress": False}, []

    def record(event, *_, **__):
        events.append(event)

    model = dsl.compile(text("regression"), data(30))
    dsl.sample(model, **options)
    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        fit = dsl.sample(model, data(30, seed=1) | {"y": np.full(30, 5.0)}, **options)
        assert not [each for each in events if "/compile/" in each]
        jax.jit(lambda x: x + 1)(1)
        assert [each for each in events if "/compile/" in each], "the listener would have seen it"
    finally:
        jax.monitoring.unregister_event_duration_listener(record)
    assert fit["a"].mean() > 4
