"""`dsl graph`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from dsl.cli.common import DialectName, FileNames
from dsl.cli.files import read_files
from dsl.grammar.errors import Error


def graph(
    names: FileNames,
    out: Annotated[Path, typer.Option("--out", "-o", help="An .svg, .pdf, .png or .dot file.")] = Path(
        "graph.svg"
    ),
    statements: Annotated[bool, typer.Option(help="Set the model's statements beside the graph.")] = True,
    dialect: DialectName = None,
) -> None:
    """Draw the graphical model. The data tell which nodes are observed."""
    import dsl
    from dsl.pictures.graph import GraphicalModel
    from dsl.writing import check_outputs

    files = read_files(names, None, dialect)
    check_outputs([out], files.read)
    try:
        picture = dsl.compile(files.sources).graph(statements=statements)
    except Error as fault:
        if files.has_data:
            raise
        picture = GraphicalModel(files.sources.program, None, statements)
        warnings.warn(
            f"Drawn from the text alone, so observed nodes are not shaded: {fault.message}", stacklevel=1
        )
    typer.echo(f"Wrote {picture.save(out)}")
