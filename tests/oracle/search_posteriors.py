"""Hold default fits against exact posteriors. The tests run the first few problems; this runs any.

    python tests/oracle/search_posteriors.py --first 100 --count 500

Each failure is printed with its model and data. WRONG is a fit that disagrees and calls itself converged.
"""

import argparse
import sys
import warnings
from collections import Counter

import numpy as np
from exact_posteriors import problem

import dsl
from dsl.backend.adaptation.diagnostics import mean_ess

LEVELS = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
STANDARD_ERRORS = 5  # so that a right fit fails about once in 100,000
GRID_ERROR = 0.002  # of the exact probabilities
LEAST_ESS = 400  # what `converged` promises, so a lower estimate excuses nothing


def disagreement(draws, values, cumulative):
    """Compare the shares of draws below some exact quantiles. Unlike moments, those suit any shape."""
    if not np.isfinite(draws).all():
        return "some draws are not finite"
    for place in np.unique(np.searchsorted(cumulative, LEVELS)):
        below, exact = draws <= values[place], min(cumulative[place], 1)
        (ess,) = mean_ess(below[..., None].astype(float)) if np.ptp(below * 1) else [draws.size]
        error = np.sqrt(exact * (1 - exact) / np.clip(ess, LEAST_ESS, draws.size))
        if abs(below.mean() - exact) > STANDARD_ERRORS * error + GRID_ERROR:
            return f"P(theta <= {values[place]:.8g}) is {exact:.4f}, and the fit gives {below.mean():.4f}"
    return None


def verdict(index):
    made = problem(index)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dsl.SamplingWarning)
        fit = dsl.sample(made.text, made.data, seed=index, progress=False)
    fault = disagreement(fit["theta"], *made.posterior())
    if not fit.converged:
        return f"UNCONVERGED {fault or 'though it agrees'}"
    return f"WRONG {fault}" if fault else "ok"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    options, tally = parser.parse_args(), Counter()
    for index in range(options.first, options.first + options.count):
        try:
            result = verdict(index)
        except Exception as error:  # the search goes on
            result = f"CRASH {type(error).__name__}: {error}"
        tally[result.split()[0]] += 1
        print(index, result, flush=True)
        if result != "ok":
            made = problem(index)
            print(made.text, {name: np.asarray(value).tolist() for name, value in made.data.items()})
    print(dict(tally))
    return int(tally["ok"] < options.count)


if __name__ == "__main__":
    sys.exit(main())
