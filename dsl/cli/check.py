"""`dsl check`."""

import typer

from dsl.cli.common import DataPaths, DialectName, ModelPath


def check(model: ModelPath, data: DataPaths = None, dialect: DialectName = None) -> None:
    """Check a model against its data without sampling, and say how it would be sampled."""
    import dsl

    typer.echo(dsl.compile(model, data, dialect=dialect).explain())
