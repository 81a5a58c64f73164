"""How models and fits show themselves in Jupyter. Neither needs the `plot` extra."""

from base64 import b64encode
from html import escape

from dsl.backend.adaptation.diagnostics import HIGHEST_R_HAT, LEAST_ESS
from dsl.fit import Fit
from dsl.grammar.errors import Error
from dsl.model import Model
from dsl.pictures.selection import choose
from dsl.results.tables import as_text

MOST_ROWS = 30
CARD = '<div class="tex2jax_ignore mathjax_ignore">{}</div>'  # dollar signs in labels are no formulas


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"


def verdict(fit: Fit) -> str:
    """Why the fit counts as converged, or does not."""
    record = fit.record
    if record.r_hat is None or record.ess is None:
        return "There is no Markov chain to judge." if fit.converged else "The draws are too few to judge."
    return (
        f"Among the sampled unknowns, the highest R-hat is {record.r_hat:.3f} (it should be at most "
        f"{HIGHEST_R_HAT}), and the lowest effective sample size is {record.ess:,.0f} (at least {LEAST_ESS})."
    )


def model_card(model: Model) -> str:
    """The graph, or where that cannot be drawn, the text."""
    try:
        picture = data_uri(model.graph().render("svg"), "svg+xml")
        body = f'<img src="{picture}" alt="The graphical model" style="max-width:100%">'
    except Error:
        body = f"<pre>{escape(model.program.source.text.strip())}</pre>"
    return CARD.format(f"<p><b>{escape(repr(model).strip('<>'))}</b></p>{body}")


def fit_card(fit: Fit) -> str:
    parts = [f"<p><b>{escape(repr(fit).strip('<>'))}</b></p>"]
    parts += [f"<p>{escape(each)}</p>" for each in fit.record.warnings]
    if fit.main_names:
        chosen = choose(fit, fit.main_names, MOST_ROWS)
        parts += [as_text(fit.summary(*chosen.columns)).to_html(border=0, index_names=False), chosen.note]
    return CARD.format("".join(parts))
