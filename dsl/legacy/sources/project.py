"""What is found in one source, and the project that all of them add up to."""

from dataclasses import dataclass, field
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


@dataclass
class Findings:
    """What one source holds. A source that says how to run the model has `settings`."""

    models: list[Source] = field(default_factory=list)
    data: list[DataFile] = field(default_factory=list)
    inits: list[DataFile] = field(default_factory=list)
    unsorted: list[Values] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)
    # Data that only running the source would give, by name; "" where even the names are out of reach.
    computed: dict[str, Span] = field(default_factory=dict)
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
