"""What an R file spells out: models, paths, lists of literals, and the files that it writes."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np

from dsl.grammar.data import parse_data
from dsl.grammar.errors import Error, Source
from dsl.legacy.sources.documents import MODEL, read_document
from dsl.legacy.sources.locating import UNKNOWN_FOLDER
from dsl.legacy.sources.project import excerpt
from dsl.legacy.sources.r_variables import R_TOKEN, Variables
from dsl.legacy.sources.tokens import Call, Code, as_call, as_string, calls_in, span_of, tokenize, walk

Arguments = dict[str, Code]
Entries = dict[str, np.ndarray | None]  # None for a value that R computes

# Functions that write text to a file, with the parameters for the text and for the file.
WRITERS = {"cat": "... file", "writeLines": "text con", "write": "x file", "write.model": "model con"}
READERS = {*WRITERS, "sink", "textConnection", "setwd", "list", "print", "str", "file.path", "here", "paste0"}
READERS |= {"length", "nrow", "ncol", "dim", "c", "rep", "seq", "matrix", "array", "cbind", "rbind"}
READERS |= {"sum", "mean", "sd", "min", "max", "log", "sqrt", "round", "runif", "rnorm", "rbinom"}
AXES = {"nrow": 0, "ncol": 1}
PROJECT_MARKERS = (".here", "*.Rproj", "DESCRIPTION", ".git")  # by which `here` knows a project's top folder


def bind(call: Call, parameters: str) -> Arguments:
    """Match arguments as R does: by name, by the start of a name, then by position."""
    names, bound = parameters.split(), {}
    for tag, value in call.arguments:
        if tag:
            bound[tag if tag in names else next((name for name in names if name.startswith(tag)), tag)] = (
                value
            )
    free = [name for name in names if name not in bound]
    return bound | dict(zip(free, (value for tag, value in call.arguments if not tag), strict=False))


def _as_model(code: Code) -> Source | None:
    """The model, if the code is one: a string, a function as R2WinBUGS takes it, or a `nimbleCode` block."""
    if not code:
        return None
    span = span_of(code)
    if (call := as_call(code)) and call.function == "nimbleCode":
        return excerpt(span.source, code[0].span.end - len("nimbleCode"), span.end)
    if [token.text for token in code] == ["function", "(", "{"] and not code[1].inside:
        body = excerpt(span.source, code[2].span.start, span.end).text
        is_model = re.search(r"~\s*d[\w.]+\s*\(", body) and all(
            token.kind != "string" for token in walk(code)
        )
        return Source(span.source.name, body.replace("{", "model {", 1)) if is_model else None
    if MODEL.search(as_string(code) or "") and "}" in span.text:
        escaped = excerpt(span.source, span.start + 1, span.end - 1).text
        text = re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), escaped)
        return next(iter(read_document(Source(span.source.name, text), None).models), None)
    return None


def _as_literal(code: Code) -> np.ndarray | None:
    """Numbers that the data reader can read. T is more often a variable than TRUE, so it is not trusted."""
    words = " ".join('"' if token.kind == "string" else token.text for token in walk(code))
    if not code or {'"', "T", "F"} & set(re.sub("byrow = [TF]", "", words).split()):
        return None
    try:
        return parse_data(f"the.literal <- {span_of(code).text}", "R").values.get("the.literal")
    except Error:
        return None


@dataclass
class _WrittenFile:
    path: str | Code  # the code that computes it, where it is not spelt out
    position: int
    parts: list[Code] = field(default_factory=list)


class RFile:
    """What the whole file says: its calls, its variables, and the files that it writes."""

    def __init__(self, source: Source, readers: set[str]) -> None:
        """`readers` are further functions that are known to change no variable."""
        code = tokenize(source, R_TOKEN)
        self.folder = Path(source.name).resolve().parent
        self.calls = list(calls_in(code))
        self.variables = Variables(
            code, READERS | readers, lambda part: len(part) > 1 and bool(_as_model(part))
        )
        self.written = self._written_files()

    def _written_files(self) -> list[_WrittenFile]:
        files: list[_WrittenFile] = []
        sink = None  # where `cat` writes by default
        for call in self.calls:
            if call.function == "sink":
                target = bind(call, "file").get("file")
                sink = _WrittenFile(self.file_key(target), call.span.start) if target else None
                files += [sink] if sink else []
            elif call.function in WRITERS:
                text, file = WRITERS[call.function].split()
                given = bind(call, "" if text == "..." else f"{text} {file}")
                unnamed = [value for tag, value in call.arguments if not tag]
                parts = unnamed if text == "..." else [given.get(text, ())]
                if file in given:
                    key = self.file_key(given[file])
                    is_added = "append" in given and given["append"][0].text not in ("F", "FALSE")
                    before = self._last_written(files, key, call.span.start) if is_added else None
                    files.append(_WrittenFile(key, call.span.start, (before.parts if before else []) + parts))
                elif sink:
                    sink.parts += parts
        return files

    @staticmethod
    def _last_written(files: list[_WrittenFile], key: str | Code, position: int) -> _WrittenFile | None:
        return next((file for file in reversed(files) if file.path == key and file.position < position), None)

    def written_to(self, code: Code) -> _WrittenFile | None:
        return self._last_written(self.written, self.file_key(code), code[0].span.start)

    def file_key(self, code: Code) -> str | Code:
        code = self.variables.resolved(code)
        if (call := as_call(code)) and call.function == "file" and call.arguments:
            return self.file_key(call.arguments[0][1])
        return self.path(code) or code

    def models(self) -> list[tuple[str, Source]]:
        """Every model in the file, with the name of its variable or of its file."""
        named = [(name, self.model(value)) for name, value in self.variables.assignments]
        for file in self.written:
            name = PureWindowsPath(file.path).stem if isinstance(file.path, str) else ""
            named.append((name, self.model(*file.parts)))
        named[:0] = [("", _as_model(call.code)) for call in self.calls if call.function == "nimbleCode"]
        return [(name, model) for name, model in named if model]

    def model(self, *parts: Code) -> Source | None:
        """A model that is put together from several parts is not read."""
        if len(parts) != 1:
            return None
        code = self.variables.resolved(parts[0])
        if (call := as_call(code)) and call.function in ("textConnection", "paste", "paste0", "c"):
            return self.model(*(value for tag, value in call.arguments if not tag))
        return _as_model(code)

    def path(self, code: Code) -> str | None:
        """A string, or strings joined by `file.path`, `here` or `paste0`, perhaps after a computed folder."""
        code = self.variables.resolved(code)
        if not (call := as_call(code)):
            return (as_string(code) or "").replace("\\\\", "\\") or None
        if call.function == "getwd":
            return "."
        if call.function not in ("file.path", "here", "paste0"):
            return None
        parts = [self.path(value) for tag, value in call.arguments if not tag]
        if call.function == "here":
            parts.insert(0, self._top_folder())
        elif call.function == "file.path" and len(parts) > 1:
            parts[0] = parts[0] or UNKNOWN_FOLDER
        known = [part for part in parts if part]
        return ("" if call.function == "paste0" else "/").join(known) if known == parts else None

    def _top_folder(self) -> str:
        for steps, folder in enumerate([self.folder, *self.folder.parents]):
            if any(any(folder.glob(marker)) for marker in PROJECT_MARKERS):
                return "/".join([".."] * steps) or "."
        return UNKNOWN_FOLDER

    def reference(self, code: Code) -> str | None:
        """A path as seen from the script's folder."""
        if not (path := self.path(code)):
            return None
        if (call := as_call(self.variables.resolved(code))) and call.function == "here":
            return path
        moves = [
            call for call in self.calls if call.function == "setwd" and call.span.end <= code[0].span.start
        ]
        folders = [self.path(bind(call, "dir").get("dir", ())) or UNKNOWN_FOLDER for call in moves]
        return str(PureWindowsPath(*folders, path))

    def numbers(self, code: Code) -> np.ndarray | None:
        """A literal that is plainly final, or its `length`, `nrow` or `ncol`."""
        code = self.variables.resolved(code)
        call = as_call(code)
        if not call or call.function not in ("length", *AXES) or len(call.arguments) != 1:
            return _as_literal(code)
        array = _as_literal(self.variables.resolved(call.arguments[0][1]))
        if array is None or (call.function in AXES and array.ndim < 2):
            return None
        return np.array(array.shape[AXES[call.function]] if call.function in AXES else array.size, float)

    def strings(self, code: Code) -> list[str]:
        """Those in `"a"`, `c("a", "b")` or `list("a", "b")`."""
        code = self.variables.resolved(code)
        call = as_call(code)
        items = call.arguments if call and call.function in ("c", "list") else [(None, code)]
        strings = [as_string(value) or "" for _, value in items]
        return strings if all(strings) else []

    def entries(self, code: Code) -> Entries | None:
        """Those of a named list, if at least their names are spelt out."""
        call = as_call(self.variables.resolved(code))
        if not call or call.function != "list" or not all(tag for tag, _ in call.arguments):
            return None
        return {str(tag): self.numbers(value) for tag, value in call.arguments}
