"""`dsl sample`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dsl.cli.common import DataPaths, DialectName, ModelPath, Seed
from dsl.grammar.errors import Error

if TYPE_CHECKING:
    from dsl.fit import Fit

NOT_CONVERGED = 3  # the exit status
INITS_FILE = re.compile(r"inits|(?<![a-z])init(?![a-z])|\.in$", re.IGNORECASE)


def sample(
    model: ModelPath,
    data: DataPaths = None,
    inits: Annotated[list[str] | None, typer.Option(help="Starting values: one file a chain.")] = None,
    monitor: Annotated[
        list[str] | None,
        typer.Option("--monitor", "-m", help="A node to show and write. Repeat it for more."),
    ] = None,
    chains: Annotated[int | None, typer.Option(help="By default 4, or a legacy script's number.")] = None,
    warmup: Annotated[int | None, typer.Option(help="Iterations of tuning before the first draw.")] = None,
    draws: Annotated[int | None, typer.Option(help="Draws a chain. By default, until converged.")] = None,
    thin: Annotated[int | None, typer.Option(help="Keep one draw in this many.")] = None,
    seed: Seed = None,
    dialect: DialectName = None,
    progress: bool = True,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Keep progress in this file. The same command then resumes.")
    ] = None,
    netcdf: Annotated[
        Path | None, typer.Option("--netcdf", "--save", help="Save the fit, for dsl.load and ArviZ.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the draws to this CSV file.")] = None,
    coda: Annotated[
        str | None, typer.Option(metavar="PATH", help="Write CODA files with this stem, or in this folder.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write a report to this HTML file.")] = None,
) -> None:
    """Sample a model's posterior and print a summary. Exits with 3 if the chains have not converged."""
    import dsl
    from dsl.pictures.extra import require

    if report:
        require("jinja2", "matplotlib")  # before the run, not after it
    # In `dsl sample model.txt data.txt inits.txt`, starting values must not pass for observations.
    if starts := [each for each in data or () if INITS_FILE.search(Path(each).name)]:
        typer.echo(f"Taken as starting values, not as data: {', '.join(starts)}", err=True)
    chosen: dict[str, Any] = {"chains": chains, "thin": thin}
    fit = dsl.sample(
        model,
        [each for each in data or () if each not in starts] or None,
        inits=[*starts, *(inits or ())] or None,
        monitor=monitor or None,
        warmup=warmup,
        draws=draws,
        seed=seed,
        dialect=dialect,
        progress=progress,
        checkpoint=checkpoint,
        **{name: value for name, value in chosen.items() if value is not None},
    )
    _print_summary(fit)
    _write_all([(fit.save, netcdf), (fit.to_csv, csv), (fit.to_coda, coda), (fit.report, report)])
    if not fit.converged:
        raise typer.Exit(NOT_CONVERGED)


def _write_all(outputs: list[tuple[Any, Path | str | None]]) -> None:
    """One bad path does not cost the other files."""
    faults = []
    for write, path in outputs:
        try:
            if path:
                write(path)
        except Error as fault:
            faults.append(str(fault))
    if faults:
        raise Error("\n".join(faults))


def _print_summary(fit: "Fit") -> None:
    from dsl.results.summary import as_text

    if fit.main_names:
        typer.echo(as_text(fit.summary(*fit.main_names)).to_string(index_names=False))
    if hidden := [name for name in fit.names if name not in fit.main_names]:
        typer.echo(f"\nNot shown: {', '.join(hidden)}. Ask for a node with --monitor.")
    chains, draws = fit.shape
    verdict = "Converged" if fit.converged else "NOT converged"
    seconds = sum(fit.timings.values())
    typer.echo(f"\n{verdict}: {chains} chains of {draws} draws in {seconds:.1f} s, with seed {fit.seed}.")
