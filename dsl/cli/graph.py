"""`dsl graph`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from dsl.cli.common import DataPaths, DialectName, ModelPath
from dsl.grammar.errors import Error


def graph(
    model: ModelPath,
    data: DataPaths = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="An .svg, .pdf, .png or .dot file.")] = Path(
        "graph.svg"
    ),
    statements: Annotated[bool, typer.Option(help="Set the model's statements beside the graph.")] = True,
    dialect: DialectName = None,
) -> None:
    """Draw the graphical model. The data tell which nodes are observed."""
    import dsl
    from dsl.inputs import read_sources
    from dsl.pictures.graph import GraphicalModel

    try:
        picture = dsl.compile(model, data, dialect=dialect).graph(statements=statements)
    except Error as fault:
        if data:
            raise
        picture = GraphicalModel(read_sources(model, None, dialect).program, None, statements)
        warnings.warn(
            f"Drawn from the text alone, so observed nodes are not shaded: {fault.message}", stacklevel=1
        )
    typer.echo(f"Wrote {picture.save(out)}")
