import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import dsl
from dsl.cli import app
from dsl.grammar.parser import parse
from dsl.grammar.printer import format_expression, format_statement
from dsl.pictures.diagram import diagram_of
from dsl.pictures.notation import Notation

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture(scope="module")
def retention():
    return dsl.compile("retention", "retention")


def nodes_with(diagram, quality):
    return {name for name, node in diagram.nodes.items() if getattr(node, quality)}


def test_retention_has_the_papers_notation(retention):
    diagram = retention.graph().diagram
    assert nodes_with(diagram, "observed") == {"k", "t", "n"}
    assert nodes_with(diagram, "discrete") == {"k", "n"}
    assert nodes_with(diagram, "deterministic") == {"theta"}
    plates = {name: "".join(loop.counter for loop in node.loops) for name, node in diagram.nodes.items()}
    assert {name: each for name, each in plates.items() if each} == {
        "theta": "ij", "k": "ij", "alpha": "i", "beta": "i", "t": "j"
    }  # fmt: skip
    priors = {(f"{kind}_{name}", name) for kind in ("mu", "lambda") for name in ("alpha", "beta")}
    assert set(diagram.arrows) == priors | {
        ("alpha", "theta"), ("beta", "theta"), ("t", "theta"), ("theta", "k"), ("n", "k")
    }  # fmt: skip


@needs_dot
def test_graphviz_draws_that_notation(retention):
    source = retention.graph().source
    layout = json.loads(subprocess.run(["dot", "-Tjson0"], input=source.encode(), capture_output=True).stdout)
    named = {each["name"]: each for each in layout["objects"]}
    looks = {
        name: tuple(named[f"node {name}"][each] for each in ("shape", "peripheries", "fillcolor"))
        for name in ("k", "theta", "alpha")
    }
    assert looks == {
        "k": ("box", "1", "#cccccc"),
        "theta": ("ellipse", "2", "white"),
        "alpha": ("ellipse", "1", "white"),
    }
    around_k = [each for each in named.values() if named["node k"]["_gvid"] in each.get("nodes", ())]
    assert [each["label"][-4:] for each in around_k[1:]] == ["…, 4", ", 10"]
    right_edge = float(named["cluster"]["bb"].split(",")[2])
    statements = named["statements"]
    assert float(statements["pos"].split(",")[0]) - 36 * float(statements["width"]) >= right_edge


def test_whole_number_arithmetic_and_subscripts_are_discrete():
    text = """model {
      for (i in 1:N) { z[i] ~ dbern(p)  z1[i] <- z[i] + 1  y[i] ~ dnorm(mu[z1[i], g[i]], tau) }
      total <- sum(z[1:N])  share <- total / 4  above <- step(p - 0.5)  tau <- 1
    }"""
    diagram = diagram_of(parse(text), None)
    assert nodes_with(diagram, "discrete") == {"z", "z1", "g", "total", "above"}
    assert "N" not in diagram.nodes


def test_a_size_is_no_node_and_a_loop_limit_is_discrete():
    text = "model { for (i in 1:W) { y[i] ~ dnorm(W - i, 1) }  p ~ ddirch(rep(a, K)) }"
    diagram = diagram_of(parse(text), None)
    assert set(diagram.nodes) == {"y", "W", "p", "a"} and nodes_with(diagram, "discrete") == {"W"}


def test_a_node_stands_for_all_its_statements():
    text = "model { for (i in 1:3) { p[i, 1] ~ dbeta(1, 1)  p[i, 2] <- mean(x[]) + x[i] } }"
    nodes = diagram_of(parse(text), None).nodes
    assert [format_expression(each.variable) for each in nodes.values()] == ["p[i, ]", "x[i]"]
    assert not nodes["p"].deterministic


@pytest.mark.parametrize(
    "text",
    [
        "a ~ dnorm(0, 1)  b ~ dnorm(0, 1)  constrain 0 < a < b",
        "a ~ dnorm(0, 1)  b ~ dnorm(0, 1)  constrain b > a",
        "a ~ dnorm(0, 1) I(, b)  b ~ dnorm(0, 1) I(a, )",
    ],
)
def test_an_order_is_no_arrow(text):
    graph = dsl.compile(f"model {{ {text} }}").graph()
    assert list(graph.diagram.orders) == [("a", "b")] and not graph.diagram.arrows
    assert format_statement(graph.diagram.orders["a", "b"]) in ("constrain a < b", "constrain b > a")
    assert "style=dashed" in graph.source


def test_a_one_way_bound_is_a_parent():
    diagram = diagram_of(parse("model { a ~ dnorm(0, 1)  b ~ dnorm(0, 1) T(a, ) }"), None)
    assert diagram.arrows == [("a", "b")] and not diagram.orders


def test_different_names_never_look_alike():
    names = ["beta[1]", "beta1", "mu_a", "mu.a", "nu_a", "tau_a", "tau", "τ", "Sigma", "precision"]
    program = parse("model {" + " ".join(f"{name} ~ dnorm(0, 1)" for name in names) + "}")
    labels = [Notation(program).expression(each.target) for each in program.model]
    assert len(set(labels)) == len(names)
    assert labels[0] == "<i>β<sub>1</sub></i>" and labels[4] == "<i>\N{GREEK SMALL LETTER NU}<sub>a</sub></i>"


@needs_dot
def test_every_format_is_written(tmp_path):
    graph = dsl.compile(
        "model { # <script>\n node ~ dnorm(0, 1)  statements <- node < 1 && node > -1 }"
    ).graph()
    assert ElementTree.parse(graph.save(tmp_path / "a.svg")).getroot().tag.endswith("svg")
    assert graph.save(tmp_path / "a.PDF").read_bytes().startswith(b"%PDF")
    assert graph.save(tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in graph._repr_svg_() and "script" not in graph._repr_svg_()
    with pytest.raises(dsl.Error, match=r"\.svg, \.pdf"):
        graph.save(tmp_path / "a.doc")


def test_a_missing_dot_is_explained(retention, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(dsl.Error, match="apt install graphviz"):
        retention.graph().save(tmp_path / "a.svg")
    assert retention.graph().save(tmp_path / "a.dot").read_text(encoding="utf-8").startswith("digraph")
    assert "theta[i, j] &lt;- min" in retention._repr_html_()


def test_a_missing_package_is_explained(retention, monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(dsl.Error, match="pip install graphviz"):
        retention.graph()


def test_a_huge_model_is_refused():
    model = dsl.compile("model {" + " ".join(f"a{i} <- 1" for i in range(301)) + "}")
    with pytest.raises(dsl.Error, match="DSL_MAX_GRAPH_STATEMENTS"):
        model.graph()


@pytest.mark.parametrize(("data", "shaded"), [(["retention"], 3), ([], 2)])
def test_the_command_works_with_or_without_data(tmp_path, data, shaded):
    result = CliRunner().invoke(app, ["graph", "retention", *data, "--out", str(tmp_path / "a.dot")])
    assert result.exit_code == 0, result.output
    assert ("not shaded" in result.output) == (not data)
    assert (tmp_path / "a.dot").read_text(encoding="utf-8").count("#cccccc") == shaded


@pytest.mark.parametrize(
    ("text", "typeset"),
    [
        ("1 / s^2", "1 / <i>s</i><sup>2</sup>"),
        ("pow(a + 1, b[i]^2)", "(<i>a</i> + 1)<sup>b[i]\N{SUPERSCRIPT TWO}</sup>"),
        ("phi(d)", "\N{GREEK CAPITAL LETTER PHI}(<i>d</i>)"),
        ("log_odds[sub_id[i]]", "<i>log\N{THIN SPACE}odds<sub>sub\N{THIN SPACE}id[i]</sub></i>"),
        ("m_a + m[a]", "<i>m<sup>a</sup></i> + <i>m<sub>a</sub></i>"),
    ],
)
def test_powers_functions_and_underscores_are_typeset(text, typeset):
    program = parse(f"model {{ x <- {text} }}")
    assert Notation(program).expression(program.model[0].value) == typeset
