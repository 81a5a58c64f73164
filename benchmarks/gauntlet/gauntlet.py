#!/usr/bin/env python3
"""Draw ordinary models at random, fit them as a user would, and hold each fit against its exact posterior."""

import argparse
import json
import re
import runpy
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats
from exact import Problem

import dsl

HERE = Path(__file__).resolve().parent
LEVELS = (0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97)
SIGMAS, SLACK, LEAST_ESS = 4.5, 0.015, 400  # a converged fit is held to the ESS that it claims
EXTRA_NODES = (0, 0, 60, 400)
DRAWS = (None, None, 2000)


def with_extra_nodes(problem: Problem, count: int, rng: np.random.Generator) -> Problem:
    """Add unknowns that are tied to the watched node in the graph, yet leave its posterior as it is."""
    if not count:
        return problem
    text = f"""{problem.text}
  tie <- 0.1 * ilogit({problem.node})
  for (e in 1:{count}) {{ extra[e] ~ dnorm(tie, 1)
    seen[e] ~ dnorm(extra[e] - tie, 1) }}"""
    return problem._replace(text=text, data=problem.data | {"seen": rng.normal(0, 2**0.5, count)})


def disagreement(problem: Problem, draws: np.ndarray) -> str | None:
    """Compare the share of draws below some exact quantiles. Unlike moments, that suits any shape."""
    if not np.isfinite(draws).all():
        return f"{problem.node} has draws that are not finite"
    cumulative = np.cumsum(problem.mass)
    for place in np.unique(np.searchsorted(cumulative, LEVELS)):
        if place + 1 == len(cumulative):
            continue
        edge, exact = problem.values[place : place + 2].mean(), cumulative[place]
        below = (draws <= edge).astype(float)
        ess = max(LEAST_ESS, float(array_stats.ess(below, method="mean")) if below.std() else 0)
        if abs(below.mean() - exact) > SIGMAS * np.sqrt(exact * abs(1 - exact) / ess) + SLACK:
            return f"P({problem.node} < {edge:.5g}) is {below.mean():.3f}, exactly {exact:.3f}"
    return None


def judge(problem: Problem, draws: int | None, seed: int) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            fit = dsl.sample(
                f"model {{{problem.text}\n}}", problem.data, draws=draws, seed=seed, progress=False
            )
    except dsl.Error as error:
        return "REFUSED " + " ".join(str(error).split())[:150]
    except Exception as error:
        return f"CRASH {error!r:.150}"
    fault = disagreement(problem, fit[problem.node])
    if fit.converged:
        return f"WRONG {fault}" if fault else "ok"
    return f"UNCONVERGED {fault or ''}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="regular expression on names such as location-7"
    )
    parser.add_argument(
        "--first", type=int, default=1, help="the first problem number; each number is a new problem"
    )
    parser.add_argument("--count", type=int, default=10, help="problems from each family")
    parser.add_argument("--families", type=Path, default=HERE / "families.py")
    parser.add_argument("--export", type=Path, help="also write each failing problem under this folder")
    parser.add_argument("--need", type=float, default=0.97, help="share that must be ok for exit status 0")
    options = parser.parse_args()

    tally = Counter[str]()
    for number in range(options.first, options.first + options.count):
        for family in runpy.run_path(str(options.families))["FAMILIES"]:
            name = f"{family.__name__}-{number}"
            if not re.search(options.pattern, name):
                continue
            rng = np.random.default_rng(list(name.encode()))
            extra, draws = int(rng.choice(EXTRA_NODES)), DRAWS[rng.integers(len(DRAWS))]
            problem = with_extra_nodes(family(rng), extra, rng)
            start = time.process_time()
            verdict = judge(problem, draws, number)
            tally[verdict.split()[0]] += 1
            print(
                f"{name:26} extra={extra:<4}draws={draws!s:5}{time.process_time() - start:6.1f} s  {verdict}",
                flush=True,
            )
            if options.export and verdict != "ok":
                (folder := options.export / name).mkdir(parents=True, exist_ok=True)
                (folder / "model.bug").write_text(f"model {{{problem.text}\n}}\n")
                (folder / "data.json").write_text(
                    json.dumps({k: np.asarray(v).tolist() for k, v in problem.data.items()})
                )
    print(f"{tally['ok']} of {tally.total()} ok", dict(tally))
    return int(
        not tally or tally["WRONG"] > 0 or tally["CRASH"] > 0 or tally["ok"] < options.need * tally.total()
    )


if __name__ == "__main__":
    raise SystemExit(main())
