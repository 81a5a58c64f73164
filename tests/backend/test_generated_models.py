"""Random models against the slow evaluator, with sums and integrals done by brute force."""

import pytest
from comparison import Comparison
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st
from random_models import any_models, conjugate_models, constrained_models, discrete_models, smooth_models

from dsl.backend.passes.pipeline import PIPELINE


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def compared(model, specialise, without=()):
    note(model[0])
    return Comparison(*model, specialise=specialise, without=without)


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


@examples(25)
@given(conjugate_models, st.booleans())
def test_integrating_matches_quadrature(model, specialise):
    compared(model, specialise).check_target()


@examples(12)
@given(any_models, st.booleans())
def test_switching_off_any_one_pass_leaves_the_marginal_density(model, specialise):
    """Each target is held against the one joint density, less whatever that target has removed."""
    for without in [(), *([rewrite.name] for rewrite in PIPELINE if rewrite.optional)]:
        note(f"without {without}")
        compared(model, specialise, without).check_target()


@examples(10)
@given(smooth_models | discrete_models | constrained_models | conjugate_models, st.booleans())
def test_gradient(model, specialise):
    compared(model, specialise).check_gradient()
