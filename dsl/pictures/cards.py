"""How models and fits show themselves in Jupyter. Neither needs the `plot` extra."""

from base64 import b64encode
from html import escape
from typing import Protocol

from dsl.backend.adaptation.diagnostics import HIGHEST_R_HAT, LEAST_ESS
from dsl.backend.binding.factors import BoundModel
from dsl.grammar.errors import Error
from dsl.pictures.graph import GraphicalModel
from dsl.pictures.selection import choose
from dsl.results.result import Result

MOST_ROWS = 30
CARD = '<div class="tex2jax_ignore mathjax_ignore">{}</div>'  # dollar signs in labels are no formulas


class Compiled(Protocol):
    """What a card needs of a `dsl.Model`."""

    bound: BoundModel


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"


def verdict(fit: Result) -> str:
    """Why the fit counts as converged, or does not."""
    record = fit.record
    if record.r_hat is None or record.ess is None:
        return "There is no Markov chain to judge." if fit.converged else "The draws are too few to judge."
    return (
        f"Among the sampled unknowns, the highest R-hat is {record.r_hat:.3f} (it should be at most "
        f"{HIGHEST_R_HAT}), and the lowest effective sample size is {record.ess:,.0f} (at least {LEAST_ESS})."
    )


def model_card(model: Compiled) -> str:
    """The graph, or where that cannot be drawn, the text."""
    try:
        picture = data_uri(GraphicalModel(model.bound.program, model.bound).render("svg"), "svg+xml")
        body = f'<img src="{picture}" alt="The graphical model" style="max-width:100%">'
    except Error:
        body = f"<pre>{escape(model.bound.program.source.text.strip())}</pre>"
    return CARD.format(f"<p><b>{escape(repr(model).strip('<>'))}</b></p>{body}")


def result_card(result: Result) -> str:
    from dsl.results.summary import Columns, as_text

    parts = [f"<p><b>{escape(repr(result).strip('<>'))}</b></p>"]
    parts += [f"<p>{escape(warning)}</p>" for warning in result.record.warnings]
    if result.main_names:
        shown = choose(result, result.main_names, MOST_ROWS)
        table = as_text(result.summary_of(shown.parts, Columns()))
        parts += [table.to_html(border=0, index_names=False), escape(shown.note)]
    return CARD.format("".join(parts))
