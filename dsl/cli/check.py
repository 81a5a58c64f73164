"""`dsl check`."""

import typer

from dsl.cli.common import DataPaths, DialectName, ModelPath
from dsl.grammar.errors import Error


def check(model: ModelPath, data: DataPaths = None, dialect: DialectName = None) -> None:
    """Check a model against its data without sampling, and say how it would be sampled."""
    import dsl
    from dsl.lint import traps

    try:
        compiled = dsl.compile(model, data, dialect=dialect)
    except Error as first:
        for fault in (first, *getattr(first, "__notes__", ())):
            typer.echo(f"Error: {fault}", err=True)
        raise typer.Exit(1) from None
    for trap in traps(compiled.bound, compiled.roles):
        typer.echo(f"Warning: {trap}", err=True)
    typer.echo(compiled.explain())
