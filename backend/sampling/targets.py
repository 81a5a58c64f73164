"""Sample one target, or go on with its run. JAX is imported only once a chain has to take a step."""

import numpy as np

from dsl.backend.adaptation.start import NoStart, first_settings, no_start
from dsl.backend.lowering.target import Target
from dsl.backend.sampling.run import FIRST_DRAWS, Request, Run
from dsl.backend.sampling.windows import WindowTooNarrow, check_window, widened
from dsl.grammar.errors import Error
from dsl.grammar.limits import STORED_VALUES


def sample_target(target: Target, request: Request, rng: np.random.Generator) -> Run:
    """Counts with no upper limit are summed over ever wider windows, and at last sampled one by one."""
    while True:
        try:
            return _sample(target, request, rng)
        except (WindowTooNarrow, NoStart) as fault:
            if not target.summation.open.any():
                raise
            with request.timed("compile"):
                target = widened(target, fault)


def _sample(target: Target, request: Request, rng: np.random.Generator) -> Run:
    shape, settings = (request.chains, request.draws or FIRST_DRAWS), first_settings(target, request.given)
    _check_room(target, *shape)
    if not np.isfinite(target.density.constant):
        raise no_start(target, settings, np.zeros(len(target.position)))
    if not target.position.size:
        run = Run.independent(target, settings, shape)
    elif request.sampler == "nuts":
        with request.timed("compile"):
            from dsl.backend.sampling.nuts import sample_with_nuts
        run = sample_with_nuts(target, request, rng)
    else:
        with request.timed("compile"):
            from dsl.backend.sampling.ensemble import Ensemble
            from dsl.backend.sampling.stopping import draw_until_trusted
        run = draw_until_trusted(Ensemble.warmed_up(target, request, rng, request.given))
    check_window(target, run.flat_positions, run.settings, rng)
    return run


def extend_run(run: Run, request: Request, rng: np.random.Generator) -> Run:
    """The run with `request.draws` more draws."""
    assert request.draws
    shape = run.shape[0], run.shape[1] + request.draws
    _check_room(run.target, *shape)
    if not run.target.position.size:
        return Run.independent(run.target, run.settings, shape)
    from dsl.backend.sampling.ensemble import Ensemble

    ensemble = Ensemble.after(run, request, rng)
    with ensemble.keeping_draws_if_interrupted():
        ensemble.draw(request.draws)
        longer = ensemble.run()
    try:
        check_window(run.target, longer.flat_positions, longer.settings, rng)
    except WindowTooNarrow:
        names = run.target.model.listed(run.target.summation.cells[run.target.summation.open])
        message = f"the new draws of {names} reach beyond the values that this fit summed over"
        raise Error(message, hint="Sample again with more `draws`.") from None
    return longer


def _check_room(target: Target, chains: int, draws: int) -> None:
    STORED_VALUES.check(float(chains) * draws * max(1, len(target.position)), "this run")
