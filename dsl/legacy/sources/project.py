"""What is found in one source, and the project that all of them add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error, Source, Span
from dsl.grammar.ir import Dialect, Program

Role = Literal["data", "inits"]

# A few Gibbs updates are a burn-in of sorts, but too few to tune a gradient sampler.
LEAST_WARMUP = 200


@dataclass(frozen=True)
class Note:
    """Something that the user should know about a place in a source."""

    message: str
    span: Span | None = None

    def __str__(self) -> str:
        return (
            f"{self.span.source.name}, line {self.span.line}: {self.message}" if self.span else self.message
        )


@dataclass
class Settings:
    """How a script ran its model. `updates` counts the iterations after the burn-in, before thinning."""

    chains: int | None = None
    burn_in: int | None = None
    updates: int | None = None
    thin: int | None = None
    monitors: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Values:
    """Data or starting values. `label` is what a heading or a file name calls them."""

    content: DataFile
    place: str
    label: Role | None = None


@dataclass(frozen=True)
class Reference:
    """A file that a script names."""

    role: Role | Literal["model"]
    path: str
    span: Span
    chain: int = 1  # the one that starting values are for


@dataclass
class Findings:
    """What a source holds, or one run in a script of several. Only a script has `settings`."""

    name: str = ""  # what a script calls the model
    models: list[Source] = field(default_factory=list)
    data: list[DataFile] = field(default_factory=list)
    inits: list[DataFile] = field(default_factory=list)
    unsorted: list[Values] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)
    # Data that only running the source would give, by name; "" where even the names are out of reach.
    computed: dict[str, Span] = field(default_factory=dict)
    language: Literal["R", "MATLAB"] = "R"  # of the code that computes them
    fault: Error | None = None  # why this run's model cannot be had
    settings: Settings | None = None
    dialect: Dialect | None = None
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class Project:
    """One model with what it runs on. `dialect` is set where a script or a file format settles it."""

    program: Program
    data: tuple[DataFile, ...]
    inits: tuple[DataFile, ...]
    settings: Settings
    dialect: Dialect | None
    notes: tuple[Note, ...]
    lacking: Error | None = None  # why the data are known to be incomplete
    files: tuple[Path, ...] = ()  # all that were read for it

    def sample_options(self) -> dict[str, int | list[str]]:
        """The settings that carry over, as keywords of `dsl.sample`."""
        settings = self.settings
        options: dict[str, int | list[str] | None] = {
            "chains": settings.chains,
            "warmup": settings.burn_in if (settings.burn_in or 0) >= LEAST_WARMUP else None,
            "thin": settings.thin if settings.thin != 1 else None,
            "monitor": settings.monitors,
        }
        return {name: value for name, value in options.items() if value}


def excerpt(source: Source, start: int, end: int) -> Source:
    """Part of a source, padded so that its lines keep their numbers."""
    return Source(source.name, "\n" * source.text.count("\n", 0, start) + source.text[start:end])


def latest(files: Sequence[DataFile]) -> list[DataFile]:
    """Each file without the variables that a later one gives again, as when JAGS reads them in turn."""
    kept: list[DataFile] = []
    later: set[str] = set()
    for file in reversed(files):
        names = {*file.values, *file.unusable}
        kept.insert(0, file.only(names - later))
        later |= names
    return kept


def without_reruns(runs: Sequence[tuple[object, Findings]]) -> list[Findings]:
    """The first of each set of runs with one key, which stands for their model and their data."""
    firsts: dict[object, Findings] = {}
    for key, run in runs:
        if (first := firsts.setdefault(key, run)) is not run:
            first.notes.append(Note("this model is run again later: only its first run is carried over"))
    return list(firsts.values())
