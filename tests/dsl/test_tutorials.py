"""The tutorials' code runs as it is printed, and gives the numbers that their text states."""

import re
import shutil
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import dsl

TUTORIALS = sorted((Path(__file__).parents[2] / "docs").glob("tutorial-*.md"))
# Each as it is printed, with room for rounding and Monte Carlo error.
STATED = {
    "tutorial-model-evaluation": {
        "coin_factor": (2.52, 0.01),
        "coin_nml": ([0.120, 0.0286], 0.0005),
        "losses": ([13.86, 14.79], 0.01),
        "baseline_factor": (9.9, 0.7),
    },
    "tutorial-informative-priors": {"too_fast": ({"vague": 0.09, "informative": 0}, 0.03)},
    # Its data are simulated, so the room is three standard errors of a study of twelve people.
    "tutorial-response-times": {
        "mean_effect": (0.25, 0.5),
        "accuracy": (0.85, 0.07),
        "boundary_correlation": (0.95, 0.1),
    },
}


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_the_code_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", path.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    blocks = [each for each in blocks if shutil.which("dot") or ".graph(" not in each]
    names = {}
    with warnings.catch_warnings(record=True):
        warnings.filterwarnings("error", "Not converged", dsl.SamplingWarning)
        for number, block in enumerate(blocks, 1):
            exec(compile(block, f"{path.name}, block {number}", "exec"), names)
            plt.close("all")
    for picture in re.findall(r'"(\w+\.(?:png|svg))"', "".join(blocks)):
        assert (tmp_path / picture).stat().st_size > 1000
    for name, (value, error) in STATED[path.stem].items():
        assert names[name] == pytest.approx(value, abs=error), name
