"""How a model is spelt does not decide how it is sampled."""

import numpy as np
import pytest
from sampled import Sampled
from scipy import stats

import dsl

PRIORS = "for (j in 1:2) { plain[j] ~ dnorm(0, 1)  t[j] ~ dgamma(0.001, 0.001)  ridge[j] ~ dnorm(0, t[j]) }"
SWITCHES = [
    "use[1] * plain[j] + use[2] * ridge[j]",
    "inprod(use[], c(plain[j], ridge[j]))",
    "ifelse(use[1] == 1, plain[j], ridge[j])",
    "plain[j] * pow(ridge[j], use[2])",
    "plain[j] + (1 - use[1]) * sqrt(t[j]) * ridge[j] / 2",
]


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_prior_that_the_data_switch_off_is_drawn_forwards(switch):
    body = f"{PRIORS}  for (j in 1:2) {{ y[j] ~ dnorm({switch}, 1) }}"
    sampled = Sampled(body, {"use": [1, 0], "y": [1, 2]})
    assert sorted(sampled.forward) == ["ridge[1]", "ridge[2]", "t[1]", "t[2]"]
    assert sampled.log_density([[0.5, 3]]) == pytest.approx(stats.norm.logpdf([0.5, 3, 0.5, 1]).sum())


def test_single_elements_are_switched_off_and_new_data_switch_them_on():
    sampled = Sampled(
        f"{PRIORS}  for (i in 1:3) {{ y[i] ~ dnorm(inprod(x[i, ], ridge[]), 1) }}",
        {"x": [[1, 0], [2, 0], [0, 0]], "y": [1, 2, 3]},
    )
    assert sorted(sampled.forward) == ["plain[1]", "plain[2]", "ridge[2]", "t[2]"]
    model = sampled.model.with_data({"x": [[1, 0], [2, 0], [0, 1]]})
    assert len(model.targets[0].unknowns) == 4


def test_zeros_in_a_covariate_do_not_shape_the_program():
    text = """model { for (j in 1:3) { b[j] ~ dnorm(0, 1) }
        for (i in 1:40) { y[i] ~ dpois(exp(b[1] + b[2] * x[i] + b[3] * x[i] * w[i] + offset[i])) } }"""
    rng = np.random.default_rng(0)
    first, second = (
        dsl.compile(text, {name: rng.integers(0, 2, 40) for name in ("x", "w", "y", "offset")}) for _ in "12"
    )
    assert first.targets[0].density.code == second.targets[0].density.code


@pytest.mark.parametrize("seed", range(12))
def test_masks_change_no_value(seed):
    rng = np.random.default_rng(seed)
    mask = (rng.random((4, 9)) < rng.choice([0.05, 0.15, 0.5])) * rng.choice([1, 1, -2], (4, 9))
    b, z, on = rng.normal(size=9), rng.integers(0, 2, 9), mask[:, 0] != 0
    model = dsl.compile(
        """model { for (j in 1:9) { b[j] ~ dnorm(0, 1)  z[j] ~ dbern(0.5) }  s[1] <- 0
        for (i in 1:4) { s[i + 1] <- on[i] * s[i] + inprod(mask[i, ], b[]) - sum(mask[i, ] * z[])
        y[i] ~ dnorm(ifelse(on[i], b[i], s[i + 1]) + prod(pow(z[], abs(mask[i, ]))), 1) } }""",
        {"mask": mask, "on": on, "y": np.zeros(4)},
    )
    s = [0]
    for row, keep in zip(mask, on, strict=True):
        s.append(keep * s[-1] + row @ (b - z))
    means = np.where(on, b[:4], s[1:]) + (z ** np.abs(mask)).prod(axis=1)
    expected = stats.norm.logpdf([*b, *means]).sum() + 9 * np.log(0.5)
    assert model.log_density({"b": b, "z": z}) == pytest.approx(expected)
