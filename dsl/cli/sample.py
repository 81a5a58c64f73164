"""`dsl sample`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dsl.cli.common import AsJson, DialectName, FileNames, InitsPaths, Outcome, Seed, rows_of
from dsl.cli.files import read_files
from dsl.grammar.errors import Error

if TYPE_CHECKING:
    from dsl.fit import Fit


def sample(
    names: FileNames,
    inits: InitsPaths = None,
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
    sampler: Annotated[str, typer.Option(help="auto, or nuts for a second opinion.")] = "auto",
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
    as_json: AsJson = False,
) -> Outcome:
    """Sample a model's posterior and print a summary. Exits with 3 if the chains have not converged."""
    import dsl
    from dsl.export import coda_paths
    from dsl.pictures.extra import require
    from dsl.sampling import CHAINS
    from dsl.writing import check_outputs

    files = read_files(names, inits, dialect)
    if report:
        require("jinja2", "matplotlib")
    outputs = [path for path in (checkpoint, netcdf, csv, report) if path]
    if coda:
        outputs += coda_paths(coda, chains or files.sources.options.get("chains", CHAINS))
    check_outputs(outputs, files.read)

    chosen: dict[str, Any] = {"chains": chains, "thin": thin}
    fit = dsl.sample(
        files.sources,
        inits=files.inits or None,
        monitor=monitor or None,
        warmup=warmup,
        draws=draws,
        seed=seed,
        progress=progress,
        checkpoint=checkpoint,
        sampler=sampler,
        **{name: value for name, value in chosen.items() if value is not None},
    )
    errors = _write_all([(fit.save, netcdf), (fit.to_csv, csv), (fit.to_coda, coda), (fit.report, report)])
    if as_json:
        return Outcome(fields=_as_fields(fit), converged=fit.converged, errors=errors)
    return Outcome(text=_as_text(fit), converged=fit.converged, errors=errors)


def _write_all(outputs: list[tuple[Any, Path | str | None]]) -> list[Exception]:
    """One file that cannot be written does not cost the others."""
    errors: list[Exception] = []
    for write, path in outputs:
        try:
            if path:
                write(path)
        except Error as error:
            errors.append(error)
    return errors


def _as_fields(fit: "Fit") -> dict[str, Any]:
    chains, draws = fit.shape
    return {
        "converged": bool(fit.converged),
        "chains": chains,
        "draws": draws,
        "seed": fit.seed,
        "seconds": sum(fit.timings.values()),
        "summary": rows_of(fit.summary(*fit.main_names)) if fit.main_names else {},
    }


def _as_text(fit: "Fit") -> str:
    from dsl.results.summary import as_text

    paragraphs = []
    if fit.main_names:
        paragraphs.append(as_text(fit.summary(*fit.main_names)).to_string(index_names=False))
    if hidden := [name for name in (*fit.names, *fit.left_out) if name not in fit.main_names]:
        paragraphs.append(f"Not shown: {', '.join(hidden)}. Ask for a node with --monitor.")
    chains, draws = fit.shape
    verdict = "Converged" if fit.converged else "NOT converged"
    seconds = sum(fit.timings.values())
    paragraphs.append(
        f"{verdict}: {chains} chains of {draws} draws in {seconds:.1f} s, with seed {fit.seed}."
    )
    return "\n\n".join(paragraphs)
