"""`dsl sample`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dsl.cli.common import DataPaths, DialectName, ModelPath, Seed

if TYPE_CHECKING:
    from dsl.fit import Fit

NOT_CONVERGED = 3  # the exit status
MOST_DERIVED_ELEMENTS = 12  # larger arrays of derived nodes and predictions are shown only if monitored
MOST_ROWS = 200


def sample(
    model: ModelPath,
    data: DataPaths = None,
    inits: Annotated[list[str] | None, typer.Option(help="Starting values: one file a chain.")] = None,
    monitor: Annotated[
        list[str] | None,
        typer.Option("--monitor", "-m", help="A node to show and write. Repeat it for more."),
    ] = None,
    chains: int = 4,
    warmup: int | None = None,
    draws: Annotated[int | None, typer.Option(help="Draws a chain. By default, until converged.")] = None,
    thin: int = 1,
    seed: Seed = None,
    dialect: DialectName = None,
    progress: bool = True,
    csv: Annotated[Path | None, typer.Option(help="Write the draws to this CSV file.")] = None,
    coda: Annotated[
        Path | None, typer.Option(help="Write CODA files with this stem, or in this folder.")
    ] = None,
) -> None:
    """Sample a model's posterior and print a summary. Exits with 3 if the chains have not converged."""
    import dsl
    from dsl.export import write_coda, write_csv

    fit = dsl.sample(
        model,
        data,
        inits=inits,
        monitor=monitor or None,
        chains=chains,
        warmup=warmup,
        draws=draws,
        thin=thin,
        seed=seed,
        dialect=dialect,
        progress=progress,
    )
    _print_summary(fit, monitor or _of_most_interest(fit))
    if csv:
        write_csv(fit.columns(), csv)
    if coda:
        write_coda(fit.columns(), coda, thin=thin)
    if not fit.converged:
        raise typer.Exit(NOT_CONVERGED)


def _of_most_interest(fit: "Fit") -> list[str]:
    bound = fit.model.bound
    sampled = {each.statement.target.name for each in fit.model.roles.sampled}
    sizes = {name: bound.variables[name].size if name in bound.variables else 1 for name in fit.names}
    return [
        name
        for name, size in sizes.items()
        if size <= (MOST_ROWS if name in sampled else MOST_DERIVED_ELEMENTS)
    ]


def _print_summary(fit: "Fit", names: list[str]) -> None:
    if names:
        formats = {
            "ess_bulk": "{:.0f}".format,
            "ess_tail": "{:.0f}".format,
            "r_hat": "{:.3f}".format,
            "mcse": "{:.2g}".format,
        }
        typer.echo(
            fit.summary(*names).to_string(
                formatters=formats, float_format="{:.4g}".format, na_rep="-", index_names=False
            )
        )
    if hidden := [name for name in fit.names if name not in names]:
        typer.echo(f"\nNot shown: {', '.join(hidden)}. Ask for a node with --monitor.")
    chains, draws = fit.shape
    verdict = "Converged" if fit.converged else "NOT converged"
    typer.echo(
        f"\n{verdict}: {chains} chains of {draws} draws in {sum(fit.timings.values()):.1f} s, with seed {fit.seed}."
    )
