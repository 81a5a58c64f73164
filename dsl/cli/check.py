"""`dsl check`."""

import warnings
from typing import Annotated

import typer

from dsl.cli.common import AsJson, DialectName, FileNames, InitsPaths, Outcome
from dsl.cli.files import read_files

Stage = Annotated[
    str | None,
    typer.Option(help="Print the model at this stage of the compiler: parsed, bound, a pass, target or all."),
]


def check(
    names: FileNames,
    inits: InitsPaths = None,
    dialect: DialectName = None,
    stage: Stage = None,
    as_json: AsJson = False,
) -> Outcome:
    """Check a model against its data without sampling, and say how it would be sampled."""
    import numpy as np

    import dsl
    from dsl.backend.binding.checks import require_observations
    from dsl.inputs import read_inits
    from dsl.lint import traps

    files = read_files(names, inits, dialect)
    model = dsl.compile(files.sources)
    require_observations(model.bound)
    read_inits(model.bound, files.inits, len(files.inits))
    for trap in traps(model.bound, model.roles):
        warnings.warn(trap, stacklevel=1)
    graph = model.bound.graph
    # An infinity, such as the log of a zero count, may be harmless. Only a search for a start can tell.
    if not files.inits and np.isinf(graph.value[: graph.size]).any():
        model.initial_values(seed=0)
    explanation = model.explain(stage)
    fields = {"dialect": model.dialect, "unknowns": len(model.bound.unknowns), "explanation": explanation}
    return Outcome(fields, explanation)
