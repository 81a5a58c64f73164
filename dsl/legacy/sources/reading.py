"""Tells what kind of source a file is, and passes it to the right reader."""

import re
from dataclasses import replace
from pathlib import Path

from dsl.grammar import ir
from dsl.grammar.data import DataFile, read_data_file
from dsl.grammar.errors import Error, Source, Span
from dsl.grammar.files import read_text
from dsl.legacy.sources.documents import MODEL, label_of, read_document
from dsl.legacy.sources.matlab_code import is_matlab_code, read_matlab_code
from dsl.legacy.sources.pasting import as_typed
from dsl.legacy.sources.project import Findings, Note, Values
from dsl.legacy.sources.r_code import is_r_code, read_r_code
from dsl.legacy.sources.run_file import read_run_file
from dsl.legacy.sources.scripts import is_script, read_script

TABLES = {".json", ".csv", ".tsv", ".xlsx", ".xls", ".ods", ".npz", ".mat", ".rdata", ".rda", ".rds"}
TEXTS = {".odc", ".txt", ".bug", ".bugs", ".jag", ".jags", ".mod", ".model", ".r", ".cmd", ".script"}
TEXTS |= {".dat", ".data", ".dump", ".in", ".ini", ".init", ".inits", ".cp", ""}
R_DUMP = re.compile(r"(\s|#.*)*+[\"'`]?[\w.]+[\"'`]?\s*(<-|=)")
LIKE_DATA = re.compile(r"\blist\s*\(|^[ \t]*[\w.]+\[ *[],]|^[\"'`]?[\w.]+[\"'`]? *<-", re.MULTILINE)


def holds_a_project(text: str) -> bool:
    """Whether a text that is not a plain model is worth reading as a document or a script."""
    is_code = is_script(text) or is_r_code(text) or is_matlab_code(text) or "dsl.sample" in text
    return is_code or bool(MODEL.search(text))


def read_file(path: Path, dialect: ir.Dialect | None) -> list[Findings]:
    """What a file holds. Only a script of several models gives more than one."""
    suffix = path.suffix.lower()
    found = Findings()
    if suffix not in TABLES:
        source = Source(str(path), read_text(path))
        if not source.text.strip():
            raise Error(f"{source.name} is empty")
        if runs := _read_code(source, suffix):
            return runs
        if MODEL.search(source.text) or not R_DUMP.match(source.text):
            found = replace(read_document(source, dialect), dialect="winbugs" if suffix == ".odc" else None)
    if found.models:
        return [found]
    if len(found.unsorted) < 2:
        heading = found.unsorted[0].label if found.unsorted else None
        found = Findings(unsorted=[Values(read_data_file(path, dialect), str(path), heading)])
    # A file's name speaks for the starting values of all the chains in it, but only for the first data.
    label = "inits" if suffix == ".in" else label_of(path.name)
    covered = len(found.unsorted) if label == "inits" else 1
    found.unsorted[:covered] = [
        replace(values, label=values.label or label) for values in found.unsorted[:covered]
    ]
    return [found]


def _read_code(source: Source, suffix: str) -> list[Findings]:
    """Nothing, if the text is no script or program."""
    if suffix == ".py":
        return [read_run_file(source)]
    if suffix == ".m" or (suffix != ".r" and is_matlab_code(source.text)):
        return read_matlab_code(source)
    code = replace(source, text=as_typed(source.text))
    if is_script(code.text) and (runs := read_script(source)):
        return runs
    if suffix == ".odc" or not (is_r_code(code.text) or (suffix == ".r" and "~" in code.text)):
        return []
    runs = read_r_code(code)
    if not runs and is_r_code(code.text) and not MODEL.search(source.text):
        raise Error(f"{source.name} is R code that neither holds a model nor runs one")
    return runs


def read_model_file(path: Path, notes: list[Note]) -> list[Source]:
    """The model in a file that a script names, or else the whole text for the parser to judge."""
    source = Source(str(path), read_text(path))
    found = _read_code(source, path.suffix.lower()) or [read_document(source, None)]
    notes += found[0].notes
    return [model for part in found for model in part.models] or [source]


def read_values_file(path: Path, dialect: ir.Dialect | None, named_at: Span) -> list[DataFile]:
    """The contents of a file that a script names as data or as starting values."""
    found = read_file(path, dialect)[0]
    if found.models or not found.unsorted:
        raise Error(f"{path.name} should hold data or starting values, and nothing else", named_at)
    return [values.content for values in found.unsorted]


def read_folder(folder: Path, dialect: ir.Dialect | None) -> dict[Path, list[Findings]]:
    """A folder's script, which says what else to use, or else every model and data file in it."""
    files: dict[Path, list[Findings]] = {}
    faults = []
    for path in sorted(folder.iterdir(), key=_natural_order):
        is_known = path.suffix.lower() in TEXTS | TABLES or path.name == "run.py"
        if is_known and path.is_file() and not path.name.startswith((".", "~")):
            try:
                files[path.resolve()] = read_file(path, dialect)
            except Error as fault:
                if _is_meant_as_data(path):
                    faults.append(fault)
                files[path.resolve()] = [Findings(notes=[Note(f"{path} is left out: {fault.message}")])]
    scripts = {path: runs for path, runs in files.items() if runs[0].settings}
    if scripts and all(_is_complete(runs[0]) for runs in scripts.values()):
        return scripts
    if faults:
        raise faults[0]
    return files


def _natural_order(path: Path) -> str:
    """inits2 comes before inits10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), path.name)


def _is_complete(run: Findings) -> bool:
    return bool(run.models or run.references) and not run.computed


def _is_meant_as_data(path: Path) -> bool:
    """Whether a file that cannot be read is more than a log or a read-me, so that it must not be skipped."""
    if path.suffix.lower() in TABLES | {".dat", ".dump"}:
        return True
    text = "" if path.suffix == "" else read_text(path)
    return not is_r_code(text) and (label_of(path.name) == "data" or bool(LIKE_DATA.search(text)))
