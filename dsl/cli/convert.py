"""`dsl convert`."""

from pathlib import Path
from typing import Annotated

import typer

from dsl.cli.common import DialectName


def convert(
    sources: Annotated[
        list[Path], typer.Argument(metavar="SOURCE...", help="Files or folders of a legacy project.")
    ],
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    to: Annotated[str, typer.Option(help="dsl or jags.")] = "dsl",
    overwrite: bool = False,
    dialect: DialectName = None,
) -> None:
    """Turn a WinBUGS, OpenBUGS or JAGS project into a tidy one that runs.

    Each model of a script gets a folder. Exits with 1 if one of them could not be converted.
    """
    import dsl

    report = dsl.convert(sources, out, to=to, overwrite=overwrite, dialect=dialect)
    typer.echo(report)
    if report.faults:
        raise typer.Exit(1)
