"""Reads an R file that calls WinBUGS or JAGS: its model, its settings, and whatever data it spells out."""

import re
from dataclasses import dataclass, replace

import numpy as np

from dsl.grammar.data import DataFile, parse_data, to_r_dump
from dsl.grammar.data.r_syntax import NAME
from dsl.grammar.errors import Error, Source
from dsl.grammar.ir import Dialect
from dsl.legacy.sources.documents import MODEL, closing, read_document
from dsl.legacy.sources.project import Findings, Note, Reference, Settings, excerpt
from dsl.legacy.sources.r_text import Piece

Arguments = dict[str, Piece]


@dataclass(frozen=True)
class Runner:
    """An R function that runs a model: its leading parameters in order, and its default number of chains."""

    dialect: Dialect
    parameters: str
    chains: int | None


_BUGS = "data inits parameters.to.save model.file n.chains n.iter n.burnin n.thin"
RUNNERS = {
    "bugs": Runner("winbugs", _BUGS, None),
    "openbugs": Runner("winbugs", _BUGS, None),
    **dict.fromkeys(["jags", "jags.parallel", "jags.basic", "autojags"], Runner("jags", _BUGS, None)),
    "jags.model": Runner("jags", "file data inits n.chains n.adapt", 1),
    "run.jags": Runner("jags", "model monitor data n.chains inits burnin sample adapt", None),
}
SAMPLERS = ("coda.samples", "jags.samples")
# After one of these, any variable may hold anything.
UNTRACKED = r"(?<![\w.$])(?:source|load|assign|attach|list2env|data|eval)\s*\("
R_ONLY = re.compile(
    r"(?<![\w.])(library|require|setwd|source|rm|cat|sink|writeLines|print|plot|par|bugs|jags|jags\.model)\("
    r"|(<-|=)\s*function\s*\("
)
SAVE_MODEL = "In R, write the finished model to a file, and name that file instead."
# The mask has emptied every string, and T is more often a variable than TRUE.
NOT_LITERAL = re.compile(r'"|(?<![\w.])[TF](?![\w.])')
SIZES = {"length": lambda x: x.size, "nrow": lambda x: x.shape[0], "ncol": lambda x: x.shape[1]}


def is_r_code(text: str) -> bool:
    """Whether a text calls something that neither a model nor a data file would."""
    return bool(R_ONLY.search(re.sub("#.*", "", text)))


def read_r_code(source: Source) -> Findings:
    """Follows the statements down to the first run of a model."""
    reader = _Reader()
    statements = list(Piece.whole(source).split("\n;"))
    for statement in statements:
        reader.find_models(statement)
    for position, statement in enumerate(statements):
        if runs := _calls(statement, *RUNNERS):
            leading = statement.part(statement.start, runs[0].start)
            if re.search(r"\{|\b(function|for|with)\b", leading.code):  # where names may mean something else
                reader.forget(set(re.findall(NAME, leading.code)))
            reader.follow_run(runs[0], statements[position + 1 :])
            break
        reader.track(statement)
    else:
        reader.found.models = [model for _, model in reader.models]
    return reader.found


def _calls(statement: Piece, *functions: str) -> list[Piece]:
    names = "|".join(map(re.escape, functions))
    starts = statement.find(rf"(?<![\w.$])(?:{names})\s*\(")
    return [statement.part(s.start(), closing(statement.mask, s.start(), "()") or s.end()) for s in starts]


def _bind(call: Piece, parameters: str) -> Arguments:
    """Match arguments as R does: by name, by the start of a name, then by position."""
    _, arguments = call.call() or ("", [])
    free = parameters.split()
    bound = {}
    for tag, value in arguments:
        if tag:
            name = next((each for each in free if each.startswith(tag)), tag)
            bound[name] = value
    unnamed = (value for tag, value in arguments if not tag)
    return bound | dict(zip((each for each in free if each not in bound), unnamed, strict=False))


def _function_as_model(body: Piece) -> Source:
    padded = excerpt(body.source, body.start, body.end).text
    return Source(body.source.name, padded.replace("{", "model {", 1))


class _Reader:
    def __init__(self) -> None:
        self.found = Findings()
        self.models: list[tuple[Piece, Source]] = []
        # What each variable is known to hold: its code, its numbers, its named lists.
        self.pieces: dict[str, Piece] = {}
        self.numbers: dict[str, np.ndarray] = {}
        self.lists: dict[str, list[dict[str, np.ndarray | None]]] = {}
        self.shared: set[str] = set()  # variables that some function may change at any time

    def find_models(self, statement: Piece) -> None:
        for quoted in statement.find('"_*"'):
            inner = excerpt(statement.source, quoted.start() + 1, quoted.end() - 1)
            text = re.sub(
                r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), inner.text
            )
            if MODEL.search(text) and "}" in text:
                document = read_document(replace(inner, text=text), None)
                self.models += [(statement, model) for model in document.models]
        for function in statement.find(r"\bfunction\s*\(\s*\)\s*(?=\{)"):
            body = statement.part(
                function.end(), closing(statement.mask, function.end(), "{}") or statement.end
            )
            if re.search(r"~\s*d[\w.]+\s*\(", body.code):
                self.models.append((statement, _function_as_model(body)))

    def track(self, statement: Piece) -> None:
        """Remember a plain assignment, and forget every variable that anything else may have changed."""
        name, value = statement.assignment() or (None, statement)
        number, lists = (self.evaluate(value), self.evaluate_lists(value)) if name else (None, None)
        changed = {name} if name else set()
        if value.code.startswith("function"):
            self.shared |= {each for mark in value.find("<<-") for each in value.target_names(mark)}
        else:
            changed |= value.assigned_names()
        if name in self.shared:
            name = None
        changed |= self.shared
        self.forget(set(self.pieces) if any(value.find(UNTRACKED)) else changed)
        if name:
            self.pieces[name] = self.pieces.get(value.code, value)
            if number is not None:
                self.numbers[name] = number
            if lists is not None:
                self.lists[name] = lists

    def forget(self, names: set[str]) -> None:
        for name in names:
            for known in (self.pieces, self.numbers, self.lists):
                known.pop(name, None)

    def evaluate(self, piece: Piece) -> np.ndarray | None:
        """Numbers that are spelt out with literals, earlier such variables and their sizes."""
        if piece.code in self.numbers:
            return self.numbers[piece.code]

        def substitute(found: re.Match[str]) -> str:
            if (value := self.numbers.get(found[2] or found[3])) is None:
                return found[0]
            if found[1]:
                return str(SIZES[found[1]](value))
            return to_r_dump({"x": value}).partition("<-")[2] if value.size < len(piece.mask) else found[0]

        pattern = rf"\b({'|'.join(SIZES)})\(\s*({NAME})\s*\)|(?<![\w.])({NAME})(?!\s*[(=])"
        try:
            code = " ".join(re.sub(pattern, substitute, piece.code).split())
            if NOT_LITERAL.search(re.sub(r"byrow ?= ?[TF]\b", "", code)):
                return None
            return parse_data(f"x <- {code}", "R").values.get("x")
        except (Error, IndexError):
            return None

    def evaluate_lists(self, piece: Piece) -> list[dict[str, np.ndarray | None]] | None:
        """The entries of a named list, of each list in a list, or of the list that a function returns."""
        if piece.code in self.lists:
            return self.lists[piece.code]
        if function := re.match(r"function\s*\([^()]*\)\s*(\{)?", piece.code):
            piece = piece.part(piece.start + function.end(), piece.end - bool(function[1]))
        name, arguments = piece.call() or ("", [])
        if name not in ("list", "c") or not arguments:
            return None
        if all(tag for tag, _ in arguments):
            return [{str(tag): self.evaluate(value) for tag, value in arguments}]
        if all(value.string() for _, value in arguments):
            return [{each: self.numbers.get(each) for each in self.strings(piece)}]
        if any(value.code.count("list(") > 1 for _, value in arguments) or name == "c":
            return None
        lists = [self.evaluate_lists(value) for _, value in arguments]
        return [each[0] for each in lists if each] if all(lists) else None

    def strings(self, piece: Piece | None) -> list[str]:
        """The strings in `"a"` or `c("a", "b")`, or in a variable that holds one of those."""
        piece = piece and self.pieces.get(piece.code, piece)
        if not piece:
            return []
        name, arguments = piece.call() or ("c", [(None, piece)])
        strings = [value.string() or "" for _, value in arguments]
        return strings if name in ("c", "list") and all(strings) else []

    def count(self, given: Arguments, *names: str) -> int | None:
        piece = next((given[name] for name in names if name in given), None)
        value = self.evaluate(piece) if piece else None
        if value is not None and value.size == 1 and 0 <= value.item() < 1e12:
            return int(value.item())
        if piece:
            self.found.notes.append(Note(f"R computes {names[0]}, so it is not carried over", piece.span))
        return None

    def follow_run(self, call: Piece, later: list[Piece]) -> None:
        function = call.code.partition("(")[0].strip()
        runner = RUNNERS[function]
        given = _bind(call, runner.parameters)
        self.found.dialect = runner.dialect
        self.choose_model(next((given[k] for k in ("model.file", "file", "model") if k in given), None), call)
        self.take_data(given.get("data"))
        self.take_inits(given.get("inits"))
        self.found.settings = settings = Settings(
            self.count(given, "n.chains") or runner.chains,
            self.count(given, "n.burnin", "burnin"),
            self.count(given, "sample"),
            self.count(given, "n.thin", "thin"),
            self.strings(given.get("parameters.to.save") or given.get("monitor")),
        )
        if total := self.count(given, "n.iter"):
            settings.updates = max(total - (settings.burn_in or 0), 0)
        self.follow_later(later, settings, is_compiled_only=function == "jags.model")

    def follow_later(self, later: list[Piece], settings: Settings, is_compiled_only: bool) -> None:
        """rjags sets the burn-in and the monitors in calls of their own."""
        for statement in later:
            for run in _calls(statement, *RUNNERS):
                self.found.notes.append(Note("only the first run in a file is carried over", run.span))
                return
            for call in _calls(statement, "update", *SAMPLERS) if is_compiled_only else ():
                if call.code.startswith("update"):
                    burn_in = self.count(_bind(call, "object n.iter"), "n.iter")
                    settings.burn_in = (settings.burn_in or 0) + (burn_in or 0)
                else:
                    given = _bind(call, "model variable.names n.iter thin")
                    settings.monitors = self.strings(given.get("variable.names"))
                    settings.updates, settings.thin = self.count(given, "n.iter"), self.count(given, "thin")
                    is_compiled_only = False
            self.track(statement)

    def choose_model(self, argument: Piece | None, call: Piece) -> None:
        """The model in the variable or the file that the call names, or else the only one above it."""
        above = [(statement, model) for statement, model in self.models if statement.start <= call.start]
        words = set(re.findall(NAME, argument.code)) if argument else set()
        paths = self.strings(argument)
        named = [
            model
            for statement, model in above
            if (statement.assignment() or ("",))[0] in words or (paths and _writes(statement, paths[0]))
        ]
        for word in words & {(statement.assignment() or ("",))[0] for statement, _ in above}:
            if not any(s.end == getattr(self.pieces.get(word), "end", None) for s, _ in above):
                raise Error(f"only running this R file would give the model in {word}", call.span, SAVE_MODEL)
        if named:
            self.found.models = named[-1:]
        elif argument and paths and not any(_is_written(call, paths[0]) for _ in above):
            self.found.references.append(Reference("model", paths[0], argument.span))
        else:
            self.found.models = [model for _, model in above]

    def take_data(self, argument: Piece | None) -> None:
        if argument is None or argument.code in ("NULL", "NA", "list()"):
            return
        if len(paths := self.strings(argument)) == 1 and paths[0].lower().endswith(".txt"):
            self.found.references.append(Reference("data", paths[0], argument.span))
            return
        entries = (self.evaluate_lists(argument) or [{"": None}])[0]
        if names := self.strings(argument):  # looked up when the model runs, not when they were listed
            entries = {name: self.numbers.get(name) for name in names}
        self.found.data.append(_as_file(entries, argument))
        self.found.computed = {name: argument.span for name, value in entries.items() if value is None}

    def take_inits(self, argument: Piece | None) -> None:
        if argument is None or argument.code in ("NULL", "NA"):
            return
        chains = self.evaluate_lists(argument) or [{"": None}]
        self.found.inits = [file for each in chains if (file := _as_file(each, argument)).values]
        if any(value is None for each in chains for value in each.values()):
            note = Note("starting values that R computes are left out; none are needed", argument.span)
            self.found.notes.append(note)


def _as_file(entries: dict[str, np.ndarray | None], argument: Piece) -> DataFile:
    values = {name: value for name, value in entries.items() if value is not None}
    return DataFile(values, name=argument.source.name)


def _writes(statement: Piece, path: str) -> bool:
    """Whether a statement, or a `sink` just before it, names the file."""
    start = statement.start
    sink = re.search(r"sink\s*\([^()]*\)\s*;?\s*\Z", statement.mask[max(start - 500, 0) : start])
    text = statement.source.text[start - len(sink[0]) if sink else start : statement.end]
    return f'"{path}"' in text or f"'{path}'" in text


def _is_written(call: Piece, path: str) -> bool:
    """Whether the code above the call writes a file of that name."""
    above = call.part(0, call.start)
    return any(path in each.span.text for each in _calls(above, "cat", "writeLines", "write", "write.model"))
