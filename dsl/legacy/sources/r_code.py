"""Reads an R file that calls WinBUGS, JAGS or NIMBLE: its models, its settings, and data that it spells out.

R is never run. Numbers are taken only where they are literals that are plainly final (`r_variables.py`).
"""

import re
from dataclasses import dataclass
from pathlib import PureWindowsPath

from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error, Source, Span
from dsl.grammar.ir import Dialect
from dsl.legacy.sources.project import Findings, Note, Reference, Settings, without_reruns
from dsl.legacy.sources.r_file import Arguments, Entries, RFile, bind
from dsl.legacy.sources.tokens import Call, Code, as_call, span_of, walk


@dataclass(frozen=True)
class Runner:
    """An R function that runs a model, with its leading parameters in order."""

    dialect: Dialect | None
    parameters: str
    chains: int | None = None


_BUGS = "data inits parameters.to.save model.file n.chains n.iter n.burnin n.thin"
R2OPENBUGS = Runner("winbugs", "data inits parameters.to.save n.iter model.file n.chains n.burnin n.thin")
RUNNERS = {
    **dict.fromkeys(["bugs", "openbugs"], Runner("winbugs", _BUGS)),
    **dict.fromkeys(["jags", "jags2", "jags.parallel", "jags.basic", "autojags"], Runner("jags", _BUGS)),
    "jags.model": Runner("jags", "file data inits n.chains n.adapt", chains=1),
    "run.jags": Runner("jags", "model monitor data n.chains inits burnin sample adapt"),
    "nimbleModel": Runner(None, "code constants data inits"),
    "nimbleMCMC": Runner(None, "code constants data inits dimensions model monitors thin niter nburnin"),
}
RJAGS_SAMPLERS = ("coda.samples", "jags.samples")

R_ONLY = re.compile(
    r"(?<![\w.])(library|require|setwd|source|rm|cat|sink|writeLines|print|plot|par|bugs|jags|jags\.model"
    r"|run\.jags|nimbleCode)\(|(<-|=)\s*function\s*\("
)


def is_r_code(text: str) -> bool:
    """Whether a text calls something that neither a model nor a data file would."""
    return bool(R_ONLY.search(re.sub("#.*", "", text)))


def read_r_code(source: Source) -> list[Findings]:
    """One for each run of a model, and then one for each model that is written but never run."""
    script = RFile(source, readers={*RUNNERS, *RJAGS_SAMPLERS, "update"})
    calls = [call for call in script.calls if call.function in RUNNERS]
    ends = [call.span.start for call in calls[1:]] + [len(source.text)]
    runs = [_Run(script, call, end) for call, end in zip(calls, ends, strict=False)]
    runs = [run for run in runs if not run.continues_a_fit]
    found = without_reruns([(run.model_and_data(), run.found) for run in runs])
    used = [model for run in found for model in run.models]
    unused = {model: name for name, model in script.models() if model not in used}
    return found + [Findings(name, [model]) for model, name in unused.items()]


def _first(given: Arguments, *names: str) -> Code:
    """The argument that different packages know by these names."""
    return next((given[name] for name in names if name in given), ())


class _Run:
    """One call that runs a model. `end` is where the next one starts."""

    def __init__(self, script: RFile, call: Call, end: int) -> None:
        runner = RUNNERS[call.function]
        unnamed = [value for tag, value in call.arguments if not tag]
        if call.function == "bugs" and unnamed[3:] and script.numbers(unnamed[3]) is not None:
            runner = R2OPENBUGS  # the fourth argument of its `bugs` is a number
        self.script, self.call, self.given = script, call, bind(call, runner.parameters)
        self.settings = Settings()
        self.found = Findings(settings=self.settings, dialect=runner.dialect)
        self.data = [self.given[name] for name in ("constants", "data") if name in self.given]
        model = _first(self.given, "model.file", "file", "code", "model")
        # As in `nimbleMCMC(model = built)`, or R2jags's `autojags(fit)`.
        self.continues_a_fit = call.function in ("nimbleMCMC", "autojags") and not (
            _first(self.given, "code", "model.file")
        )
        self.take_model(model)
        if self.gets_data_elsewhere():
            self.found.computed = {"": call.span}
        else:
            self.take_data()
        self.take_inits(self.given.get("inits", ()))
        self.take_settings(runner)
        if call.function == "jags.model":
            self.take_rjags_settings(
                [later for later in script.calls if call.span.end <= later.span.start < end]
            )

    def model_and_data(self) -> object:
        data = [span_of(self.script.variables.resolved(code)) for code in self.data]
        paths = [reference.path for reference in self.found.references]
        return *self.found.models, *paths, *data, self.found.fault

    def take_model(self, code: Code) -> None:
        if not code:
            self.found.references.append(
                Reference("model", "model.bug", self.call.span)
            )  # R2WinBUGS's default
            return
        written, path = self.script.written_to(code), self.script.reference(code)
        model = self.script.model(code) or (written and self.script.model(*written.parts))
        variables = [token.text for token in walk(code) if token.kind == "name"]
        is_file = path and (written or not model)
        self.found.name = PureWindowsPath(path).stem if path and is_file else "".join(variables[-1:])
        if model:
            self.found.models.append(model)
        elif path and not written:
            self.found.references.append(Reference("model", path, span_of(code)))
        else:
            hint = "In R, write the finished model to a file, and name that file instead."
            self.found.fault = Error("only running this R file would give the model", span_of(code), hint)

    def gets_data_elsewhere(self) -> bool:
        """runjags looks up the names in a model's `#data#` comments, and NIMBLE takes data after building."""
        if self.call.function == "run.jags" and not self.data:
            return not self.found.models or "#data#" in self.found.models[0].text
        return self.call.function == "nimbleModel" and any(
            call.function == "setData" for call in self.script.calls
        )

    def take_data(self) -> None:
        entries: Entries = {}
        for code in self.data:
            path, names = self.script.reference(code), self.script.strings(code)
            if path and path.lower().endswith(".txt"):
                self.found.references.append(Reference("data", path, span_of(code)))
            elif names:  # they are looked up when the model runs, not when they were listed
                position = self.call.span.start
                entries |= {
                    name: self.script.numbers(self.script.variables.at(name, position)) for name in names
                }
            elif (listed := self.script.entries(code)) is not None:
                entries |= listed
            elif span_of(code).text not in ("NULL", "NA"):
                self.found.computed = {"": span_of(code)}
                return
            self.found.computed |= {name: span_of(code) for name, value in entries.items() if value is None}
        self.found.data = _literals([entries], self.call.span)

    def take_inits(self, argument: Code) -> None:
        """A list, a list of lists with one for each chain, or a function that returns a list."""
        code = self.script.variables.resolved(argument)
        if not code or span_of(code).text in ("NULL", "NA"):
            return
        if code[0].text == "function" and len(code) > 2:
            body = code[2].inside if code[2].text == "{" else code[2:]
            code = tuple(token for token in body if token.text != "\n")
        call, chains = as_call(code), [self.script.entries(code)]
        if call and call.function == "list" and chains == [None]:
            chains = [self.script.entries(value) for _, value in call.arguments]
        self.found.inits = _literals([entries or {} for entries in chains], self.call.span)
        if any(entries is None or any(value is None for value in entries.values()) for entries in chains):
            note = Note("starting values that R computes are left out; none are needed", span_of(argument))
            self.found.notes.append(note)

    def take_settings(self, runner: Runner) -> None:
        settings, given = self.settings, self.given
        settings.chains = self.count(given, "n.chains", "nchains") or runner.chains
        settings.burn_in = self.count(given, "n.burnin", "burnin", "nburnin")
        settings.thin = self.count(given, "n.thin", "thin")
        settings.monitors = self.script.strings(_first(given, "parameters.to.save", "monitor", "monitors"))
        total = self.count(given, "n.iter", "niter")
        settings.updates = max(total - (settings.burn_in or 0), 0) if total else self.count(given, "sample")

    def take_rjags_settings(self, later: list[Call]) -> None:
        """rjags sets the burn-in and the monitors in calls of their own."""
        settings = self.settings
        for call in later:
            if call.function == "update":
                updates = self.count(bind(call, "object n.iter"), "n.iter")
                settings.burn_in = (settings.burn_in or 0) + (updates or 0)
            elif call.function in RJAGS_SAMPLERS:
                given = bind(call, "model variable.names n.iter thin")
                settings.monitors = self.script.strings(given.get("variable.names", ()))
                settings.updates, settings.thin = self.count(given, "n.iter"), self.count(given, "thin")
                return

    def count(self, given: Arguments, *names: str) -> int | None:
        if not (code := _first(given, *names)):
            return None
        value = self.script.numbers(code)
        if value is not None and value.size == 1 and 0 <= value.item() < 1e12:
            return int(value.item())
        self.found.notes.append(Note(f"R computes {names[0]}, so it is not carried over", span_of(code)))
        return None


def _literals(lists: list[Entries], span: Span) -> list[DataFile]:
    known = ({name: value for name, value in entries.items() if value is not None} for entries in lists)
    return [DataFile(values, name=span.source.name) for values in known if values]
