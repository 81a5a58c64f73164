"""Reads each source in the way that suits it, and joins what they hold into one project."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from dsl.grammar import ir
from dsl.grammar.data import DataFile, read_data_file
from dsl.grammar.errors import Error, Source, suggestion
from dsl.grammar.files import FilePath, read_text
from dsl.grammar.parser import parse
from dsl.legacy.sources import scripts
from dsl.legacy.sources.documents import MODEL, label_of, read_document
from dsl.legacy.sources.pasting import as_typed
from dsl.legacy.sources.project import Findings, Note, Project, Reference, Settings, Values
from dsl.legacy.sources.r_code import is_r_code, read_r_code
from dsl.legacy.sources.roles import sort_values

TABLES = {".json", ".csv", ".tsv", ".xlsx", ".xls", ".ods", ".npz", ".mat", ".rdata", ".rda", ".rds"}
TEXTS = {".odc", ".txt", ".bug", ".bugs", ".jag", ".jags", ".mod", ".model", ".r", ".cmd", ".script"}
TEXTS |= {".dat", ".data", ".dump", ".in", ".ini", ".init", ".inits", ".cp", ""}
R_DUMP = re.compile(r"(\s|#.*)*+[\"'`]?[\w.]+[\"'`]?\s*(<-|=)")
LIKE_DATA = re.compile(r"\blist\s*\(|^[ \t]*[\w.]+\[ *[],]|^[\"'`]?[\w.]+[\"'`]? *<-", re.MULTILINE)


def gather(
    paths: FilePath | Iterable[FilePath], dialect: ir.Dialect | None = None, *, needs_data: bool = True
) -> Project:
    """The one model in some files and folders, with its data, starting values and settings."""
    named = [Path(each).expanduser() for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    files = {path.resolve(): _read(path, dialect) for path in named if not path.is_dir()}
    for folder in filter(Path.is_dir, named):
        files = files | {
            path: found for path, found in _read_folder(folder, dialect).items() if path not in files
        }
    runs = [path for path, found in files.items() if found.settings]
    if len(runs) > 1:
        raise Error(
            f"There are several scripts: {', '.join(p.name for p in runs)}", hint="Name the one to use."
        )
    sources = [*files.values()]
    if runs:
        script = files[runs[0]]
        dialect = dialect or script.dialect
        others, followed = dict(files), []
        for reference in script.references:
            if path := _locate(reference, runs[0].parent, files):
                others.pop(path.resolve(), None)
                followed.append(_follow(path, reference, dialect))
            else:
                _report_missing(reference, runs[0].parent, script.notes)
        sources = [*others.values(), *followed]
    project = _join(sources, " and ".join(map(str, named)) or "the sources", dialect)
    if project.lacking and needs_data:
        raise project.lacking
    return project


def _read(path: Path, dialect: ir.Dialect | None) -> Findings:
    suffix = path.suffix.lower()
    found = (
        Findings() if suffix in TABLES else _read_text(Source(str(path), read_text(path)), suffix, dialect)
    )
    if found.models or found.settings:
        return found
    if len(found.unsorted) < 2:
        heading = found.unsorted[0].label if found.unsorted else None
        found = Findings(unsorted=[Values(read_data_file(path, dialect), str(path), heading)])
    label = "inits" if suffix == ".in" else label_of(path.name)
    covered = len(found.unsorted) if label == "inits" else 1
    found.unsorted[:covered] = [replace(each, label=each.label or label) for each in found.unsorted[:covered]]
    return found


def _read_text(source: Source, suffix: str, dialect: ir.Dialect | None) -> Findings:
    if not source.text.strip():
        raise Error(f"{source.name} is empty")
    if suffix == ".py":
        return scripts.read_run_file(source)
    code = replace(source, text=as_typed(source.text))
    if scripts.is_script(code.text):
        return scripts.read_script(code)
    if suffix != ".odc" and (is_r_code(code.text) or suffix == ".r"):
        found = read_r_code(code)
        if found.models or found.settings:
            return found
        if is_r_code(code.text) and not MODEL.search(source.text):
            raise Error(f"{source.name} is R code that neither holds a model nor runs one")
    if R_DUMP.match(source.text) and not MODEL.search(source.text):
        return Findings()
    return replace(read_document(source, dialect), dialect="winbugs" if suffix == ".odc" else None)


def _read_folder(folder: Path, dialect: ir.Dialect | None) -> dict[Path, Findings]:
    """A folder's script, which says what else to use, or else every model and data file in it."""
    files: dict[Path, Findings] = {}
    faults = []
    for path in sorted(folder.iterdir(), key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(9), each.name)):
        is_known = path.suffix.lower() in TEXTS | TABLES or path.name == "run.py"
        if is_known and path.is_file() and not path.name.startswith((".", "~")):
            try:
                files[path.resolve()] = _read(path, dialect)
            except Error as fault:
                if _is_meant_as_data(path):
                    faults.append(fault)
                files[path.resolve()] = Findings(notes=[Note(f"{path} is left out: {fault.message}")])
    runs = {path: found for path, found in files.items() if found.settings}
    if runs and not any(found.computed or not (found.models or found.references) for found in runs.values()):
        return runs
    if faults:
        raise faults[0]
    return files


def _is_meant_as_data(path: Path) -> bool:
    """Whether a file that cannot be read is more than a log or a read-me, so that it must not be skipped."""
    if path.suffix.lower() in TABLES | {".dat", ".dump"}:
        return True
    text = "" if path.suffix == "" else read_text(path)
    return not is_r_code(text) and (label_of(path.name) == "data" or bool(LIKE_DATA.search(text)))


def _locate(reference: Reference, folder: Path, given: Iterable[Path]) -> Path | None:
    """A file whose path was written on another computer: try ever shorter tails of it, in any letter case."""
    written = PureWindowsPath(reference.path)
    parts = written.parts[bool(written.anchor) :]
    candidates = [Path(written.as_posix())] if written.root else []
    candidates += [folder.joinpath(*parts[start:]) for start in range(len(parts))]
    names = [written.name.lower() + suffix for suffix in ("", ".odc", ".txt")]
    for candidate in candidates:
        if os.path.isfile(candidate):
            return candidate
        for path in sorted(candidate.parent.iterdir()) if os.path.isdir(candidate.parent) else ():
            if path.name.lower() in names and path.is_file():
                return path
    return next((path for path in given if path.name.lower() in names), None)


def _report_missing(reference: Reference, folder: Path, notes: list[Note]) -> None:
    name = PureWindowsPath(reference.path).name
    if reference.role != "inits":
        hint = suggestion(name, os.listdir(folder)) or "Put it beside the script, or name it as well."
        raise Error(f"there is no file {name} in {folder}", reference.span, hint)
    notes.append(Note(f"there is no file {name}; starting values are not needed", reference.span))


def _follow(path: Path, reference: Reference, dialect: ir.Dialect | None) -> Findings:
    found = _read(path, dialect)
    if reference.role == "model":
        return Findings(models=found.models or [Source(str(path), read_text(path))], notes=found.notes)
    contents = [each.content for each in found.unsorted]
    if found.models or not contents:
        raise Error(f"{path.name} should hold {reference.role} and nothing else", reference.span)
    return Findings(data=contents) if reference.role == "data" else Findings(inits=contents)


def _join(sources: list[Findings], where: str, dialect: ir.Dialect | None) -> Project:
    program = _only_model([model for found in sources for model in found.models], where)
    notes = [note for found in sources for note in found.notes]
    data = [file for found in sources for file in found.data]
    inits = [file for found in sources for file in found.inits]
    sort_values(program, [each for found in sources for each in found.unsorted], data, inits, notes)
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
        places = [f"{p.source.name}, line {p.model[0].span.line if p.model else 1}" for p in programs]
        raise Error(
            f"There are {len(programs)} different models: {'; '.join(places)}",
            hint="Name the files to use, after copying the model that you want to a file of its own.",
        )
    return programs[0]


def _lacking(program: ir.Program, sources: list[Findings], data: list[DataFile]) -> Error | None:
    """Without its data an observed node would pass for an unknown, and the prior for the posterior."""
    supplied = {name for file in data for name in file.values}
    needed = ir.names(*ir.expressions(program)) - supplied
    for found in sources:
        missing = [name for name in found.computed if name in needed or not (name or supplied)]
        if missing:
            return Error(
                f"only running this R file would give {', '.join(missing) or 'the data'}",
                found.computed[missing[0]],
                'In R, save the list of data with dput(the_list, "data.txt"), and name that file as well.',
            )
    return None


def _known_monitors(program: ir.Program, monitors: list[str], notes: list[Note]) -> list[str]:
    relations = (each for each, _ in ir.relations(program.model) if not isinstance(each, ir.Constrain))
    nodes = {"deviance", *(each.target.name for each in relations)}
    names = list(dict.fromkeys(each.partition("[")[0].strip() for each in monitors))
    notes += [
        Note(f"the monitor {name} is no node of the model, and is left out")
        for name in names
        if name not in nodes
    ]
    return [name for name in names if name in nodes]
