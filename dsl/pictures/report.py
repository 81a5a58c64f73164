"""One self-contained page about a fit. It has no script, and loads nothing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from html import escape
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path, PurePath

from jinja2 import Environment, StrictUndefined

from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.pictures import chains
from dsl.pictures.cards import data_uri, verdict
from dsl.pictures.figure import Figure
from dsl.pictures.graph import GraphicalModel
from dsl.pictures.plots import USUAL_PANELS, Plots
from dsl.pictures.selection import choose, default_arrays, default_names
from dsl.results.result import Result
from dsl.results.summary import Columns, as_text
from dsl.writing import write_bytes

MOST_ROWS, MOST_ROWS_OF_A_NODE, MOST_PREDICTED = 120, 30, 4
SHOWN_DPI, DRAWN_DPI = 96, 130


@dataclass
class Picture:
    title: str
    caption: str  # how to read it, or why it is missing
    uri: str = ""
    width: int | None = None


class Report:
    """Made by `fit.report()`. It shows itself in Jupyter, and `save` writes it."""

    def __init__(self, fit: Result, timings: Mapping[str, float], explanation: str) -> None:
        text = files("dsl.pictures").joinpath("report.html").read_text(encoding="utf-8")
        sizes = {name: fit.nodes.find(name).places.size for name in default_names(fit)}
        names = sorted(sizes, key=lambda name: sizes[name] > 1)  # a long array would bury the scalars
        rows = min(MOST_ROWS, sum(min(size, MOST_ROWS_OF_A_NODE) for size in sizes.values()))
        chosen = choose(fit, names, rows) if names else None
        self.html = (
            Environment(autoescape=True, undefined=StrictUndefined)
            .from_string(text)
            .render(
                fit=fit,
                title=PurePath(fit.nodes.bound.program.source.name).name,
                source=fit.nodes.bound.program.source,
                verdict=verdict(fit),
                graph=_graph(fit),
                summary=chosen and as_text(fit.summary_of(chosen.parts, Columns())),
                summary_note=chosen.note if chosen else "",
                hidden=[name for name in (*fit.names, *fit.left_out) if name not in names],
                pictures=list(_plots(fit)) if names else [],
                explanation=explanation,
                timings=timings,
                version=fit.record.versions.get("dsl") or version("dsl"),
            )
        )

    def save(self, path: FilePath) -> Path:
        return write_bytes(self.html.encode(errors="replace"), path)

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox srcdoc="{escape(self.html)}" style="width:100%;height:700px;border:0"></iframe>'
        )


def _graph(fit: Result) -> Picture:
    try:
        fit.nodes.require_model()
        content = GraphicalModel(fit.cell_draws.model.program, fit.cell_draws.model).render("svg")
    except Error as fault:
        return Picture("Graph", f"The graph is not drawn. {fault}")
    caption = (
        "Circles are continuous and squares discrete. Shaded nodes are observed, and those with a double "
        "border are deterministic. Plates enclose what is repeated, and a dashed line marks an order."
    )
    return Picture("Graph", caption, data_uri(content, "svg+xml"))


def _drawn(title: str, caption: str, draw: Callable[[], Figure]) -> Picture:
    figure = draw()
    return Picture(
        title, caption, data_uri(figure.png(DRAWN_DPI), "png"), round(SHOWN_DPI * figure.get_figwidth())
    )


def _plots(fit: Result) -> Iterator[Picture]:
    plots = Plots(fit)
    yield _drawn(
        "Posterior and prior", "Where the two curves match, the data have said little.", plots.density
    )
    if default_arrays(fit):
        yield _drawn("Intervals", "Each array has its own scale.", plots.forest)
    yield from _predictions(fit, plots)
    chosen = choose(fit, [*fit.record.worst, *default_names(fit)], USUAL_PANELS)
    first = " The unknowns that are furthest from converging come first." * bool(fit.record.worst)
    yield _drawn(
        "Traces", f"The chains should overlap, with no drift.{first}", partial(chains.traces, chosen)
    )
    yield _drawn("Ranks", "Each chain's bars should be roughly level.", partial(chains.ranks, chosen))


def _predictions(fit: Result, plots: Plots) -> Iterator[Picture]:
    """One outcome that cannot be replicated does not cost the others' pictures."""
    for name in fit.nodes.observed[:MOST_PREDICTED]:
        title, caption = f"Predictions of {name}", "The data should look like a draw from the predictions."
        try:
            yield _drawn(title, caption, partial(plots.predictive, name))
        except Error as fault:
            yield Picture(title, f"They are not drawn: {fault.message}.")
    if others := fit.nodes.observed[MOST_PREDICTED:]:
        yield Picture("Other predictions", f"Not shown: {', '.join(others)}. See fit.plot.predictive.")
