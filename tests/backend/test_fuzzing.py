"""No model text, however damaged, raises anything but `dsl.Error`."""

from hypothesis import given, settings
from hypothesis import strategies as st
from mangled_models import accepted, mangled


def test_damaged_models_are_accepted_or_refused():
    outcomes = []

    @settings(max_examples=1000, derandomize=True, deadline=None)
    @given(st.randoms(use_true_random=True), st.integers(1, 3))
    def attempt(random, edits):
        outcomes.append(accepted(*mangled(random.randbytes(1 + 4 * edits))))

    attempt()
    assert 0.05 < sum(outcomes) / len(outcomes) < 0.95  # the damage reaches every stage
