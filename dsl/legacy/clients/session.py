"""The commands that JAGS, WinBUGS and OpenBUGS have in common.

An update only moves a counter, and a monitor only notes where the counter stands. Nothing is sampled until a
command needs draws: only then do we know how many are wanted.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from secrets import randbits
from typing import TYPE_CHECKING

from dsl.grammar import ir, limits
from dsl.grammar.data import DataFile, merge, parse_data
from dsl.grammar.errors import Error, Source
from dsl.grammar.files import read_text
from dsl.grammar.parser import parse
from dsl.legacy.clients.console import ACCEPT_UNCONVERGED, Console, Quit
from dsl.legacy.sources.commands import Command, Language, read_commands
from dsl.legacy.sources.locating import as_written
from dsl.legacy.sources.project import latest
from dsl.legacy.sources.reading import read_model_file

if TYPE_CHECKING:
    from dsl.legacy.clients.chains import Chains
    from dsl.results.nodes import Selection

MOST_CHAINS = 1000
SEEDED = re.compile(r"\.RNG\.(seed|state)\b")  # how a file for JAGS asks for a run that can be repeated


@dataclass(frozen=True)
class Monitor:
    name: str  # as the script has it
    kind: str  # "trace" keeps the draws, and any other kind only their summary
    first: int  # iteration
    thin: int
    node: "Selection | None"  # None for what is no node, such as JAGS's pD


class Session:
    language: Language

    def __init__(self) -> None:
        self.console = Console()
        self.folder = Path.cwd()
        self.program: ir.Program | None = None
        self.data: list[DataFile] = []
        self.data_seeds: list[str] = []
        self.scripts_open = 0
        self.forget_run()
        self.actions: dict[str | None, Callable[[Command], object]] = {
            "model": self.read_model,
            "data": self.read_data,
            "compile": self.compile,
            "inits": self.read_inits,
            "update": self.update,
            "folder": self.change_folder,
            "show folder": lambda _: self.console.say(str(self.folder)),
            "run": self.run_file,
            "quit": self.quit,
            "ignore": lambda _: None,
        }

    def forget_run(self) -> None:
        self._chains: Chains | None = None
        self.inits: dict[int, list[DataFile]] = {}
        self.seeds: list[str] = []
        self.monitors: list[Monitor] = []
        self.iteration = 0
        self.updates_per_iteration = 1

    def run(self, script: Source) -> None:
        for command in read_commands(script, self.language):
            if command.action not in self.actions:
                raise Error(f"dsl has no command `{command.name}`, or its syntax is wrong", command.span)
            self.actions[command.action](command)

    def close(self) -> None:
        """Called once, however the script ends."""

    def run_file(self, command: Command) -> None:
        self.scripts_open += 1
        try:
            limits.NESTING.check(self.scripts_open, "this script", command.span)
            self.run(self.text_of(command.subject, command))
        finally:
            self.scripts_open -= 1

    def quit(self, _: Command) -> None:
        raise Quit

    def change_folder(self, command: Command) -> None:
        folder = self.folder / Path(command.subject).expanduser()
        if not folder.is_dir():
            raise Error(f"there is no folder {folder}", command.span)
        self.folder = folder

    def find(self, file: str, command: Command) -> Path:
        if path := as_written(file, self.folder):
            return path
        raise Error(f"there is no file {file}", command.span, f"The working folder is {self.folder}.")

    def text_of(self, file: str, command: Command) -> Source:
        return Source(file, read_text(self.find(file, command)))

    def values_in(self, file: str, command: Command, seeds: list[str]) -> DataFile:
        """A seed means something only together with its generator's name, so the whole text is the seed."""
        text = self.text_of(file, command).text
        if SEEDED.search(text):
            seeds.append(text)
        return parse_data(text, file, self.language) if text.strip() else DataFile(name=file)

    def read_model(self, command: Command) -> None:
        self.program = None
        self.forget_run()
        path = self.find(command.subject, command)
        # A WinBUGS document may hold data and prose too. JAGS's files hold only the model.
        model = (
            read_model_file(path, [])[0] if self.language == "winbugs" else Source(str(path), read_text(path))
        )
        self.program = parse(model.text, model.name)

    def read_data(self, command: Command) -> None:
        for file in command.subjects or [command.subject]:
            self.data.append(self.values_in(file, command, self.data_seeds))

    def compile(self, command: Command) -> None:
        from dsl.legacy.clients.chains import Chains

        if self.program is None:
            raise Error("there is no model to compile", command.span)
        if (count := command.number("nchains", 1, least=1)) > MOST_CHAINS:
            raise Error(f"at most {MOST_CHAINS} chains can be run", command.span)
        data = merge(latest(self.data) if self.language == "jags" else self.data)
        self.forget_run()
        self._chains = Chains(self.program, data, self.language, count, _seed(self.data_seeds))

    def chains(self, command: Command) -> "Chains":
        if self._chains is None:
            raise Error(f"the model must be compiled before `{command.name}`", command.span)
        return self._chains

    def check_chain(self, chain: int, command: Command) -> None:
        if chain > (count := self.chains(command).count):
            raise Error(f"there is no chain {chain}: the model was compiled with {count}", command.span)

    def read_inits(self, command: Command) -> None:
        for chain, file in command.files_by_chain(self.chains(command).count):
            self.check_chain(chain, command)
            self.inits.setdefault(chain, []).append(self.values_in(file, command, self.seeds))

    def update(self, command: Command) -> None:
        self.chains(command)
        self.iteration += command.number("count")

    def add_monitor(self, name: str, kind: str, command: Command, is_node: bool = True) -> None:
        """As in the original programs, a name that is no node does not stop the script."""
        chains, thin = self.chains(command), command.number("thin", 1, least=1)
        try:
            node = chains.nodes.find(name) if is_node else None
        except Error as fault:
            self.console.complain(f"Failed to set {kind} monitor for {name}: {fault.message}. {fault.hint}")
            return
        if not self.monitors_of([name], kind):
            self.monitors.append(Monitor(name, kind, self.iteration + 1, thin, node))

    def monitors_of(self, names: Sequence[str], kind: str) -> list[Monitor]:
        """Those that the names cover: `*` covers them all, and `x` covers `x[1]` too."""
        return [
            monitor
            for monitor in self.monitors
            if monitor.kind == kind and {"*", monitor.name, monitor.name.partition("[")[0]} & set(names)
        ]

    def clear_monitors(self, names: Sequence[str], kind: str) -> None:
        cleared = self.monitors_of(names, kind)
        self.monitors = [monitor for monitor in self.monitors if monitor not in cleared]

    def recorded(self, monitor: Monitor) -> range:
        return range(monitor.first, self.iteration + 1, monitor.thin)

    def sampled(self, command: Command) -> "Chains":
        """The chains, with a draw for every iteration that a monitor has recorded so far."""
        chains = self.chains(command)
        wanted = [recorded for recorded in map(self.recorded, self.monitors) if recorded]
        inits = [merge(latest(self.inits.get(chain, []))) for chain in range(1, chains.count + 1)]
        wanted = wanted or [range(self.iteration, self.iteration + 1)]
        if chains.reach(wanted, self.updates_per_iteration, inits, _seed(self.seeds)):
            self.give_verdict(chains)
        return chains

    def give_verdict(self, chains: "Chains") -> None:
        fit = chains.fit
        size = f"{fit.shape[0]} chains of {fit.shape[1]} draws, with seed {fit.seed}"
        if fit.converged:
            self.console.say(f"Converged: dsl ran {size}.")
        else:
            self.console.has_unconverged_fit = True
            self.console.warn(
                f"NOT converged: dsl ran {size}. The draws are written, but do not trust them.\n"
                f"To make a client load them anyway, set the environment variable {ACCEPT_UNCONVERGED} to 1."
            )
        for warning in fit.record.warnings:
            self.console.warn(warning)


def _seed(texts: list[str]) -> int:
    """From the texts that ask for a run that can be repeated, or else a new one."""
    return int.from_bytes(hashlib.sha256("\0".join(texts).encode()).digest()[:4]) if texts else randbits(32)
