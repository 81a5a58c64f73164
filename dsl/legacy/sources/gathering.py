"""Reads each source in the way that suits it, and joins what they hold into projects."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from dsl.grammar import ir
from dsl.grammar.data import DataFile, merge
from dsl.grammar.errors import Error, Source, suggestion
from dsl.grammar.files import FilePath
from dsl.grammar.parser import parse
from dsl.legacy.sources.locating import locate
from dsl.legacy.sources.project import Findings, Note, Project, Reference, Settings, latest
from dsl.legacy.sources.reading import read_file, read_folder, read_model_file, read_values_file
from dsl.legacy.sources.roles import sort_values

Paths = FilePath | Iterable[FilePath]

SAVING_DATA = {
    "R": 'In R, save the list of data with dput(the_list, "data.txt"), and name that file as well.',
    "MATLAB": "In MATLAB, save the data with save('data.mat', '-struct', 'the_struct'), and name that file "
    "as well. Or run the script as it is, with dsl in JAGS's place: see `dsl clients --help`.",
}


def gather(paths: Paths, dialect: ir.Dialect | None = None) -> Project:
    """The model in some files and folders, with its data, starting values and settings.

    Of a script that runs several models, it is the first.
    """
    sources = _Sources(paths, dialect)
    if len(sources.runs) > 1 and not sources.runs[0].settings:
        raise _several_models([model for run in sources.runs for model in run.models])
    project = sources.project(sources.runs[0])
    if project.lacking:
        raise project.lacking
    if len(sources.runs) > 1:
        note = Note(
            f"{sources.script} has {len(sources.runs)} models, and this is the first: see `dsl convert`"
        )
        return replace(project, notes=(*project.notes, note))
    return project


def gather_each(paths: Paths, dialect: ir.Dialect | None = None) -> dict[str, Project | Error]:
    """A project for each model of a script, or why there is none, under a name that is fit for a folder."""
    sources = _Sources(paths, dialect)
    projects: dict[str, Project | Error] = {}
    for run in sources.runs:
        name = stem = re.sub(r"[^\w.-]+", "-", run.name).strip(".-")[:60] or "model"
        copies = 1
        while name.lower() in map(str.lower, projects):
            copies += 1
            name = f"{stem}-{copies}"
        try:
            projects[name] = sources.project(run)
        except Error as fault:
            projects[name] = fault
    return projects


class _Sources:
    """The files that the user gave. At most one is a script, which says what else to use and how."""

    def __init__(self, paths: Paths, dialect: ir.Dialect | None) -> None:
        given = [
            Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
        ]
        self.where, self.dialect = " and ".join(map(str, given)) or "the sources", dialect
        self.named = [path for path in given if not path.is_dir()]
        files = {path.resolve(): read_file(path, dialect) for path in self.named}
        for folder in filter(Path.is_dir, given):
            files |= {
                path: found for path, found in read_folder(folder, dialect).items() if path not in files
            }
        scripts = [path for path, found in files.items() if len(found) > 1 or found[0].settings]
        if len(scripts) > 1:
            names = ", ".join(path.name for path in scripts)
            raise Error(f"There are several scripts: {names}", hint="Name the one to use.")
        self.script = scripts[0] if scripts else None
        self.runs = files.pop(self.script) if self.script else [Findings()]
        self.others = {path: found[0] for path, found in files.items()}

    def project(self, run: Findings) -> Project:
        if run.fault:
            raise run.fault
        dialect = self.dialect or run.dialect
        followed = self._follow(run, self.script.parent, dialect) if self.script else []
        # A file that one run of the script names is not for the others.
        references = [reference for other in self.runs if other is not run for reference in other.references]
        spoken_for = {PureWindowsPath(reference.path).name.lower() for reference in references}
        others = {
            path: found
            for path, found in self.others.items()
            if path not in followed and path.name.lower() not in spoken_for
        }
        project = _join([run, *others.values()], self.where, dialect)
        files = [*([self.script] if self.script else []), *followed, *others]
        return replace(project, files=tuple(dict.fromkeys(files)))

    def _follow(self, run: Findings, folder: Path, dialect: ir.Dialect | None) -> list[Path]:
        """Add to the run what the files that it names hold, and return those files."""
        followed: list[Path] = []
        inits: dict[int, list[DataFile]] = {}
        for reference, path in zip(run.references, locate(run.references, folder, self.named), strict=True):
            if path is None:
                _report_missing(reference, folder, run.notes)
                continue
            followed.append(path.resolve())
            if not followed[-1].is_relative_to(folder) and followed[-1] not in self.others:
                run.notes.append(
                    Note(f"{followed[-1]} is read, from outside the script's folder", reference.span)
                )
            if reference.role == "model":
                run.models += read_model_file(path, run.notes)
            elif reference.role == "data":
                run.data += read_values_file(path, dialect, reference.span)
            else:
                inits.setdefault(reference.chain, []).extend(read_values_file(path, dialect, reference.span))
        if run.dialect == "jags":  # WinBUGS lets two files share an array, and JAGS takes the later one's
            run.data = latest(run.data)
        run.inits += [merge(latest(inits[chain])) for chain in sorted(inits)]
        return followed


def _report_missing(reference: Reference, folder: Path, notes: list[Note]) -> None:
    written = PureWindowsPath(reference.path)
    if reference.role == "inits":
        notes.append(Note(f"there is no file {written.name}; starting values are not needed", reference.span))
        return
    entries = os.listdir(folder)
    if written.name.lower() in map(str.lower, entries):
        hint = f"The {written.name} beside the script may be another one. If it is this one, name it as well."
        raise Error(f"there is no file {written.as_posix()}", reference.span, hint)
    hint = suggestion(written.name, entries) or "Put it beside the script, or name it as well."
    raise Error(f"there is no file {written.name} in {folder}", reference.span, hint)


def _join(sources: list[Findings], where: str, dialect: ir.Dialect | None) -> Project:
    program = _only_model([model for found in sources for model in found.models], where)
    notes = [note for found in sources for note in found.notes]
    data = [file for found in sources for file in found.data]
    inits = [file for found in sources for file in found.inits]
    sort_values(program, [values for found in sources for values in found.unsorted], data, inits, notes)
    lacking = _lacking(program, sources, data)
    settings = next((found.settings for found in sources if found.settings), Settings())
    settings = replace(settings, monitors=_known_monitors(program, settings.monitors, notes))
    dialect = dialect or next((found.dialect for found in sources if found.dialect and found.models), None)
    return Project(program, tuple(data), tuple(inits), settings, dialect, tuple(notes), lacking)


def _only_model(models: list[Source], where: str) -> ir.Program:
    if not models:
        raise Error(
            f"There is no model in {where}", hint="A model starts with `model {`; a Doodle has no text."
        )
    programs: list[ir.Program] = []
    for model in models:
        if (program := parse(model.text, model.name)) not in programs:
            programs.append(program)
    if len(programs) > 1:
        raise _several_models([program.source for program in programs])
    return programs[0]


def _several_models(models: list[Source]) -> Error:
    blank_lines = [len(model.text) - len(model.text.lstrip("\n")) for model in models]
    places = [f"{model.name}, line {blank + 1}" for model, blank in zip(models, blank_lines, strict=True)]
    return Error(
        f"There are {len(models)} different models: {'; '.join(places)}",
        hint="Name the files to use, after copying the model that you want to a file of its own.",
    )


def _lacking(program: ir.Program, sources: list[Findings], data: list[DataFile]) -> Error | None:
    """Without its data an observed node would pass for an unknown, and the prior for the posterior."""
    supplied = {name for file in data for name in file.values}
    needed = ir.names(*ir.expressions(program)) - supplied
    for found in sources:
        missing = [name for name in found.computed if name in needed or not (name or supplied)]
        if missing:
            return Error(
                f"only running this {found.language} file would give {', '.join(missing) or 'the data'}",
                found.computed[missing[0]],
                SAVING_DATA[found.language],
            )
    return None


def _known_monitors(program: ir.Program, monitors: list[str], notes: list[Note]) -> list[str]:
    relations = (relation for relation, _ in ir.relations(program.model))
    nodes = {
        "deviance",
        *(relation.target.name for relation in relations if not isinstance(relation, ir.Constrain)),
    }
    names = list(dict.fromkeys(monitor.partition("[")[0].strip() for monitor in monitors))
    notes += [
        Note(f"the monitor {name} is no node of the model, and is left out")
        for name in names
        if name not in nodes
    ]
    return [name for name in names if name in nodes]
