"""What later nodes would like of a tensor, found by walking a graph backwards: its layout, and its shards' lengths."""

from collections.abc import Mapping
from math import lcm

from shardwright.graph.nodes import FunctionCall, Graph, Layer, Node, Primitive
from shardwright.ops.functions import FUNCTIONS
from shardwright.ops.registry import PRIMITIVES
from shardwright.steps.context import Context
from shardwright.target.hardware import Layout


class Demands:
    def __init__(self) -> None:
        self._layouts: dict[tuple[Graph, Context], Mapping[int, Layout | None]] = {}
        self._alignments: dict[tuple[Graph, int, int], Mapping[int, int]] = {}
        self._choosers: dict[Graph, bool] = {}

    def layouts(self, graph: Graph, context: Context) -> Mapping[int, Layout | None]:
        """Of each tensor, looking past nodes that take either. Tiles win where its readers disagree."""
        if (graph, context) not in self._layouts:
            wanted: dict[int, Layout | None] = dict.fromkeys(graph.returned.values(), context.next_layout)
            for node in reversed(graph.nodes):
                for index, tensor in enumerate(node.operands):
                    layout = self._layout_taken(node, index, context) or wanted.get(node.results[0])
                    wanted[tensor] = "tile" if wanted.get(tensor) == "tile" else layout or wanted.get(tensor)
            self._layouts[graph, context] = wanted
        return self._layouts[graph, context]

    def chooses_layout(self, layer: Layer) -> bool:
        """Whether its plan depends on the layout that its caller would like."""
        if isinstance(layer, Primitive):
            return PRIMITIVES[layer.spec.kind].chooses_layout
        if layer not in self._choosers:
            reaching = set(layer.returned.values())
            self._choosers[layer] = False
            for node in (node for node in reversed(layer.nodes) if node.results[0] in reaching):
                if not isinstance(node.op, FunctionCall) and self.chooses_layout(node.op):
                    self._choosers[layer] = True
                elif isinstance(node.op, FunctionCall) and FUNCTIONS[node.op.name].wanted_layout(node.op):
                    continue
                reaching.update(node.operands)
        return self._choosers[layer]

    def alignment(self, graph: Graph, tensor: int, dim: int, after: int = 1) -> int:
        """The multiple that shards of an input should be, so that no strided layer has to cut them anew."""
        if (graph, dim, after) not in self._alignments:
            multiples = {next(iter(graph.returned.values())): after}
            for node in reversed(graph.nodes):
                later = multiples.get(node.results[0], 1)
                for index, operand in enumerate(node.operands):
                    multiples[operand] = lcm(multiples.get(operand, 1), self._alignment_taken(node, index, dim, later))
            self._alignments[graph, dim, after] = multiples
        return self._alignments[graph, dim, after].get(tensor, 1)

    def _layout_taken(self, node: Node, index: int, context: Context) -> Layout | None:
        if isinstance(node.op, FunctionCall):
            return FUNCTIONS[node.op.name].wanted_layout(node.op)
        spec, inner = node.op.spec, context.with_next_layout(None).calling(node.op.spec, node.op.inputs)
        if spec.input_layout and index == 0:
            return spec.input_layout
        if isinstance(node.op, Primitive):
            return "tile" if index else PRIMITIVES[spec.kind].wanted_layout(spec, inner)
        return self.layouts(node.op, inner).get(list(node.op.arguments.values())[index])

    def _alignment_taken(self, node: Node, index: int, dim: int, after: int) -> int:
        if isinstance(node.op, FunctionCall):
            return FUNCTIONS[node.op.name].alignment(node.op, index, dim, after)
        if isinstance(node.op, Primitive):
            return 1 if index else PRIMITIVES[node.op.spec.kind].alignment(node.op.spec, dim, after)
        return self.alignment(node.op, list(node.op.arguments.values())[index], dim, after)
