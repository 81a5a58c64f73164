"""Reads a MATLAB file that calls matjags, matbugs or Trinity: its models and its settings, but no data."""

import re
from itertools import pairwise
from pathlib import PureWindowsPath

from dsl.grammar.errors import Error, Source
from dsl.grammar.ir import Dialect
from dsl.legacy.sources.documents import MODEL
from dsl.legacy.sources.locating import UNKNOWN_FOLDER
from dsl.legacy.sources.project import Findings, Reference, Settings, without_reruns
from dsl.legacy.sources.tokens import Call, Code, Token, as_call, as_string, calls_in, span_of, tokenize, walk

MATLAB_TOKEN = re.compile(
    r"^[ \t]*+%\{[ \t]*+$[\s\S]*?^[ \t]*+%\}|%[^\n]*+|\.\.\.[^\n]*+\n|[^\S\n]++"
    r"""|(?P<string>(?<![\w)\]}.'])'(?:[^'\n]|'')*+'|"[^"\n]*+")"""  # after a value, ' transposes it
    r"|(?P<name>[A-Za-z]\w*+)|(?P<number>[0-9]++(?:\.[0-9]++)?(?:[eE]\+?[0-9]++)?)|(?P<sign>[<>=~]=|[\s\S])",
    re.MULTILINE,
)
RUNNERS: dict[str, Dialect] = {"matjags": "jags", "matbugs": "winbugs", "callbayes": "jags"}
RUNS_A_MODEL = re.compile(rf"^[^%#\n]*?\b(?:{'|'.join(RUNNERS)})\s*\(", re.MULTILINE)


def is_matlab_code(text: str) -> bool:
    return bool(RUNS_A_MODEL.search(text))


def read_matlab_code(source: Source) -> list[Findings]:
    """One for each model that the file runs."""
    code = tokenize(source, MATLAB_TOKEN)
    constants = _constants(code)
    runs = [_read_run(call, constants) for call in calls_in(code) if call.function in RUNNERS]
    if not runs:
        raise Error(f"{source.name} is MATLAB code that calls none of {', '.join(RUNNERS)}")
    return without_reruns([((*run.models, *(ref.path for ref in run.references)), run) for run in runs])


def _constants(code: Code) -> dict[str, Code]:
    """What was written for each variable that is assigned just once."""
    statements: list[list[Token]] = [[]]
    for token in code:
        if token.text in ("\n", ";", ","):
            statements.append([])
        else:
            statements[-1].append(token)
    constants: dict[str, Code] = {}
    for statement in map(tuple, statements):
        words = [token.text for token in statement]
        if "=" in words:
            target, value = statement[: words.index("=")], statement[words.index("=") + 1 :]
            for token in walk(target if words[0] == "[" else target[:1]):
                constants[token.text] = value if len(target) == 1 and token.text not in constants else ()
    return constants


def _read_run(call: Call, constants: dict[str, Code]) -> Findings:
    def resolved(code: Code) -> Code:
        return constants.get(code[0].text, code) if len(code) == 1 else code

    values = [value for _, value in call.arguments]
    # Options come in pairs, as in 'nchains', 3.
    options = {name.lower(): resolved(value) for key, value in pairwise(values) if (name := as_string(key))}
    chains, burn_in, draws, thin = (
        _count(options.get(name, ())) for name in ("nchains", "nburnin", "nsamples", "thin")
    )
    monitors = _strings(options.get("monitorparams", ()))
    found = Findings(
        settings=Settings(chains, burn_in, draws and draws * (thin or 1), thin, monitors),
        dialect=RUNNERS[call.function],
        computed={"": call.span},
        language="MATLAB",
    )
    if call.function == "callbayes":
        model = options.get("model", ())
        if values and as_string(resolved(values[0])) == "bugs":
            found.dialect = "winbugs"
    else:
        model = resolved(values[1]) if len(values) > 1 else ()
    joined = as_call(model)
    parts = (
        [resolved(value) for _, value in joined.arguments]
        if joined and joined.function == "fullfile"
        else [model]
    )
    if listing := _listed_model(model):
        found.models.append(listing)
    elif path := _path(parts):
        found.name = PureWindowsPath(path).stem
        found.references.append(Reference("model", path, span_of(model)))
    else:
        hint = "Name the model's file instead."
        found.fault = Error("only running this MATLAB file would give the model", call.span, hint)
    return found


def _count(code: Code) -> int | None:
    is_number = len(code) == 1 and code[0].kind == "number" and float(code[0].text) < 1e12
    return int(float(code[0].text)) if is_number else None


def _strings(code: Code) -> list[str]:
    """Those in a cell array that holds nothing else."""
    cells = code[0].inside if len(code) == 1 and code[0].text == "{" else ()
    strings = [as_string((token,)) for token in cells if token.text not in ("\n", ";", ",")]
    return [] if None in strings else [str(string).replace("''", "'") for string in strings]


def _listed_model(code: Code) -> Source | None:
    """Trinity takes a model as a cell array of its lines."""
    text = "\n".join(_strings(code))
    if not MODEL.search(text):
        return None
    span = next(token.span for token in code[0].inside if token.kind == "string")
    return Source(span.source.name, "\n" * (span.line - 1) + text)


def _path(parts: list[Code]) -> str | None:
    """Strings, of which the first may be a computed folder."""
    names = [as_string(part) or "" for part in parts]
    if len(names) > 1 and not names[0]:
        names[0] = "." if parts[0] and parts[0][0].text == "pwd" else UNKNOWN_FOLDER
    return "/".join(names) if all(names) else None
