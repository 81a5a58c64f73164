"""`dsl.convert`: gather the sources, rewrite the model, check the result, and only then write it."""

import json
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from dsl.grammar import ir
from dsl.grammar.data import DataFile, merge, parse_data, to_json, to_r_dump
from dsl.grammar.dialect import first_difference, indicated, reading
from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.grammar.parser import parse
from dsl.grammar.printer import format_program
from dsl.inputs import dialect_named
from dsl.legacy.conversion import jags_project
from dsl.legacy.conversion.checking import compare, possible_points, renamed, unknowns_in
from dsl.legacy.conversion.one_way import with_one_way_bounds_truncated
from dsl.legacy.conversion.portable import depends_on_dialect, make_portable, report_readings
from dsl.legacy.conversion.report import Report
from dsl.legacy.sources import Note, Project, gather_each
from dsl.legacy.sources.roles import Nodes
from dsl.model import Model
from dsl.writing import check_outputs, replacing

RUN_FILE = """\
from pathlib import Path

import dsl

here = Path(__file__).parent
fit = dsl.sample(
    here / "model.bug",
    here / "data.json",
{options})
print(fit.summary())
"""


def convert(
    sources: FilePath | Iterable[FilePath],
    out: FilePath,
    *,
    to: str = "dsl",
    overwrite: bool = False,
    dialect: str | None = None,
) -> Report:
    """Write a WinBUGS, OpenBUGS or JAGS project to the folder `out`, for `to="dsl"` or `to="jags"`.

    A source is a model, data or inits file, a text or .odc document with all three, a script, an R file
    or a folder. Each model of a script that has several gets a folder inside `out`. Print the result to see
    what was changed.
    """
    if to.lower() not in TARGETS:
        raise Error(f"A project can be converted to 'dsl' or to 'jags', not to {to!r}")
    folder, projects = Path(out).expanduser(), gather_each(sources, dialect_named(dialect))
    reports: dict[str, Report] = {}
    faults: dict[str, Error] = {}
    texts: dict[Path, str] = {}
    for name, project in projects.items():
        try:
            if isinstance(project, Error):
                raise project
            files, reports[name] = _convert(project, to.lower())
        except Error as fault:
            faults[name] = fault
            continue
        place = folder / name if len(projects) > 1 else folder
        reports[name].files = [place / file for file in files]
        texts |= {place / file: text for file, text in files.items()}
    if not reports:
        raise next(iter(faults.values()))
    read = [path for project in projects.values() if isinstance(project, Project) for path in project.files]
    _write(texts, folder, read, overwrite)
    if len(projects) == 1:
        return next(iter(reports.values()))
    return Report(files=list(texts), parts=reports, faults=faults)


def _convert(project: Project, to: str) -> tuple[dict[str, str], Report]:
    """The text of each new file, by name."""
    report = Report(notes=list(project.notes), sources=list(project.files))
    try:
        if project.lacking:
            raise project.lacking
        old = Model(project.program, merge(project.data), project.dialect)
    except Error as fault:
        if to != "dsl" or (project.data and not project.lacking):
            raise
        files = _without_data(project, fault, report)
    else:
        report_readings(project.program, old.dialect, report)
        _note_lost_text(old.bound.supplied, report)
        files = TARGETS[to](project, old, make_portable(old.bound, report), report)
    return files, report


def _note_lost_text(data: DataFile, report: Report) -> None:
    report.notes += [Note(f"{reason}, so it is left out") for reason in data.unusable.values()]
    for name, labels in data.labels.items():
        codes = ", ".join(f"{code} = {label}" for code, label in enumerate(labels[:10], 1))
        report.notes.append(Note(f"{name} is written as numbers: {codes}{', ...' * (len(labels) > 10)}"))


def _for_dsl(project: Project, old: Model, program: ir.Program, report: Report) -> dict[str, str]:
    files = {"model.bug": format_program(program), "data.json": to_json(old.bound.supplied.values)}
    written, data = parse(files["model.bug"], "model.bug"), parse_data(files["data.json"], "data.json")
    dialect = (old.dialect or "jags") if depends_on_dialect(program) else None
    new = Model(written, data, dialect or ("winbugs" if _has_cycle(old) else None))
    dialect = "winbugs" if _has_cycle(new) else dialect
    report.check = compare(old, new, possible_points(old), {}, exactly=True)
    if not project.data:
        report.notes.append(Note("no data were found, so run.py will sample the prior"))
    return files | _run_files(project, dialect, report)


def _without_data(project: Project, fault: Error, report: Report) -> dict[str, str]:
    """What the text alone allows. There is no data.json, so that run.py cannot run on half the data."""
    dialect = project.dialect or indicated(project.program)
    if not dialect and first_difference(project.program):
        raise fault
    report_readings(project.program, dialect, report)
    report.notes.append(Note(f"the data are missing: {fault.message}. {fault.hint}".strip(), fault.span))
    report.check = "Not checked, and bounds are as they were: convert again with the data to finish."
    program = reading(project.program, dialect or "jags")
    return {"model.bug": format_program(program)} | _run_files(project, dialect, report)


def _run_files(project: Project, dialect: ir.Dialect | None, report: Report) -> dict[str, str]:
    nodes = Nodes(project.program).stochastic
    starts = {
        f"inits{chain}.json": to_json({name: value for name, value in file.values.items() if name in nodes})
        for chain, file in enumerate(project.inits, 1)
    }
    options = {
        name: json.dumps(value, ensure_ascii=False) for name, value in project.sample_options().items()
    }
    if starts:
        options = {"inits": "[" + ", ".join(f'here / "{name}"' for name in starts) + "]"} | options
    if dialect:
        options["dialect"] = f'"{dialect}"'
        report.notes.append(Note("the model may still depend on its dialect, so run.py names it"))
    settings = project.settings
    if settings.burn_in and "warmup" not in options:
        report.notes.append(
            Note(f"a burn-in of {settings.burn_in} is too short to tune on: dsl picks its own")
        )
    if settings.updates:
        report.notes.append(
            Note(f"in place of {settings.updates:,} updates, dsl samples until it has converged")
        )
    lines = "".join(f"    {name}={value},\n" for name, value in options.items())
    return starts | {"run.py": RUN_FILE.format(options=lines)}


def _has_cycle(model: Model) -> bool:
    return any(factor.conditional for factor in model.bound.factors)


def _for_jags(project: Project, old: Model, program: ir.Program, report: Report) -> dict[str, str]:
    portable = Model(program, old.bound.supplied, old.dialect)
    if truncated := with_one_way_bounds_truncated(portable.bound, portable.roles, report):
        # The posterior is the same but the density is now normalised, so the check starts from here.
        old = portable = Model(truncated, old.bound.supplied, old.dialect)
    program, values, names = jags_project.translate(portable.bound, old.bound.supplied, report)
    files = {"model.bug": format_program(program), "data.R": to_r_dump(values)}
    new = Model(parse(files["model.bug"], "model.bug"), parse_data(files["data.R"], "data.R"), "jags")
    if not values:  # JAGS refuses a data file without any
        del files["data.R"]
    points = possible_points(old)
    report.check = compare(old, new, points, names, exactly=False)
    settings = jags_project.with_defaults(project.settings, len(project.inits))
    points = [unknowns_in(new, renamed(point, names)) for point in points]
    inits = [replace(file, values=renamed(file.values, names)) for file in project.inits]
    for chain, start in enumerate(jags_project.starts(new, points, inits, settings.chains or 1, report), 1):
        files[f"inits{chain}.R"] = to_r_dump(start)
    unknowns = [name for name in (points or [{}])[0] if name not in values]
    monitors = [names.get(name, name) for name in settings.monitors] or unknowns
    return files | {"run.cmd": jags_project.script(files, replace(settings, monitors=monitors))}


TARGETS = {"dsl": _for_dsl, "jags": _for_jags}


def _write(texts: dict[Path, str], folder: Path, sources: list[Path], overwrite: bool) -> None:
    """A source is never replaced: the new files leave out whatever the model does not use."""
    check_outputs(texts, sources)
    present = [path for path in texts if os.path.lexists(path)]
    if present and not overwrite:
        names = ", ".join(path.relative_to(folder).as_posix() for path in present)
        raise Error(
            f"Nothing was written: {folder} already has {names}",
            hint="Choose another folder, or pass --overwrite (overwrite=True).",
        )
    with ExitStack() as stack:  # no file takes its place before all are complete
        for path, text in texts.items():
            stack.enter_context(replacing(path)).write(text)
