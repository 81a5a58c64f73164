"""`dsl-jags`: JAGS's command language. Lines that clients search for are worded as JAGS words them."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dsl.grammar.data import to_r_dump
from dsl.grammar.errors import Error
from dsl.legacy.clients.console import release, serve
from dsl.legacy.clients.session import Monitor, Session
from dsl.legacy.sources.commands import Command, Language
from dsl.writing import write_bytes

if TYPE_CHECKING:
    from dsl.legacy.clients.chains import Chains
    from dsl.legacy.clients.penalties import Penalties

JAGS_VERSION = "4.3.1"  # whose commands we speak
PENALTIES = ("pD", "popt")
USAGE = """\
Usage: dsl-jags [SCRIPT]

Runs a script in JAGS's command language, from the file or from standard input, with dsl's sampler.
Exits with 1 after a fault, and with 3 if the chains have not converged. See also `dsl clients --help`."""


class JagsSession(Session):
    language: Language = "jags"

    def __init__(self) -> None:
        super().__init__()
        self.actions |= {
            "load": lambda command: self.console.say(f"Loading module: {command.subject}: ok"),
            "clear model": self.clear_model,
            "clear data": self.clear_data,
            "initialize": self.initialize,
            "adapt": self.update,
            "monitor": self.monitor,
            "clear monitor": lambda command: self.clear_monitors([command.subject], _kind(command)),
            "coda": self.coda,
            "save data": self.save_data,
            "save state": self.save_state,
            "save samplers": self.save_samplers,
        }

    def forget_run(self) -> None:
        super().forget_run()
        self._penalties: Penalties | None = None

    def clear_model(self, _: Command | None = None) -> None:
        """runjags waits for this line, so it comes after a fault too."""
        self.console.say("Deleting model")
        self.program = None
        self.forget_run()

    def close(self) -> None:
        self.clear_model()

    def clear_data(self, _: Command) -> None:
        self.data, self.data_seeds = [], []

    def compile(self, command: Command) -> None:
        self.console.say("Compiling model graph")
        super().compile(command)

    def initialize(self, command: Command) -> None:
        self.chains(command)
        self.console.say("Initializing model")

    def update(self, command: Command) -> None:
        super().update(command)
        verb = "Adapting" if command.action == "adapt" else "Updating"
        self.console.say(f"{verb} {command.number('count')}")

    def give_verdict(self, chains: "Chains") -> None:
        self._penalties = None
        super().give_verdict(chains)
        if not chains.fit.converged:  # runjags turns these words into a warning in R, even when it is silent
            self.console.warn("Adaptation incomplete, as JAGS would say.")

    def monitor(self, command: Command) -> None:
        name, kind = command.subject, _kind(command)
        is_own = name in PENALTIES or (name, kind) == ("deviance", "mean")
        is_node = not is_own or name in self.chains(command).model.bound.variables
        if kind not in ("trace", "mean") or (not is_node and (name, kind) == ("popt", "trace")):
            raise Error(
                f"dsl has no {kind} monitor for {name}", command.span, "Use type(trace) or type(mean)."
            )
        self.add_monitor(name, kind, command, is_node)

    def coda(self, command: Command) -> None:
        """Traces go to chain files and means to tables. What belongs to no one chain is in number 0."""
        from dsl.export import write_coda_files

        traces, means = (
            [monitor for monitor in self.monitors_of([command.subject], kind) if self.recorded(monitor)]
            for kind in ("trace", "mean")
        )
        if not traces and not means:
            self.console.complain("There are no monitors to write")
            return
        chains, stem = self.sampled(command), command.options.get("stem", "CODA")

        def file(ending: str) -> Path:
            return self.folder / f"{stem}{ending}.txt"

        if columns := self.columns(chains, traces):
            chain_files = [file(f"chain{chain + 1}") for chain in range(chains.count)]
            write_coda_files(columns, file("index"), chain_files, tabs=False)
        if columns := self.columns(chains, means):
            for chain in range(chains.count):
                rows = [(name, values[chain].mean()) for name, (_, values) in columns.items()]
                _write_table(rows, file(f"table{chain + 1}"))
        for monitor in (monitor for monitor in traces if not monitor.node):
            iterations = self.recorded(monitor)
            trace = chains.pick(self.penalties(chains).pd_trace, iterations).mean(axis=0, keepdims=True)
            write_coda_files(
                {monitor.name: (iterations, trace)}, file("index0"), [file("chain0")], tabs=False
            )
        if names := [monitor.name for monitor in means if not monitor.node]:
            found = self.penalties(chains)
            rows = [row for name in names for row in zip(found.names, found.means[name], strict=True)]
            _write_table(rows, file("table0"))

    def columns(self, chains: "Chains", monitors: list[Monitor]) -> dict[str, tuple[range, np.ndarray]]:
        """JAGS lists every element that is defined, constants included, with the first subscript fastest."""
        from dsl.backend.graph.store import UNDEFINED

        columns = {}
        for monitor in monitors:
            if node := monitor.node:
                listed = replace(node, places=node.places.ravel("F")[node.cells.ravel("F") != UNDEFINED])
                for name, values in chains.columns(listed, self.recorded(monitor)).items():
                    columns[name if node.whole.size > 1 else node.name] = self.recorded(monitor), values
        return columns

    def penalties(self, chains: "Chains") -> "Penalties":
        from dsl.legacy.clients.penalties import penalties

        self._penalties = self._penalties or penalties(chains.fit)
        return self._penalties

    def save_data(self, command: Command) -> None:
        self.write(to_r_dump(self.chains(command).nodes.data), command)

    def save_state(self, command: Command) -> None:
        """With a generator's state that JAGS could go on from too, and that differs from chain to chain."""
        chain = command.number("chain", 1, least=1)
        self.check_chain(chain, command)
        chains = self.sampled(command)
        state = np.random.default_rng([chains.fit.seed, self.iteration, chain]).integers(1, 30_000, size=3)
        values = to_r_dump({".RNG.state": state} | chains.last_state(chain))
        self.write(f'".RNG.name" <- "base::Wichmann-Hill"\n{values}', command)

    def save_samplers(self, command: Command) -> None:
        self.write("".join(f"1\tdsl\t{name}\n" for name in self.chains(command).nodes.parameters), command)

    def write(self, text: str, command: Command) -> None:
        write_bytes(text.encode(), self.folder / command.subject)


def _kind(command: Command) -> str:
    return command.options.get("type", "trace")


def _write_table(rows: Sequence[tuple[str, float]], path: Path) -> None:
    from dsl.export import r_numbers

    numbers = r_numbers(np.array([value for _, value in rows]))
    lines = (f"{name} {number}\n" for (name, _), number in zip(rows, numbers, strict=True))
    write_bytes("".join(lines).encode(), path)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if len(arguments) > 1 or any(argument.startswith("-") for argument in arguments):
        print(USAGE)
        return 0 if arguments[0] in ("-h", "--help") else 2
    # runjags takes the fourth word of the line with "Welcome" for the version of JAGS.
    banner = f"Welcome to JAGS {JAGS_VERSION} commands, served by dsl-jags. This is {release()}, not JAGS."
    return serve(JagsSession(), banner, arguments[0] if arguments else None)


if __name__ == "__main__":
    sys.exit(main())
