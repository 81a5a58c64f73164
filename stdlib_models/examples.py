"""Makes the simulated example data: `python -m dsl.stdlib_models.examples`."""

import json
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import dsl

SEED = 2018


class Example(NamedTuple):
    model: str
    design: dict[str, Any]  # with a possible value in place of each observation
    truth: dict[str, Any]


def _lists(conditions: int) -> dict[str, Any]:
    """Murdock's six conditions of free recall, and then three for which there are no data."""
    lengths = np.array([10, 15, 20, 20, 30, 40, 10, 25, 50])[:conditions]
    seen = (np.arange(lengths.max()) < lengths[:, None]) & (np.arange(conditions) < 6)[:, None]
    return {
        "W": lengths,
        "lag": [2, 2, 2, 1, 1, 1, 1, 1, 1][:conditions],
        "offset": [15, 20, 25, 10, 15, 20, 5, 12.5, 25][:conditions],
        "n": [1440, 1280, 1520, 1520, 1200, 1280, 1200, 1200, 1200][:conditions],
        "k": np.where(seen, 0, np.nan),
    }


STIMULI = np.array([[1, 2], [1, 3], [2, 1], [2, 4], [3, 1], [3, 4], [4, 2], [4, 3]]) * [1, 0.7]
CATEGORY = np.array([1, 1, 1, 2, 1, 2, 2, 2])
CATEGORIES = {"x": STIMULI, "category": CATEGORY, "n": [320] * 8, "k": [0] * 8}
CHOICE = {"omega": [0.65, 0.35], "lambda": 1.5, "gamma": 1.2, "beta": 0.55}


def _optimal_attention() -> list[float]:
    """The weights that give the most correct answers, with lambda and gamma at 1 and no bias."""
    weights = np.linspace([0, 1], [1, 0], 101)
    similarity = np.exp(-np.abs(STIMULI[:, None] - STIMULI) @ weights.T)
    correct = (similarity * np.equal.outer(CATEGORY, CATEGORY)[..., None]).sum(1) / similarity.sum(1)
    return weights[correct.mean(0).argmax()].round(2).tolist()


def _merges() -> np.ndarray:
    """From exemplars to prototypes, always merging the closest two clusters of one category."""
    rows = [np.arange(1, len(STIMULI) + 1)]
    while len(labels := np.unique(row := rows[-1])) > 2:
        centres = {each: STIMULI[row == each].mean(axis=0) for each in labels}
        _, kept, merged = min(
            (np.abs(centres[a] - centres[b]).sum(), a, b)
            for a, b in combinations(labels, 2)
            if CATEGORY[a - 1] == CATEGORY[b - 1]
        )
        rows.append(np.where(row == merged, kept, row))
    return np.array(rows)


# Hilbig and Moshagen's three types of problem: which option each of four cues favours.
CUES = np.array([[1, 0, 1, -1], [1, -1, -1, 0], [1, 0, 0, -1]])
VALIDITY = np.array([0.9, 0.8, 0.7, 0.6])
STRATEGIES = {
    "n": 32,
    # Guessing, take-the-best, equal weights, weighted additive.
    "predicts": [[0, 0, 0], CUES[:, 0], np.sign(CUES.sum(axis=1)), np.sign(CUES @ (VALIDITY - 0.5))],
    "evidence": CUES @ np.log(VALIDITY / (1 - VALIDITY)),
    "k": np.zeros((10, 3)),
}

EXAMPLES = {
    "simple": Example(
        "simple",
        _lists(6),
        {
            "c": [16, 20, 22, 13, 16, 21],
            "s": [9, 10, 11, 10, 11, 12],
            "t": [0.56, 0.54, 0.51, 0.5, 0.48, 0.46],
        },
    ),
    "simple_hierarchical": Example(
        "simple_hierarchical", _lists(9), {"c": 20, "s": 10, "a1": -0.002, "a2": 0.6}
    ),
    "rehearsal": Example(
        "rehearsal",
        {"presented": [0, 3, 6], "t": [[10, 14, 20, 30]] * 3, "n": 200, "k": np.zeros((3, 4))},
        {"phi": 0.85, "psi": 0.08, "tau": [2, 8.5, 7]},
    ),
    "gcm": Example("gcm", CATEGORIES | {"optimal": _optimal_attention(), "strength": 10}, CHOICE),
    "varying_abstraction": Example(
        "varying_abstraction", CATEGORIES | {"cluster": _merges()}, CHOICE | {"rho": 3}
    ),
    "diffusion": Example(
        "diffusion_vague", {"rt": np.ones(200)}, {"alpha": 1.5, "nu": 1.0, "theta": 0.45, "delta": 0.25}
    ),
    "diffusion_hierarchical": Example(
        "diffusion_hierarchical",
        {"person": np.repeat(np.arange(1, 9), 50), "rt": np.ones(400)},
        {"mu_alpha": 1.5, "mu_nu": 1.0, "mu_theta": 0.5, "mu_delta": 0.25}
        | {"sigma_alpha": 0.3, "sigma_nu": 0.6, "sigma_theta": 0.08, "sigma_delta": 0.05},
    ),
    "diffusion_deadline": Example(
        "diffusion_deadline",
        {"deadline": 1, "rt": np.full(300, 0.8)},
        {"alpha": 1.5, "nu": 1.0, "theta": 0.45, "delta": 0.25},
    ),
    "diffusion_full": Example(
        "diffusion_full",
        {"strength": np.repeat([0.5, 2], 100), "rt": np.ones(200)},
        {"alpha": 1.4, "nu": 1.5, "theta": 0.5, "delta": 0.35, "sv": 1.0, "sz": 0.2, "st": 0.15},
    ),
    "ballistic": Example("ballistic", {"rt": np.ones(300)}, {"A": 0.6, "B": 0.6, "t0": 0.2, "v": [2.5, 1.2]}),
    "shifted_wald": Example("shifted_wald", {"rt": np.ones(200)}, {"alpha": 1.2, "theta": 0.2, "nu": 3.5}),
    "ex_gaussian": Example("ex_gaussian", {"rt": np.ones(200)}, {"mu": 0.45, "sigma": 0.05, "tau": 0.15}),
    "continuous_report": Example(
        "continuous_report",
        {"target": np.arange(200) * 2.4 % (2 * np.pi), "report": np.ones(200)},
        {"memory": 0.75, "kappa": 10},
    ),
    "strategies": Example(
        "strategies",
        STRATEGIES,
        {"z": [1, 2, 3, 4, 5] * 2, "error": 0.1, "graded_error": [[0.02, 0.4, 0.1]] * 10},
    ),
    "mass_at_chance": Example("mass_at_chance", {"n": [288] * 27, "k": [0] * 27}, {"mu": 0.1, "sigma": 0.4}),
    "ordered_mixture": Example(
        "ordered_mixture",
        {"groups": 2, "n": [40] * 30, "k": [0] * 30},
        {"rate": [0.5, 0.85], "share": [0.4, 0.6]},
    ),
}


def _plain(values: Any) -> Any:
    if np.ndim(values):
        return [_plain(each) for each in values]
    return None if np.isnan(values) else int(values) if values == int(values) else round(float(values), 4)


def as_json(example: Example) -> str:
    data = dsl.simulate(example.model, example.design, fixed=example.truth, draws=1, seed=SEED).data()
    about = f"Simulated from {example.model}.bug, not real data. The true values are in examples.py."
    lines = [f'  "{name}": {json.dumps(_plain(data[name]))}' for name in example.design]
    return "{\n" + ",\n".join([f'  "about": "{about}"', *lines]).replace("], [", "],\n    [") + "\n}\n"


if __name__ == "__main__":
    for name, example in EXAMPLES.items():
        Path(__file__).with_name(f"{name}.json").write_text(as_json(example), encoding="utf-8")
