"""Draw a graphical model, with its statements beside it. Graphviz does the layout."""

from collections import defaultdict
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from dsl.backend.binding.factors import BoundModel
from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.grammar.limits import Limit
from dsl.grammar.printer import format_expression
from dsl.pictures.diagram import Node, diagram_of, relations_shown
from dsl.pictures.extra import MissingTool, require
from dsl.pictures.notation import Notation
from dsl.writing import write_bytes

if TYPE_CHECKING:
    from graphviz import Digraph

GRAPH_STATEMENTS = Limit("DSL_MAX_GRAPH_STATEMENTS", 300, "statements")
FORMATS = ("svg", "pdf", "png")
FONT = "Times"
SHADE = "#cccccc"
PNG_DPI = 200
FEW_NODES = 2  # a plate with more is wide enough to have a free corner
GET_GRAPHVIZ = (
    "Install Graphviz, and put its `dot` on the PATH: `apt install graphviz`, `brew install graphviz`, "
    "`winget install graphviz` or `conda install -c conda-forge graphviz`."
)


class GraphicalModel:
    """Made by `model.graph()`. It shows itself in Jupyter, and `save` writes it."""

    def __init__(self, program: ir.Program, bound: BoundModel | None, statements: bool = True) -> None:
        require("graphviz")
        from graphviz import Digraph

        relations = [relation for relation, _ in relations_shown(program, bound)]
        GRAPH_STATEMENTS.check(len(relations), "this graph")
        self.diagram, self._notation, self._bound = diagram_of(program, bound), Notation(program), bound
        self._numbers = count()
        self._dot = dot = Digraph(
            graph_attr={
                "fontname": FONT,
                "bgcolor": "white",  # black lines would vanish on a dark page
                "ranksep": "0.4",
                "nodesep": "0.3",
                "packmode": "array_i2",
                "pack": "20",
                "pad": "0.12",
            },
            node_attr={"fontname": FONT, "fontsize": "16", "style": "filled", "margin": "0.03,0"},
            edge_attr={"fontname": FONT, "arrowsize": "0.7"},
        )
        # One invisible frame keeps the graph's separate parts together, to the left of the statements.
        with dot.subgraph(name="cluster", graph_attr={"peripheries": "0"}) as frame:
            self._add_plates(frame, list(self.diagram.nodes.values()), 0)
        dot.edges((self._id(parent), self._id(child)) for parent, child in self.diagram.arrows)
        for (low, high), link in self.diagram.orders.items():
            label = f"<  {' '.join(self._notation.statement(link))}  >"
            dot.edge(self._id(low), self._id(high), label, style="dashed", dir="none", constraint="false")
        if statements and relations:
            dot.node("statements", self._table(relations), shape="plain", style="", fontsize="14")

    @property
    def source(self) -> str:
        """The picture in Graphviz's language."""
        return str(self._dot.source)

    def render(self, format: str = "svg") -> bytes:
        """The content of an SVG, PDF or PNG file."""
        import graphviz

        dot = self._dot.copy()
        if format == "png":
            dot.attr(dpi=str(PNG_DPI))
        try:
            # Cairo turns letters into outlines, so that subscripts sit right in every viewer.
            return bytes(dot.pipe(format, renderer="cairo", quiet=True))
        except graphviz.ExecutableNotFound:
            raise MissingTool("Graphviz's program `dot` was not found", hint=GET_GRAPHVIZ) from None
        except graphviz.CalledProcessError as fault:
            raise Error(
                f"Graphviz could not draw this model: {fault.stderr.decode(errors='replace').strip()}"
            ) from None

    def save(self, path: FilePath) -> Path:
        """Write an .svg, .pdf or .png file, or the source as .dot, which needs no Graphviz."""
        format = Path(path).suffix.lower().removeprefix(".")
        if format not in (*FORMATS, "dot"):
            raise Error(
                f"Cannot tell what to write to {path}", hint="End its name in .svg, .pdf, .png or .dot."
            )
        return write_bytes(self.source.encode() if format == "dot" else self.render(format), path)

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()

    def _id(self, name: str) -> str:
        return f"node {name}"

    def _add_plates(self, canvas: "Digraph", nodes: list[Node], depth: int) -> None:
        """Loops with the same counter and limits share a plate."""
        plates = defaultdict(list)
        for node in nodes:
            if len(node.loops) == depth:
                self._add_node(canvas, node)
            else:
                plates[node.loops[depth].counter, format_expression(node.loops[depth].values)].append(node)
        for members in plates.values():
            loop = members[0].loops[depth]
            label = self._notation.plate(replace(loop, values=self._with_sizes(loop.values)))
            inside = {member.variable.name for member in members}
            crossings = {(parent in inside, child in inside) for parent, child in self.diagram.arrows}
            entered, left = (False, True) in crossings, (True, False) in crossings
            with canvas.subgraph(name=f"cluster{next(self._numbers)}") as plate:
                plate.attr(label="", labeljust="r", fontsize="13", margin="12")
                # The label goes where no arrow passes: above, below, or in a node, which arrows go around.
                if entered and left and len(inside) <= FEW_NODES:
                    plate.node(f"label {plate.name}", f"<{label}>", shape="plain", style="", fontsize="13")
                else:
                    plate.attr(label=f"<{label}>", labelloc="b" if entered else "t")
                plate.attr(peripheries="1", style="rounded", color="#555555")
                self._add_plates(plate, members, depth + 1)

    def _with_sizes(self, limit: ir.Expression) -> ir.Expression:
        """`size[1]` or `length(y)` says less than the number that it stands for."""
        values = self._bound.data.values if self._bound else {}
        match limit:
            case ir.Variable(name, (ir.Number(place),)) if name in values and 1 <= place <= values[name].size:
                return ir.Number(float(values[name].flat[int(place) - 1]), span=limit.span)
            case ir.Call("length", (ir.Variable(name, None | (None,)),)) if name in values:
                return ir.Number(values[name].size, span=limit.span)
        return ir.map_children(limit, self._with_sizes)

    def _add_node(self, canvas: "Digraph", node: Node) -> None:
        size = "0.55" if node.discrete else "0.62"
        canvas.node(
            self._id(node.variable.name),
            f"<{self._notation.expression(node.variable)}>",
            shape="box" if node.discrete else "ellipse",
            peripheries="2" if node.deterministic else "1",
            fillcolor=SHADE if node.observed else "white",
            width=size,
            height=size,
        )

    def _table(self, relations: list[ir.Relation]) -> str:
        rows = (
            f'<tr><td align="left" height="22">{" " * 8 * bool(place)}{line}</td></tr>'
            for relation in relations
            for place, line in enumerate(self._notation.statement(relation))
        )
        return f'<<table border="0" cellspacing="0">{"".join(rows)}</table>>'
