"""The special functions that programs trace: accurate, and all arithmetic, so that XLA can fuse them."""

import jax
import numpy as np
import pytest
from scipy import special

from dsl.backend.binding import bind
from dsl.backend.graph.namespace import JAX
from dsl.grammar.data import load
from dsl.grammar.parser import parse

from .formulas import QUICK

STEPS = np.linspace(0, 30, 3001)


@pytest.mark.parametrize("stride", [1, 101], ids=["long", "short"])
def test_log_gamma_is_accurate_everywhere(stride):
    x = np.concatenate([np.geomspace(1e-300, 1e300, 2000), STEPS, -STEPS])[::stride]
    x = np.append(x, [0.0, -0.0, -3, np.inf, np.nan])
    with jax.enable_x64():
        found = jax.jit(JAX.gammaln)(x)
    np.testing.assert_allclose(found, special.gammaln(x), rtol=1e-14, atol=1e-14)


def test_log_gamma_has_the_digamma_as_its_gradient():
    x = np.geomspace(1e-8, 1e8, 50)
    with jax.enable_x64():
        found = jax.jit(jax.grad(lambda x: JAX.gammaln(x).sum()))(x)
    np.testing.assert_allclose(found, special.digamma(x), rtol=1e-13, atol=1e-13)


def test_no_special_function_calls_out_of_the_kernel():
    names = (
        "gammaln ndtri i0e i1e expm1 log1p tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"
    )

    def total(x):
        return sum(getattr(JAX, name)(x).sum() for name in names.split())

    with jax.enable_x64():
        compiled = jax.jit(jax.value_and_grad(total)).lower(np.ones(4)).compile(QUICK)
    assert "custom-call" not in compiled.as_text()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("dinterval(2.5, c(1, 2, 4))", 2),
        ("dinterval(2, c(1, 2, 4))", 1),
        ("dround(c(1.2345, 7.777), 2)", [1.23, 7.78]),
        ("dsum(c(1, 2), 3, c(10, 20))", [14, 25]),
    ],
)
def test_the_observable_functions_are_functions_too(call, expected):
    model = bind(parse(f"model {{ r <- {call} }}"), load({}))
    np.testing.assert_allclose(model.graph.value[model.variables["r"]], expected)
