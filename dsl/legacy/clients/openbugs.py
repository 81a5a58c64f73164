"""`dsl-openbugs`: the script languages of OpenBUGS and WinBUGS.

The two name their CODA files and lay out their tables differently, and clients read those by position. So
each command answers as the program that it comes from would.
"""

import sys
from collections.abc import Sequence

import numpy as np

from dsl.grammar.errors import Error
from dsl.legacy.clients.console import release, serve
from dsl.legacy.clients.session import Session
from dsl.legacy.sources.commands import LARGEST_COUNT, WINBUGS, Command, Language
from dsl.writing import write_bytes

# Which of the stored draws go into statistics and CODA files, until a script says otherwise.
WHOLE_RUN = {
    "first iteration": 1,
    "last iteration": LARGEST_COUNT,
    "thin samples": 1,
    "first chain": 1,
    "last chain": LARGEST_COUNT,
}
USAGE = """\
Usage: dsl-openbugs [SCRIPT]
       dsl-openbugs /PAR SCRIPT [/HEADLESS]

Runs an OpenBUGS or WinBUGS script, from the file or from standard input, with dsl's sampler.
Exits with 1 after a fault, and with 3 if the chains have not converged. See also `dsl clients --help`."""


class BugsSession(Session):
    language: Language = "winbugs"

    def __init__(self) -> None:
        super().__init__()
        self.chosen = dict(WHOLE_RUN)
        self.generator: list[str] = []
        self.actions |= dict.fromkeys(WHOLE_RUN, self.choose)
        self.actions |= {
            "initialize": self.initialize,
            "seed": self.set_seed,
            "thin updates": self.thin_updates,
            "monitor": self.monitor,
            "summary": self.monitor,
            "clear monitor": lambda command: self.clear_monitors(command.subjects, "trace"),
            "clear summary": lambda command: self.clear_monitors(command.subjects, "summary"),
            "watch dic": lambda command: self.add_monitor("DIC", "DIC", command, is_node=False),
            "coda": self.coda,
            "statistics": self.statistics,
            "summary statistics": self.statistics,
            "dic": self.dic,
            "save log": self.save_log,
            "picture": lambda command: self.console.say(f"{command.name}: dsl-openbugs draws no pictures"),
        }

    def read_model(self, command: Command) -> None:
        super().read_model(command)
        self.data = []
        self.console.say("model is syntactically correct")

    def read_data(self, command: Command) -> None:
        super().read_data(command)
        self.console.say("data loaded")

    def compile(self, command: Command) -> None:
        super().compile(command)
        self.seeds = self.generator  # WinBUGS's is set before compiling, and OpenBUGS's after
        self.console.say("model compiled")

    def initialize(self, command: Command) -> None:
        self.chains(command)
        self.console.say("model initialized")

    def set_seed(self, command: Command) -> None:
        self.generator[:] = [str(command.number("count"))]

    def thin_updates(self, command: Command) -> None:
        self.updates_per_iteration = command.number("count", least=1)

    def update(self, command: Command) -> None:
        """Only the iterations that are kept are counted."""
        super().update(command)
        self.updates_per_iteration = command.number("thin", self.updates_per_iteration, least=1)

    def monitor(self, command: Command) -> None:
        for name in command.subjects or [command.subject]:
            self.add_monitor(name, "trace" if command.action == "monitor" else "summary", command)

    def choose(self, command: Command) -> None:
        self.chosen[str(command.action)] = command.number("count", least=1)

    def columns(self, command: Command, kind: str) -> dict[str, tuple[range, np.ndarray]]:
        """BUGS lists the elements that vary, with the last subscript fastest."""
        chosen, columns = self.chosen if kind == "trace" else WHOLE_RUN, {}
        if chosen["first chain"] > min(chosen["last chain"], self.chains(command).count):
            raise Error("the first and last chain that were chosen leave none", command.span)
        for monitor in self.monitors_of(command.subjects or ["*"], kind):
            first, last = (
                max(monitor.first, chosen["first iteration"]),
                min(self.iteration, chosen["last iteration"]),
            )
            if monitor.node and (iterations := range(first, last + 1, chosen["thin samples"])):
                for name, values in self.sampled(command).columns(monitor.node.listed(), iterations).items():
                    columns[name] = iterations, values[chosen["first chain"] - 1 : chosen["last chain"]]
        if not columns:
            self.console.complain(f"`{command.span.text}` found no monitored draws")
        return columns

    def coda(self, command: Command) -> None:
        from dsl.export import write_coda_files

        if not (columns := self.columns(command, "trace")):
            return
        if command.name in WINBUGS:
            stem = command.options.get("stem") or "coda"
            index, chain_stem = f"{stem}Index", stem
        else:
            stem = command.options.get("stem", "")
            index, chain_stem = f"{stem}CODAindex", f"{stem}CODAchain"
        _, values = next(iter(columns.values()))
        chain_files = [self.folder / f"{chain_stem}{chain + 1}.txt" for chain in range(len(values))]
        write_coda_files(columns, self.folder / f"{index}.txt", chain_files)
        self.console.say("CODA files written")

    def statistics(self, command: Command) -> None:
        from dsl.backend.adaptation.diagnostics import mean_ess

        is_summary = command.action == "summary statistics"
        if not (columns := self.columns(command, "summary" if is_summary else "trace")):
            return
        if command.name in WINBUGS:
            headings = ["node", "mean", "sd", "MC error", "2.5%", "median", "97.5%", "start", "sample"]
        else:
            headings = ["", "mean", "sd", "MC_error", "val2.5pc", "median", "val97.5pc", "start", "sample"]
        rows: list[list[object]] = [["", *headings]]
        for name, (iterations, values) in columns.items():
            with np.errstate(all="ignore"):
                spread = values.std(ddof=int(values.size > 1))
                error = np.nan_to_num(spread / np.sqrt(mean_ess(values[..., None])[0]))
                quantiles = np.quantile(values, [0.025, 0.5, 0.975])
            rows.append(["", name, values.mean(), spread, error, *quantiles, iterations[0], values.size])
        if is_summary:  # it has neither an error nor a start
            rows = [[*row[:4], *row[5:8], row[9]] for row in rows]
        self.say_table("Summary statistics" if is_summary else "Node statistics", rows)

    def dic(self, command: Command) -> None:
        """A model without a DIC still has its draws, so that does not stop the script."""
        from dsl.evaluation.criteria import deviances_by_variable, dic

        fit = self.sampled(command).fit
        try:
            total = dic(fit)
        except Error as fault:
            self.console.warn(f"There is no DIC: {fault.message}")
            return
        # Rows of the mean deviance and pD.
        rows = {
            name: (mean, mean - at_means) for name, (mean, at_means) in deviances_by_variable(fit).items()
        }
        if total.penalty == "variance":
            self.console.warn("The deviance has no value at the posterior means, so pD is half its variance.")
            rows = {"+".join(rows): (total.mean_deviance, total.p)}
        if command.name in WINBUGS:
            title = "DIC\nDbar is the mean deviance, and Dhat is Dbar less pD"
            headings = ["Dbar", "Dhat", "pD", "DIC"]
        else:
            title, headings = "Deviance information", ["Dbar", "Dhat", "DIC", "pD"]
        table: list[Sequence[object]] = [["", *headings]]
        for name, (mean, penalty) in [*rows.items(), ("total", (total.mean_deviance, total.p))]:
            figures = {"Dbar": mean, "Dhat": mean - penalty, "pD": penalty, "DIC": mean + penalty}
            table.append([name, *(figures[heading] for heading in headings)])
        self.say_table(title, table)

    def say_table(self, title: str, rows: Sequence[Sequence[object]]) -> None:
        """Clients take the empty line after it for the table's end."""
        lines = (
            "\t".join(f"{cell:.7g}" if isinstance(cell, float) else str(cell) for cell in row) for row in rows
        )
        self.console.say("\n".join([title, *lines, ""]))

    def save_log(self, command: Command) -> None:
        if command.subject.lower().endswith(".txt"):
            write_bytes("\n".join([*self.console.log, ""]).encode(), self.folder / command.subject)
        else:
            self.console.say("the log can be saved only as .txt")


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    # With debug = TRUE, R2OpenBUGS ends the line with a lone slash.
    scripts = [argument for argument in arguments if argument.upper() not in ("/PAR", "/HEADLESS", "/")]
    if len(scripts) > 1 or any(script.startswith("-") for script in scripts):
        print(USAGE)
        return 0 if scripts[0] in ("-h", "--help") else 2
    banner = (
        f"dsl-openbugs takes the commands of OpenBUGS and WinBUGS. This is {release()}, and neither of them."
    )
    return serve(BugsSession(), banner, scripts[0] if scripts else None)


if __name__ == "__main__":
    sys.exit(main())
