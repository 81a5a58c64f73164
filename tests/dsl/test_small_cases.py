"""Tiny inputs with exact posteriors, or with the words that their error must contain."""

import json
from pathlib import Path

import numpy as np
import pytest

import dsl

CASES = json.loads(Path(__file__).with_name("small.json").read_text())
STANDARD_ERRORS = 4.5


def having(key):
    chosen = [case for case in CASES if key in case]
    return pytest.mark.parametrize(
        "case", chosen, ids=[case["name"].removeprefix("small/") for case in chosen]
    )


def sampled(case, folder):
    (model := folder / "model.bug").write_text(case["model"]["text"])
    (given,) = case["data"]
    (data := folder / f"data{given.get('suffix', '.txt')}").write_text(given["text"])
    return dsl.sample(model, data, seed=1, progress=False)


@having("nodes")
def test_posterior_is_exact(case, tmp_path):
    fit = sampled(case, tmp_path)
    assert fit.converged
    for name, exact in case["nodes"].items():
        for values, expected in (
            (fit[name], exact["mean"]),
            ((fit[name] - exact["mean"]) ** 2, exact["sd"] ** 2),
        ):
            batches = np.array([each.mean() for each in np.array_split(values.ravel(), 40)])
            assert abs(values.mean() - expected) < STANDARD_ERRORS * batches.std(ddof=1) / np.sqrt(40), name


@having("error_mentions")
def test_error_names_the_cause(case, tmp_path):
    with pytest.raises(dsl.Error) as caught:
        sampled(case, tmp_path)
    assert [each for each in case["error_mentions"] if each not in str(caught.value)] == []
