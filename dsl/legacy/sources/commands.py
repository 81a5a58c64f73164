"""The command languages of JAGS, WinBUGS and OpenBUGS, read into one form.

`modelInits('a.txt', 2)`, `inits(2, 'a.txt')` and `parameters in a.txt, chain(2)` all become the action
"inits", with the subject "a.txt" and the option chain = 2. `dsl convert` reads such commands to learn what
a project consists of, and `dsl-jags` and `dsl-openbugs` carry them out.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from dsl.grammar.errors import Error, Source, Span
from dsl.legacy.sources.pasting import as_typed

Language = Literal["jags", "winbugs"]

# Each command's action, and then the meaning of its arguments in order. `subject` is a file or a node.
# "ignore" marks what tunes or inspects the old engine, and "picture" what opens one of its windows.
JAGS = {
    "model in": "model: subject",
    "model clear": "clear model",
    "data in": "data: subject",
    "data clear": "clear data",
    "data to": "save data: subject",
    "compile": "compile",
    "parameters in": "inits: subject",
    "inits in": "inits: subject",
    "parameters to": "save state: subject",
    "initialize": "initialize",
    "adapt": "adapt: count",
    "update": "update: count",
    "monitor": "monitor: subject",
    "monitor set": "monitor: subject",
    "monitor clear": "clear monitor: subject",
    "coda": "coda: subject",
    "samplers to": "save samplers: subject",
    "load": "load: subject",
    "cd": "folder: subject",
    "pwd": "show folder",
    "run": "run: subject",
    "exit": "quit",
    **dict.fromkeys(["unload", "set factory", "list factories", "list modules", "dir"], "ignore"),
}
WINBUGS = {
    "check": "model: subject",
    "data": "data: subject",
    "compile": "compile: nchains",
    "inits": "inits: chain subject",
    "gen.inits": "initialize",
    "set.seed": "seed: count",
    "thin.updater": "thin updates: count",
    "update": "update: count",
    "set": "monitor: subject",
    "clear": "clear monitor: subject",
    "beg": "first iteration: count",
    "end": "last iteration: count",
    "first": "first chain: count",
    "last": "last chain: count",
    "thin.samples": "thin samples: count",
    "stats": "statistics: subject",
    "coda": "coda: subject stem",
    "set.summary": "summary: subject",
    "stats.summary": "summary statistics: subject",
    "mean.summary": "summary statistics: subject",
    "clear.summary": "clear summary: subject",
    "dic.set": "watch dic",
    "dic.stats": "dic",
    "save": "save log: subject",
    "script": "run: subject",
    "quit": "quit",
    **dict.fromkeys(["display", "refresh", "over.relax", "blockfe", "dic.clear"], "ignore"),
    **dict.fromkeys(["history", "density", "autoC", "trace", "quantiles", "gr"], "picture"),
}
OPENBUGS = {
    "modelCheck": "model: subject",
    "modelData": "data: subject",
    "modelCompile": "compile: nchains",
    "modelInits": "inits: subject chain",
    "modelGenInits": "initialize",
    "modelSetRN": "seed: count",
    "modelSetSeed": "seed: count",
    "modelUpdate": "update: count thin",
    "modelSetWD": "folder: subject",
    "modelGetWD": "show folder",
    "modelSaveLog": "save log: subject",
    "modelQuit": "quit",
    "samplesSet": "monitor: subject",
    "samplesClear": "clear monitor: subject",
    "samplesBeg": "first iteration: count",
    "samplesEnd": "last iteration: count",
    "samplesFirstChain": "first chain: count",
    "samplesLastChain": "last chain: count",
    "samplesThin": "thin samples: count",
    "samplesStats": "statistics: subject",
    "samplesCoda": "coda: subject stem",
    "summarySet": "summary: subject",
    "summaryStats": "summary statistics: subject",
    "summaryMean": "summary statistics: subject",
    "summaryClear": "clear summary: subject",
    "dicSet": "watch dic",
    "dicStats": "dic",
    **dict.fromkeys(["modelDisplay", "modelPrecision", "modelDistribute", "modelEnable"], "ignore"),
    **dict.fromkeys(["modelDisable", "modelSetAP", "modelSetIts", "modelSetOR", "dicClear"], "ignore"),
    **dict.fromkeys(["samplesHistory", "samplesDensity", "samplesAutoC", "samplesTrace"], "picture"),
    **dict.fromkeys(["samplesQuantiles", "samplesBgr"], "picture"),
}
# BRugs has OpenBUGS's commands as R functions, whose arguments may be named.
NAMED_ARGUMENTS = {"numChains": "nchains", "chainNum": "chain", "numUpdates": "count"}
NAMED_ARGUMENTS |= {"fileName": "subject", "node": "subject"}
LARGEST_COUNT = 10**12

_QUOTED = r"\"[^\"\n]*\"|'[^'\n]*'"
_COMMENT = re.compile(rf"({_QUOTED})|#[^\n]*|/\*[\s\S]*?\*/")
_SUBSCRIPTS = r"\[[^\]\n]*\]"

_JAGS_STATEMENT = re.compile(rf"(?=[^\s;])(?:{_QUOTED}|[^\n;])++")
_JAGS_NAME = re.compile("|".join(name.replace(" ", r"\s+") + r"(?![\w.])" for name in sorted(JAGS)[::-1]))
_JAGS_ARGUMENT = re.compile(
    rf"(?P<option>nchains|chain|thin|type|stem|by|force)\s*\(\s*(?P<setting>{_QUOTED}|[^()]*?)\s*\)"
    rf"|<?(?P<quoted>{_QUOTED})>?|(?P<word>(?:\s*{_SUBSCRIPTS}|[^\s,])++)"
)
_BUGS_STATEMENT = re.compile(
    rf"(?P<name>[\w.]++)\s*+\((?P<arguments>(?:{_QUOTED}|[^()\n]|\([^()\n]*\))*+)\)|[^\s;][^\n]*"
)
_BUGS_WORD = re.compile(rf"{_QUOTED}|(?:{_SUBSCRIPTS}|[^\s,()])++")
_BUGS_ARGUMENT = re.compile(
    rf"(?:(?P<tag>[\w.]++)\s*=\s*)?(?:c\((?P<several>[^()]*)\)|(?P<one>{_BUGS_WORD.pattern}))"
)


@dataclass(frozen=True)
class Command:
    name: str  # as the script spells it
    action: str | None  # None if the language has no such command
    subjects: tuple[str, ...]
    options: dict[str, str]
    span: Span

    @property
    def subject(self) -> str:
        if not self.subjects:
            raise Error("this command names no file or node", self.span)
        return self.subjects[0]

    def number(self, option: str, default: int | None = None, least: int = 0) -> int:
        """A whole number. R writes a large one as 1e+05."""
        text = self.options.get(option)
        if text is None and default is not None:
            return default
        try:
            value = float(text or "")
        except ValueError:
            value = -1.0
        if not (least <= value <= LARGEST_COUNT and value.is_integer()):
            found = f", not {text}" if text else ""
            raise Error(f"`{self.name}` needs a whole number from {least} to a trillion{found}", self.span)
        return int(value)

    def files_by_chain(self, chains: int) -> list[tuple[int, str]]:
        """Which chain each file of starting values is for. With none named, JAGS fills them all."""
        if self.name in JAGS and "chain" not in self.options:
            return [(chain, self.subject) for chain in range(1, chains + 1)]
        return list(enumerate(self.subjects or [self.subject], self.number("chain", 1, least=1)))


def read_commands(source: Source, language: Language) -> Iterator[Command]:
    """WinBUGS's and OpenBUGS's commands may be mixed: their names do not clash."""
    source = Source(source.name, as_typed(source.text))
    code = _COMMENT.sub(lambda found: found[1] or re.sub(".", " ", found[0]), source.text)
    if language == "jags":
        return (_jags_command(source, statement) for statement in _JAGS_STATEMENT.finditer(code))
    return (_bugs_command(source, statement) for statement in _BUGS_STATEMENT.finditer(code))


def _jags_command(source: Source, statement: re.Match[str]) -> Command:
    """`name argument, option(setting) ...`"""
    span, start = Span(source, *statement.span()), _JAGS_NAME.match(statement[0])
    if not start:
        return Command(statement[0].split()[0], None, (), {}, span)
    name = " ".join(start[0].split())
    arguments: list[tuple[str | None, list[str]]] = [
        (argument["option"], [argument["setting"] or argument["quoted"] or argument["word"] or ""])
        for argument in _JAGS_ARGUMENT.finditer(statement[0], start.end())
    ]
    return _command(name, JAGS[name], arguments, span)


def _bugs_command(source: Source, statement: re.Match[str]) -> Command:
    """`name(argument, ...)`"""
    span, name = Span(source, *statement.span()), statement["name"] or statement[0].split()[0]
    meaning = WINBUGS.get(name) or OPENBUGS.get(name)
    if not meaning or not statement["name"]:
        return Command(name, None, (), {}, span)
    arguments: list[tuple[str | None, list[str]]] = [
        (
            NAMED_ARGUMENTS.get(argument["tag"], argument["tag"]),
            [argument["one"]] if argument["one"] else _BUGS_WORD.findall(argument["several"]) or [""],
        )
        for argument in _BUGS_ARGUMENT.finditer(statement["arguments"])
    ]
    return _command(name, meaning, arguments, span)


def _command(name: str, meaning: str, arguments: list[tuple[str | None, list[str]]], span: Span) -> Command:
    """Match the arguments to the command's parameters, by name and then by position."""
    action, _, parameters = meaning.partition(":")
    given = {tag: words for tag, words in arguments if tag}
    free = [parameter for parameter in parameters.split() if parameter not in given]
    given |= zip(free, (words for tag, words in arguments if not tag), strict=False)
    subjects = tuple(map(_unquoted, given.pop("subject", [])))
    return Command(name, action, subjects, {key: _unquoted(words[0]) for key, words in given.items()}, span)


def _unquoted(word: str) -> str:
    return word[1:-1] if re.fullmatch(_QUOTED, word) else word
