"""Time a NumPyro port of a field case, in which the discrete unknowns are summed out by hand.

    python benchmarks/field/by_hand.py dail_madsen --seed 2

It prints the seconds from the start of the process until the least bulk ESS among the case's TOP is 400. As
in `field.py`, the clock covers the imports and the compiling, and not the working out of that ESS.
"""

import argparse
import os
import runpy
import time
from pathlib import Path

import numpy as np

CASES = Path(__file__).resolve().parent / "cases"
WANTED_ESS, WARMUP, FIRST_DRAWS, MOST_DRAWS = 400, 500, 500, 16_000


def run(case: Path, seed: int, scale: float) -> None:
    start = time.time()
    import jax
    import numpyro
    from numpyro.infer import MCMC, NUTS

    chains = min(4, os.cpu_count() or 1)  # one for each core, which is the quickest way to an ESS
    numpyro.set_host_device_count(chains)
    numpyro.enable_x64()
    data, _ = runpy.run_path(str(case / "data.py"))["make"](seed, scale)
    port, imported = runpy.run_path(str(case / "numpyro_model.py")), time.time() - start

    # A user who knew how many draws are enough would run once, so only the last run is counted.
    for count in (FIRST_DRAWS << doubling for doubling in range((MOST_DRAWS // FIRST_DRAWS).bit_length())):
        jax.clear_caches()
        start, kernel = time.time(), NUTS(lambda: port["model"](**data))
        sampler = MCMC(kernel, num_warmup=WARMUP, num_samples=count, num_chains=chains, progress_bar=False)
        sampler.run(jax.random.key(seed))
        draws = {
            name: np.asarray(values) for name, values in sampler.get_samples(group_by_chain=True).items()
        }
        top = port["top"](draws, data, np.random.default_rng(seed))
        seconds = imported + time.time() - start
        if (ess := least_ess(top)) >= WANTED_ESS:
            break
    means = ", ".join(f"{name} {values.mean():.3f}" for name, values in top.items())
    print(f"{case.name}: {seconds:.1f} s for an ESS of {ess:.0f} from {chains} x {count} draws ({means})")


def least_ess(top: dict[str, np.ndarray]) -> float:
    from arviz_stats.base import array_stats

    return min(float(array_stats.ess(values, method="bulk")) for values in top.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=sorted(path.parent.name for path in CASES.glob("*/numpyro_model.py")))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    run(CASES / options.case, options.seed, options.scale)
