"""What the subcommands share: their usual arguments, and how they show results, errors and warnings."""

import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dsl.grammar.errors import Error

if TYPE_CHECKING:
    import pandas as pd

FAULT, NOT_CONVERGED = 1, 3  # exit statuses

FileNames = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="A model file, a legacy project or a library model's name, and data files, in any order.",
    ),
]
InitsPaths = Annotated[list[str] | None, typer.Option(help="Starting values: one file a chain.")]
DialectName = Annotated[
    str | None, typer.Option(help="winbugs, jags or nimble, where the files do not tell.")
]
Seed = Annotated[int | None, typer.Option(help="Repeat a run exactly.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, for other programs to read.")]


@dataclass
class Outcome:
    """How a command ended."""

    fields: dict[str, Any] = field(default_factory=dict)  # what --json prints
    text: str = ""  # what is printed otherwise
    converged: bool = True
    errors: list[Exception] = field(default_factory=list)


def tell(message: str) -> None:
    """Write to standard error. If nobody reads it any more, that must not end the run."""
    with suppress(OSError):
        typer.echo(message, err=True)


def rows_of(table: "pd.DataFrame") -> dict[str, Any]:
    """A table as an object of rows, with every digit, and null for what is not a finite number."""
    finite = table.replace([float("inf"), float("-inf")], float("nan"))
    return finite.astype(object).where(finite.notna(), None).to_dict(orient="index")


def reporting_errors(command: Callable[..., Outcome | None]) -> Callable[..., None]:
    """Print a command's outcome, warnings and errors, and exit with the status that they call for."""

    @wraps(command)
    def run(**options: Any) -> None:
        warned: list[str] = []

        def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
            warned.append(str(message))
            tell(f"Warning: {message}")

        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            try:
                outcome = command(**options) or Outcome()
            except BrokenPipeError:  # as after `| head`, on which Typer ends quietly
                raise
            except (Error, OSError) as error:
                outcome = Outcome(errors=[error])
        errors = [text for error in outcome.errors for text in (str(error), *getattr(error, "__notes__", ()))]
        for text in errors:
            tell(f"Error: {text}")
        if options.get("as_json"):
            typer.echo(json.dumps(outcome.fields | {"warnings": warned, "errors": errors}, indent=2))
        elif outcome.text:
            typer.echo(outcome.text)
        if errors or not outcome.converged:
            raise typer.Exit(FAULT if errors else NOT_CONVERGED)

    return run
