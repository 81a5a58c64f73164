"""What the subcommands share: their usual arguments, and how they show errors and warnings."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from dsl.grammar.errors import Error

ModelPath = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A model file, a legacy project, or a name in the standard library."
    ),
]
DataPaths = Annotated[
    list[str] | None, typer.Argument(metavar="[DATA]...", help="Data files, which are merged.")
]
DialectName = Annotated[str | None, typer.Option(help="winbugs or jags, where the files do not tell.")]
Seed = Annotated[int | None, typer.Option(help="Repeat a run exactly.")]


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**options: Any) -> None:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
            try:
                command(**options)
            except (Error, OSError) as error:
                typer.echo(f"Error: {error}", err=True)
                raise typer.Exit(1) from None

    return run
