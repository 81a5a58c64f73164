"""Sort the files on a command line, in any order, into the model, its data and starting values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dsl.cli.common import tell
from dsl.grammar.errors import Error
from dsl.grammar.files import read_text, recording_reads

if TYPE_CHECKING:
    from dsl.inputs import Sources

INITS_NAME = re.compile(r"inits|(?<![a-z])init(?![a-z])|\.in$", re.IGNORECASE)
DATA_SUFFIXES = {".json", ".csv", ".tsv", ".xlsx", ".xls", ".npz", ".mat", ".rdata", ".rda", ".rds"}


@dataclass(frozen=True)
class Files:
    sources: "Sources"
    inits: list[str]
    has_data: bool  # whether any were named
    read: list[Path]  # every input, with those that a script or a folder brought in


def read_files(names: Sequence[str], inits: Sequence[str] | None, dialect: str | None) -> Files:
    from dsl.inputs import read_sources

    models = [position for position, name in enumerate(names) if holds_model(name)]
    # `dsl sample retention retention` names a model in the library, and then the library's data.
    models = [position for position in models if Path(names[position]).expanduser().exists()] or models[:1]
    models = models or [next((position for position, name in enumerate(names) if _is_code(name)), 0)]
    data, starts = split_off_inits([name for position, name in enumerate(names) if position not in models])
    starts += inits or ()
    model = names[models[0]] if len(models) == 1 else [names[position] for position in models]
    with recording_reads() as read:
        sources = read_sources(model, data or None, dialect)
    return Files(sources, starts, bool(data), [*read, *map(Path, starts)])


def split_off_inits(names: list[str]) -> tuple[list[str], list[str]]:
    """In `dsl sample model.txt data.txt inits.txt`, starting values must not pass for observations."""
    starts = [name for name in names if INITS_NAME.search(Path(name).name)]
    if starts:
        tell(f"Taken as starting values, not as data: {', '.join(starts)}")
    return [name for name in names if name not in starts], starts


def holds_model(name: str) -> bool:
    """Whether a path is a model or a project. A bare name is a library model before it is library data."""
    from dsl.inputs import located

    path = located(name, ".bug").expanduser()
    if path.is_dir() or path.suffix.lower() == ".bug":
        return True
    if not (text := _text_of(path)):
        return False
    from dsl.legacy.sources import documents, scripts

    code = re.sub("#.*", "", text)
    return bool(documents.MODEL.search(code) or scripts.is_script(code))


def _is_code(name: str) -> bool:
    """Whether a file is a program in R, MATLAB or Python, which may run a model that is kept elsewhere."""
    from dsl.legacy.sources.r_code import is_r_code

    return name.endswith((".py", ".m")) or is_r_code(_text_of(Path(name).expanduser()))


def _text_of(path: Path) -> str:
    if path.suffix.lower() in DATA_SUFFIXES or not path.is_file():  # a pipe can be read only once
        return ""
    try:
        return read_text(path)
    except Error:  # it is binary, and reading it as data will tell of what kind
        return ""
