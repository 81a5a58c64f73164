"""Random models against the slow evaluator, with discrete unknowns summed by brute force."""

import pytest
from comparison import Comparison
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st
from random_models import constrained_models, discrete_models, smooth_models


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def compared(model, specialise):
    note(model[0])
    return Comparison(*model, specialise=specialise)


@examples(50)
@given(smooth_models, st.booleans())
def test_joint_density_nodes_and_target(model, specialise):
    comparison = compared(model, specialise)
    comparison.check_joint()
    comparison.check_nodes()
    comparison.check_target()


@pytest.mark.parametrize("specialise", [False, True])
@pytest.mark.parametrize("models", [discrete_models, constrained_models], ids=["discrete", "constrained"])
@examples(15)
@given(data=st.data())
def test_summing_and_recovery_match_enumeration(models, specialise, data):
    comparison = compared(data.draw(models), specialise)
    comparison.check_joint()
    comparison.check_target()
    comparison.check_recovery()


@examples(10)
@given(smooth_models | discrete_models | constrained_models, st.booleans())
def test_gradient(model, specialise):
    compared(model, specialise).check_gradient()
