"""CmdStan: compile the C++, then run one process per chain."""

import re
import time
from pathlib import Path

import job

try:
    import cmdstanpy

    cmdstanpy.cmdstan_path()
except (ModuleNotFoundError, ValueError) as error:
    job.unavailable(str(error))

model = cmdstanpy.CmdStanModel(stan_file="model.stan", stanc_options={"O1": True})
cmdstanpy.write_stan_json("data.json", job.load("data"))

started = time.time()
fit = model.sample(
    "data.json",
    chains=job.CHAINS,
    parallel_chains=job.CHAINS,
    iter_warmup=job.WARMUP,
    iter_sampling=job.DRAWS,
    seed=job.SEED,
    output_dir="output",
    show_progress=False,
)
# The files' own clock leaves out the time that CmdStanPy takes to read them back.
outputs = list(Path("output").glob("*.csv"))
finished = max(path.stat().st_mtime for path in outputs)

text = "".join(path.read_text() for path in outputs)
warmup, sampling = (
    sum(map(float, re.findall(rf"([\d.]+) seconds \({phase}\)", text))) for phase in ("Warm-up", "Sampling")
)
flat = {name: fit.stan_variable(name) for name in job.WATCH}
draws = {name: x.reshape(job.CHAINS, job.DRAWS, *x.shape[1:]) for name, x in flat.items()}
job.report(draws, finished, *job.split(finished - started, warmup, sampling))
