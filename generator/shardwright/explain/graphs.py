"""Each distinct graph of a module: its nodes, and the placement of every tensor between them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from shardwright.explain.holdings import TensorReport, describe_tensor
from shardwright.explain.numbering import follows, run_name
from shardwright.explain.traffic import CollectiveReport, collectives_of
from shardwright.steps.records import Form, GraphView, LayerPlan, NodeView


@dataclass(frozen=True)
class InnerGraph:
    path: str  # of its `GraphReport`
    copies: int


@dataclass(frozen=True)
class NodeReport:
    role: str  # input, state, layer, function, conversion, return or update
    name: str  # of a layer, an input or a state
    what: str  # a layer's kind, a function, a conversion's steps, or the names of the results
    operands: tuple[int, ...]  # indices into its graph's `tensors`
    results: tuple[int, ...]
    collectives: tuple[CollectiveReport, ...]  # without those of `graphs`, and so for copies, those between them
    graphs: tuple[InnerGraph, ...]  # if it calls a graph: each distinct plan among the copies that it stands for


@dataclass(frozen=True)
class GraphReport:
    path: str  # of the first layer with this plan
    uses: int  # how many layers of the module have this plan
    tensors: tuple[TensorReport, ...]  # a tensor is listed again for each conversion of it
    nodes: tuple[NodeReport, ...]  # in the order in which they run


def describe_graphs(module: LayerPlan) -> tuple[GraphReport, ...]:
    paths: dict[LayerPlan, list[str]] = {}
    for path, layer in module.walk():
        paths.setdefault(layer, []).append(path)
    return tuple(_graph(view, its_paths, paths) for layer, its_paths in paths.items() if (view := _view(layer)))


def _view(layer: LayerPlan) -> GraphView | None:
    return next((fact for fact in layer.facts if isinstance(fact, GraphView)), None)


def _block(node: NodeView) -> LayerPlan | None:
    """The graph that a node calls."""
    child = node.steps[-1].child if node.role == "layer" else None
    return child[1] if child and _view(child[1]) else None


def _graph(view: GraphView, own_paths: Sequence[str], paths: Mapping[LayerPlan, Sequence[str]]) -> GraphReport:
    last_reads = {form: index for index, node in enumerate(view.nodes) for form in node.operands}
    forms: list[Form] = []
    numbers: dict[Form, int] = {}  # the latest, since a tensor can be converted back to a form that it had
    nodes = []
    for span in _spans(view.nodes):
        group = view.nodes[span.start : span.stop]
        first, made = group[0], dict.fromkeys(form for node in group for form in node.results)
        read = dict.fromkeys(form for node in group for form in node.operands if form not in made)
        operands, count = tuple(numbers[form] for form in read), len(forms)
        for form in (form for form in made if form in group[-1].results or last_reads.get(form, -1) >= span.stop):
            numbers[form] = len(forms)
            forms.append(form)
        blocks = Counter(block for node in group if (block := _block(node)))
        steps = [step for node in group if not _block(node) for step in node.steps]
        nodes.append(
            NodeReport(
                role=first.role,
                name=run_name(first.name, group[-1].name) if len(group) > 1 else first.name,
                what=first.what,
                operands=operands,
                results=tuple(range(count, len(forms))),
                collectives=tuple(collectives_of(steps, own_paths[0])),
                graphs=tuple(InnerGraph(paths[block][0], copies) for block, copies in blocks.items()),
            )
        )
    tensors = (describe_tensor(spec, view.types[tensor], view.variables.get(tensor, "")) for tensor, spec in forms)
    return GraphReport(own_paths[0], len(own_paths), tuple(tensors), tuple(nodes))


def _spans(nodes: Sequence[NodeView]) -> Iterator[range]:
    """Each is one node, or the copies of a block with the conversions between them."""
    start = 0
    while start < len(nodes):
        last = start
        for index in range(start + 1, len(nodes)) if _block(nodes[start]) else ():
            if _is_next_copy(nodes[index], nodes[last]):
                last = index
            elif nodes[index].role != "conversion":
                break
        yield range(start, last + 1)
        start = last + 1


def _is_next_copy(node: NodeView, before: NodeView) -> bool:
    def outline(block: LayerPlan | None) -> object:
        return block and (block.class_name, block.input_types, block.output_types)

    return follows(node.name, before.name) and outline(_block(node)) == outline(_block(before))
