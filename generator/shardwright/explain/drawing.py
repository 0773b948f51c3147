"""Lays a graph out for SVG. Nodes are rows, in the order in which they run, and tensors are wires that run down.

A wire keeps its lane from the node that makes it to the last that reads it, so no two wires and no two labels overlap.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from textwrap import wrap

from shardwright.explain.graphs import GraphReport, NodeReport
from shardwright.explain.holdings import TensorReport, axes_text
from shardwright.explain.traffic import CollectiveReport
from shardwright.target.placement import shape_text
from shardwright.target.sizes import size_text

MAX_NODES = 2000  # beyond which a browser is slow, and nobody reads the drawing
COLOURS = 8  # as many as style.css has. The first is for replicated tensors

# In pixels. The font has a fixed width, so the length of a text says how much room it needs.
LANE, LINE, CHARACTER, GAP, INSET = 14, 16, 7.3, 10, 5
_NAMES_WIDTH = 40  # characters in a line of a node's results


@dataclass(frozen=True)
class Line:
    text: str
    style: str = ""
    link: str | None = None  # the path of a graph


@dataclass(frozen=True)
class Wire:
    x: int
    top: int
    bottom: int
    colour: int
    title: str


@dataclass(frozen=True)
class Row:
    style: str
    top: int
    height: int
    y: int  # of its connections
    reads: tuple[tuple[int, int], ...]  # the x and the colour of each wire
    makes: tuple[tuple[int, int], ...]
    lines: tuple[Line, ...]  # in its box
    results: tuple[tuple[int | None, Line], ...]  # beside it, each tensor's first line with its colour


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    box_x: int
    box_width: int
    wires: tuple[Wire, ...]
    rows: tuple[Row, ...]


def palette(graphs: Sequence[GraphReport]) -> dict[str, int]:
    """A colour for each placement. The commonest have one to themselves."""
    counts = Counter(tensor.placement for graph in graphs for tensor in graph.tensors)
    split = (placement for placement, _ in counts.most_common() if placement != "replicated")
    colours = {placement: 1 + index % (COLOURS - 1) for index, placement in enumerate(split)}
    return {"replicated": 0, **colours} if "replicated" in counts else colours


def draw(graph: GraphReport, colours: Mapping[str, int]) -> Drawing:
    last_reads = {tensor: index for index, node in enumerate(graph.nodes) for tensor in node.operands}
    xs = [LANE * (1 + lane) for lane in _lanes(graph, last_reads)]
    marks = [(x, colours[tensor.placement]) for x, tensor in zip(xs, graph.tensors, strict=True)]
    rows: list[Row] = []
    top = GAP
    for node in graph.nodes:
        lines = tuple(_box_lines(node))
        results = tuple(_result_lines([graph.tensors[tensor] for tensor in node.results], colours))
        reads, makes = (tuple(marks[tensor] for tensor in side) for side in (node.operands, node.results))
        style = "collective" if node.role == "conversion" and node.collectives else node.role
        height = 2 * INSET + LINE * len(lines)
        rows.append(Row(style, top, height, top + INSET + LINE // 2, reads, makes, lines, results))
        top += max(height, 2 * INSET + LINE * len(results)) + GAP
    wires = (
        Wire(xs[tensor], row.y, rows[last_reads[tensor]].y, marks[tensor][1], _title(graph.tensors[tensor]))
        for node, row in zip(graph.nodes, rows, strict=True)
        for tensor in node.results
        if tensor in last_reads
    )
    box_x = max(xs) + 2 * LANE
    box_width = _width([line for row in rows for line in row.lines]) + 2 * GAP
    results_width = _width([line for row in rows for _, line in row.results]) + 4 * GAP
    return Drawing(box_x + box_width + results_width, top, box_x, box_width, tuple(wires), tuple(rows))


def _lanes(graph: GraphReport, last_reads: Mapping[int, int]) -> list[int]:
    """Of each tensor. A result continues the wire of an operand that ends at its node, if possible of its own name."""
    lanes: dict[int, int] = {}
    taken: set[int] = set()
    for index, node in enumerate(graph.nodes):
        ending = [tensor for tensor in node.operands if last_reads[tensor] == index]
        for result in node.results:
            name = graph.tensors[result].name
            if ending:
                ending.remove(before := min(ending, key=lambda tensor: graph.tensors[tensor].name != name))
                lanes[result] = lanes[before]
            else:
                lanes[result] = next(lane for lane in count() if lane not in taken)
            taken.add(lanes[result])
        taken -= {lanes[tensor] for tensor in (*ending, *(its for its in node.results if its not in last_reads))}
    return [lanes[tensor] for tensor in range(len(graph.tensors))]


def _box_lines(node: NodeReport) -> Iterator[Line]:
    copies = sum(inner.copies for inner in node.graphs)
    if node.role == "conversion":
        local = [step for step in node.what.split(", ") if step not in {c.op for c in node.collectives}]
        yield from (Line(text, "title") for text in _traffic_texts(node.collectives))
        yield from [Line(", ".join(local), "faint")] if local else ()
        return
    if node.role == "layer":
        title = f"{node.name} \N{MULTIPLICATION SIGN} {copies}" if copies > 1 else f"{node.name}: {node.what}"
    else:
        title = node.what if node.role == "function" else f"{node.role} {node.name or node.what}"
    yield Line(title, "title")
    for inner in node.graphs:
        yield Line(f"{inner.copies} drawn as {inner.path}" if copies > 1 else f"drawn as {inner.path}", link=inner.path)
    where = "between copies" if node.graphs else "inside"
    yield from (Line(f"{where}: {text}", "traffic") for text in _traffic_texts(node.collectives))


def _traffic_texts(collectives: Sequence[CollectiveReport]) -> Iterator[str]:
    alike: dict[tuple[str, tuple[int, ...]], list[int]] = {}
    for c in collectives:
        alike.setdefault((c.op, c.axes), []).append(c.received_bytes)
    for (op, axes), sizes in alike.items():
        times = f"{len(sizes)} \N{MULTIPLICATION SIGN} " if len(sizes) > 1 else ""
        yield f"{times}{op} on {axes_text(axes)}, {size_text(sum(sizes))}"


def _result_lines(tensors: Sequence[TensorReport], colours: Mapping[str, int]) -> Iterator[tuple[int | None, Line]]:
    """Neighbours that differ only in their names, such as chunks, are described once."""
    for (shape, layout, placement), alike in groupby(tensors, lambda its: (its.shape, its.layout, its.placement)):
        *above, names = wrap(", ".join(tensor.name for tensor in alike if tensor.name), _NAMES_WIDTH) or [""]
        described = f"{shape_text(shape)}{'' if layout == 'tile' else f' {layout}'}, {placement}"
        texts = [*above, f"{names}: {described}" if names else described]
        yield from ((None if index else colours[placement], Line(text)) for index, text in enumerate(texts))


def _title(tensor: TensorReport) -> str:
    return f"{tensor.name}: {tensor}" if tensor.name else str(tensor)


def _width(lines: Sequence[Line]) -> int:
    return round(CHARACTER * max(len(line.text) for line in lines))
