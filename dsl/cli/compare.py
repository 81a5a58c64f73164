"""`dsl compare`."""

from typing import Annotated

import typer

from dsl.cli.common import AsJson, DialectName, Outcome, Seed, rows_of
from dsl.cli.files import holds_model, split_off_inits
from dsl.grammar.errors import Error


def compare(
    files: Annotated[
        list[str],
        typer.Argument(metavar="MODEL... [DATA]...", help="Model files or library names, and data files."),
    ],
    data: Annotated[list[str] | None, typer.Option(help="A data file. Repeat it for more.")] = None,
    criteria: Annotated[
        str, typer.Option(help="Any of evidence, loo, waic, dic, aic, bic, nml and cv, with commas between.")
    ] = "evidence,loo,waic,dic",
    seed: Seed = None,
    dialect: DialectName = None,
    as_json: AsJson = False,
) -> Outcome:
    """Print a table of models by criteria. Exits with 3 if some chains have not converged."""
    import dsl

    models = files if data else list(filter(holds_model, files))
    if not models:
        raise Error("none of these files is a model", hint="Name the data files with --data.")
    data = data or split_off_inits([name for name in files if name not in models])[0]
    compiled = [dsl.compile(model, data or None, dialect=dialect) for model in models]
    comparison = dsl.compare(compiled, criteria=criteria.replace(",", " ").split(), seed=seed)
    fields = {
        "converged": bool(comparison.converged),
        "models": rows_of(comparison.table),
        "refusals": comparison.refusals,
    }
    return Outcome(fields, str(comparison), comparison.converged)
