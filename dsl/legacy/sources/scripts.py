"""Reads WinBUGS, OpenBUGS, MultiBUGS and JAGS scripts, and the `run.py` that `dsl convert` writes."""

import ast
import re
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Literal

from dsl.grammar.errors import Error, Source, Span
from dsl.legacy.sources.project import Findings, Note, Reference, Settings

_START = r"(?:^|;|\*/)[^\S\n]*+"
WINBUGS_SCRIPT = re.compile(rf"{_START}(check|modelCheck)\s*\(", re.MULTILINE)
JAGS_SCRIPT = re.compile(rf'{_START}model[ \t]+in[ \t]+("[^"\n]+"|\S+)[^\S\n]*($|#|/\*)', re.MULTILINE)

_QUOTED = r"\"[^\"\n]*\"|'[^'\n]*'"
_COMMENT = re.compile(rf"({_QUOTED})|#[^\n]*|/\*[\s\S]*?\*/")
_WINBUGS_COMMAND = re.compile(rf"([\w.]++)\s*+\(((?:{_QUOTED}|[^()\n]|\([^()\n]*\))*+)\)|[^\s;][^\n]*")
_WINBUGS_ARGUMENT = re.compile(rf"{_QUOTED}|(?:\[[^\]]*\]|[^\s,=()'\"])++(?!\s*[=(])")
_JAGS_COMMAND = re.compile(r"(\w+(?: +(?:in|to|clear)\b)?|\S)([^\n;]*)")
_JAGS_ARGUMENT = re.compile(rf"{_QUOTED}|(?:\[[^\]]*\]|[^\s,])+")

ACTIONS = {
    name: action
    for action, names in {
        "model": "check,modelCheck,model in",
        "data": "data,modelData,data in",
        "inits": "inits,modelInits,parameters in,inits in",
        "compile": "compile,modelCompile",
        "update": "update,modelUpdate,adapt",
        "monitor": "set,samplesSet,set.summary,summarySet,monitor",
        "begin": "beg,samplesBeg",
        "thin": "thin.samples,samplesThin",
        "thin updates": "thin.updater",
        "folder": "modelSetWD,cd",
        "coda": "coda,samplesCoda",
        "needless": "display,modelDisplay,gen.inits,modelGenInits,initialize,load,stats,samplesStats,"
        "summaryStats,save,modelSaveLog,quit,modelQuit,exit,modelDistribute,modelPrecision,refresh",
    }.items()
    for name in names.split(",")
}

Command = tuple[str, list[str], Span]


def is_script(text: str) -> bool:
    return bool(WINBUGS_SCRIPT.search(text) or JAGS_SCRIPT.search(text))


def read_script(source: Source) -> Findings:
    is_jags = not WINBUGS_SCRIPT.search(source.text)
    reader = _Reader("jags" if is_jags else "winbugs")
    for name, arguments, span in _commands(source, is_jags):
        action = ACTIONS.get("" if is_jags and name == "set" else name)
        if action == "model" and any(each.role == "model" for each in reader.found.references):
            reader.found.notes.append(Note("a second model starts here: the rest is not carried over", span))
            break
        reader.follow(action, arguments, span)
    return reader.finish()


def _commands(source: Source, is_jags: bool) -> Iterator[Command]:
    code = _COMMENT.sub(lambda found: found[1] or re.sub(".", " ", found[0]), source.text)
    command, argument = (_JAGS_COMMAND, _JAGS_ARGUMENT) if is_jags else (_WINBUGS_COMMAND, _WINBUGS_ARGUMENT)
    for found in command.finditer(code):
        if found[0].strip("; "):
            arguments = [
                each.strip("\"'") for each in argument.findall(re.sub(r"\s*\(\s*", "(", found[2] or ""))
            ]
            if quoted := [each[1:-1] for each in re.findall(_QUOTED, found[2] or "")]:
                arguments = quoted + [each for each in arguments if re.fullmatch(r"(\w+\()?\d+\)?", each)]
            yield " ".join((found[1] or "").split()), arguments, Span(source, *found.span())


class _Reader:
    """Follows a script's commands. Updates before the first monitor are the burn-in."""

    def __init__(self, dialect: Literal["winbugs", "jags"]) -> None:
        self.settings = Settings()
        self.found = Findings(settings=self.settings, dialect=dialect)
        self.folder = ""
        self.iterations = self.burn_in = 0
        self.updater_thin = self.monitor_thin = 1

    def follow(self, action: str | None, arguments: list[str], span: Span) -> None:
        counted = (re.fullmatch(r"(?:\w+\()?(\d{1,12})\)?", each) for each in arguments)
        numbers = [int(each[1]) for each in counted if each]
        words = [each for each in arguments if not re.fullmatch(r"\w+\(.*\)|\d+", each)]
        match action, words, numbers:
            case "model" | "data" | "inits", [_, *_], _:
                paths = (str(PureWindowsPath(self.folder, each)) for each in words)
                self.found.references += [Reference(action, each, span) for each in paths]
            case "model" | "data" | "inits", _, _:
                raise Error("this command names no file", span)
            case "folder", [folder], _:
                self.folder = str(PureWindowsPath(self.folder, folder))
            case "compile", _, _:
                self.settings.chains = numbers[0] if numbers else 1
            case "update", _, [count, *others]:
                if self.found.dialect == "winbugs" and span.text.startswith("modelUpdate"):
                    self.updater_thin = max([*others[:1], 1])
                self.iterations += count * self.updater_thin
                self.burn_in = self.burn_in if self.settings.monitors else self.iterations
            case "monitor", [_, *_], _:
                self.settings.monitors += words
                self.monitor_thin = max([self.monitor_thin, *numbers])
            case "begin", _, [first]:
                self.burn_in = max(self.burn_in, (first - 1) * self.updater_thin)
            case "thin", _, [thin]:
                self.monitor_thin = max(thin, 1)
            case "thin updates", _, [thin]:
                self.updater_thin = max(thin, 1)
            case "coda", _, _:
                self.found.notes.append(
                    Note("CODA files are not written by default: see `dsl sample --help`", span)
                )
            case "needless", _, _:
                pass
            case _:
                self.found.notes.append(Note(f"`{span.text.strip()[:60]}` is not carried over", span))

    def finish(self) -> Findings:
        if self.iterations > self.burn_in:
            self.settings.updates = self.iterations - self.burn_in
        self.settings.burn_in = self.burn_in or None
        self.settings.thin = self.updater_thin * self.monitor_thin
        return self.found


def read_run_file(source: Source) -> Findings:
    """The files and literal settings in a Python file's call of `dsl.sample`. Nothing is run."""
    whole = Span(source, 0, 1)
    try:
        calls = [node for node in ast.walk(ast.parse(source.text)) if isinstance(node, ast.Call)]
        (call,) = (each for each in calls if ast.unparse(each.func) == "dsl.sample")
        given = dict(zip(("model", "data"), call.args, strict=False)) | {
            k.arg: k.value for k in call.keywords
        }
        chains, warmup, thin = (
            int(ast.literal_eval(given[name])) if name in given else None
            for name in ("chains", "warmup", "thin")
        )
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise Error("expected one call of dsl.sample, with its settings written out", whole) from None
    found = Findings(settings=Settings(chains, warmup, None, thin, _strings(given.get("monitor"))))
    for dialect in ("winbugs", "jags"):
        if dialect in _strings(given.get("dialect")):
            found.dialect = dialect
    for role in ("model", "data", "inits"):
        paths = _strings(given.get(role))
        if role in given and (not paths or any(isinstance(each, ast.Dict) for each in ast.walk(given[role]))):
            raise Error(
                f"the {role} argument of dsl.sample is not a file name", whole, "Name the files instead."
            )
        found.references += [Reference(role, path, whole) for path in paths]
    return found


def _strings(node: ast.expr | None) -> list[str]:
    constants = (each for each in ast.walk(node) if isinstance(each, ast.Constant)) if node else ()
    return [each.value for each in constants if isinstance(each.value, str)]
