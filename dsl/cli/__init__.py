"""The `dsl` command. Each subcommand has a file, and imports what it needs only when it runs."""

import typer

from dsl.cli import check, compare, convert, graph, models, sample
from dsl.cli.common import reporting_errors

app = typer.Typer(
    help="Run BUGS models, from WinBUGS, OpenBUGS or JAGS, unchanged.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (sample.sample, check.check, convert.convert, compare.compare, graph.graph, models.models):
    app.command()(reporting_errors(command))
