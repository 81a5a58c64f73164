"""A one-way bound learns nothing from the node that it bounds, and no conversion may change that."""

import numpy as np
import pytest

import dsl


def convert(folder, text, to):
    (folder / "old.txt").write_text(text)
    dsl.convert(folder / "old.txt", folder / "new", to=to, dialect="winbugs")
    return (folder / "new" / "model.bug").read_text()


@pytest.mark.parametrize("rest", ["b ~ dnorm(0, 1) I(a, )", "b ~ dnorm(a, 1) I(a, )"])
def test_a_bounded_prediction_is_truncated_for_jags(tmp_path, rest):
    written = convert(tmp_path, f"model {{ a ~ dnorm(0, 1)  {rest} }}", "jags")
    assert "T(a, )" in written and "dinterval" not in written
    for text, dialect in ((tmp_path / "old.txt", "winbugs"), (written, "jags")):
        fit = dsl.sample(text, dialect=dialect, seed=1, progress=False)
        assert (fit["b"] > fit["a"]).all()
        assert fit["a"].mean() == pytest.approx(0, abs=4 / np.sqrt(fit["a"].size))


@pytest.mark.parametrize(
    "text",
    [
        "model { a ~ dnorm(0, 1)  b ~ dnorm(0, 1) I(a, )  y ~ dnorm(b, 1) } list(y = 1)",
        "model { a ~ dexp(1)  rate ~ dexp(1)  b ~ dexp(rate) I(a, ) }",
        "model { c ~ dnorm(0, 1)  a ~ dnorm(0, 1) I(c, b)  b ~ dnorm(0, 1) I(a, ) }",
    ],
)
def test_any_other_one_way_bound_is_refused_for_jags(tmp_path, text):
    with pytest.raises(dsl.Error, match=r"line 1: JAGS cannot bound \w by an unknown"):
        convert(tmp_path, text, "jags")
    assert not (tmp_path / "new").exists()


def test_a_one_way_end_beside_a_mutual_one_does_not_become_a_constraint(tmp_path):
    text = "model { c ~ dnorm(0, 1)  a ~ dnorm(0, 1) I(c, b)  b ~ dnorm(0, 1) I(a, ) }"
    written = convert(tmp_path, text, "dsl")
    assert "C(c, b)" in written and "constrain" not in written
