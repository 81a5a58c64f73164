"""`dsl compare`."""

from typing import Annotated

import typer

from dsl.cli.common import DialectName, Seed
from dsl.cli.sample import NOT_CONVERGED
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
) -> None:
    """Print a table of models by criteria. Exits with 3 if some chains have not converged."""
    import dsl

    models = files if data else [each for each in files if _is_model(each)]
    if not models:
        raise Error("none of these files is a model", hint="Name the data files with --data.")
    data = data or [each for each in files if each not in models]
    compiled = [dsl.compile(each, data or None, dialect=dialect) for each in models]
    comparison = dsl.compare(compiled, criteria=criteria.replace(",", " ").split(), seed=seed)
    typer.echo(comparison)
    if not comparison.converged:
        raise typer.Exit(NOT_CONVERGED)


def _is_model(name: str) -> bool:
    """Whether a file has a model block. A bare name is a library model before it is library data."""
    from dsl.grammar.files import read_text
    from dsl.inputs import located
    from dsl.legacy.sources.documents import MODEL

    path = located(name, ".bug")
    try:
        return path.suffix.lower() == ".bug" or bool(MODEL.search(read_text(path)))
    except Error:  # it is binary or missing, and reading it as data will tell which
        return False
