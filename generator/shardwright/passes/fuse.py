"""Fusions: a table of patterns, each with the guard and the replacement that merge its nodes into one."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, get_args

from shardwright.graph.attributes import RESERVED_IN_GRAPHS, attributes_for
from shardwright.graph.nodes import FunctionCall, Graph, Node, Primitive, Types
from shardwright.manifest.functions import FUNCTIONS
from shardwright.manifest.kinds.movement import ActivationSpec
from shardwright.manifest.kinds.norms import LayerNormSpec, RmsNormSpec
from shardwright.manifest.kinds.transformer import LinearSpec
from shardwright.manifest.layer import Activation, LayerSpec
from shardwright.ops.conv2d.variants import FOLDED
from shardwright.ops.layer_norm import ModulatedNormSpec
from shardwright.ops.linear import ChunkedLinearSpec
from shardwright.ops.registry import PRIMITIVES
from shardwright.ops.rms_norm import ModulatedRmsNormSpec
from shardwright.ops.row_norm import can_modulate
from shardwright.passes.conv_fusions import with_batch_norm, with_padding, with_upsample
from shardwright.steps.context import Context
from shardwright.target.decisions import Decision, decide

MakePrimitive = Callable[[LayerSpec, Types], Primitive]


class Site:
    """A graph as it is being fused. A pattern is matched backwards from its last node."""

    def __init__(self, graph: Graph, context: Context, make: MakePrimitive) -> None:
        self.types, self.context, self.make = graph.types, context, make
        self.makers: dict[int, Node] = {}
        kept = (*graph.returned.values(), *(new for _, new in graph.state.values()))
        self._uses = Counter([*kept, *(tensor for node in graph.nodes for tensor in node.operands)])

    def private(self, tensor: int) -> Node | None:
        """The node that makes `tensor` and nothing else, if only one node reads it."""
        node = self.makers.get(tensor)
        return node if node and self._uses[tensor] == 1 and len(node.results) == 1 else None

    def products(self, total: Node) -> Iterator[tuple[Node, int]]:
        """Where `total` adds a product of two tensors to a third: the product, and that third."""
        for term, other in _both_ways(total, "add"):
            if (product := self.private(term)) and list(_both_ways(product, "multiply")):
                yield product, other


class Match(NamedTuple):
    node: Node  # in place of the last
    absorbed: tuple[Node, ...]  # the others


class Fusion(NamedTuple):
    match: Callable[[Site, Node], Match | None]
    reason: str


def _activation(site: Site, node: Node) -> Match | None:
    function, before = _plain_activation(node), site.private(node.operands[0])
    if not (function and before and isinstance(layer := before.op, Primitive)):
        return None
    spec = layer.spec
    if not PRIMITIVES[spec.kind].applies_activation or getattr(spec, "activation", None) or spec.dtype:
        return None
    merged = site.make(spec.model_copy(update={"activation": function}), layer.inputs)
    return Match(replace(before, op=merged, results=node.results), (before,))


def _batch_norm(site: Site, node: Node) -> Match | None:
    before = site.private(node.operands[0]) if isinstance(node.op, Primitive) else None
    if not (before and isinstance(before.op, Primitive) and isinstance(node.op, Primitive)):
        return None
    if _pins_result(before.op.spec) or not (spec := with_batch_norm(before.op.spec, node.op.spec)):
        return None
    merged = site.make(spec, before.op.inputs)
    return Match(replace(before, op=merged, results=node.results, folded=node.name), (before,))


def _padding(site: Site, node: Node) -> Match | None:
    if not isinstance(node.op, Primitive):
        return None
    spec, x, pads = node.op.spec, node.operands[0], []
    while (pad := site.private(x)) and isinstance(pad.op, FunctionCall) and pad.op.name == "pad":
        if not (wider := with_padding(spec, pad.op)):
            break
        spec, x = wider, pad.operands[0]
        pads.append(pad)
    return Match(replace(node, op=site.make(spec, {"x": site.types[x]}), operands=(x,)), tuple(pads)) if pads else None


def _upsample(site: Site, node: Node) -> Match | None:
    before = site.private(node.operands[0])
    if not (before and isinstance(node.op, Primitive) and (spec := with_upsample(node.op.spec, before.op))):
        return None
    merged = site.make(spec, {"x": site.types[before.operands[0]]})
    return Match(replace(node, op=merged, operands=before.operands), (before,))


def _chunked_linear(site: Site, node: Node) -> Match | None:
    call, before = node.op, site.private(node.operands[0])
    if not (isinstance(call, FunctionCall) and call.name == "chunk" and before and isinstance(before.op, Primitive)):
        return None
    spec, features, chunks = before.op.spec, call.operands[0].shape[-1], call.integer("chunks")
    cuts_features = call.results[0] == call.operands[0].resized(-1, features // chunks)
    if type(spec) is not LinearSpec or chunks == 1 or features % chunks or not cuts_features or _pins_result(spec):
        return None
    merged = site.make(ChunkedLinearSpec(**vars(spec), chunks=chunks), before.op.inputs)
    return Match(replace(before, op=merged, results=node.results), (before,))


def _modulated_norm(site: Site, node: Node) -> Match | None:
    for product, shift in site.products(node):
        for normed, scale in _both_ways(product, "multiply"):
            if not ((norm := site.private(normed)) and isinstance(norm.op, Primitive)):
                continue
            spec, x = norm.op.spec, site.types[normed]
            if not (modulated := _modulated_spec(spec)) or spec.dtype or _pins_result(spec):
                continue
            vectors = {"scale": site.types[scale], "shift": site.types[shift]}
            if site.types[node.results[0]] == x and all(can_modulate(x, its) for its in vectors.values()):
                merged = site.make(modulated, {"x": x, **vectors})
                operands = (norm.operands[0], scale, shift)
                return Match(replace(norm, op=merged, operands=operands, results=node.results), (norm, product))
    return None


def _modulated_spec(spec: LayerSpec) -> LayerSpec | None:
    if type(spec) is LayerNormSpec and not spec.affine:
        return ModulatedNormSpec(**vars(spec))
    if type(spec) is RmsNormSpec and not spec.affine:
        return ModulatedRmsNormSpec(**vars(spec))
    return None


def _multiply_add(site: Site, node: Node) -> Match | None:
    result = site.types[node.results[0]]
    for product, addend in site.products(node):
        operands = (addend, *sorted(product.operands, key=lambda tensor: site.types[tensor] != result))
        types = tuple(site.types[tensor] for tensor in operands)
        # ttnn's kernel broadcasts one factor, and takes no block float.
        if types[:2] == (result, result) and site.context.dtype != "bfloat8_b" and not result.dtype:
            return Match(replace(node, op=FunctionCall("addcmul", (), types, (result,)), operands=operands), (product,))
    return None


# Of those that match at one node, the first wins.
FUSIONS = {
    "activation": Fusion(_activation, "the layer applies the activation that follows it"),
    "batch norm": Fusion(_batch_norm, "the conv's weight and bias take in the batch norm that follows it"),
    "padding": Fusion(_padding, "the conv pads its input itself, so a split dim needs only halos"),
    "upsample": Fusion(_upsample, "the conv can then work on the small image, with 4 taps for each pixel and not 9"),
    "chunks": Fusion(
        _chunked_linear, "each chip computes its shard of every chunk, so nothing is gathered to cut them"
    ),
    "scale and shift": Fusion(_modulated_norm, "the norm takes them in place of a weight and a bias"),
    "multiply and add": Fusion(_multiply_add, "one program, which never writes the product"),
}


def fused(graph: Graph, context: Context, make: MakePrimitive) -> Graph:
    site = Site(graph, context, make)
    nodes: dict[tuple[int, ...], Node] = {}  # by their results
    decisions: dict[Decision, None] = {}
    for node in graph.nodes:
        matches = ((name, fusion.match(site, node)) for name, fusion in FUSIONS.items() if node.operands)
        name, match = next(((name, match) for name, match in matches if match), ("", None))
        if match:
            where = match.node.name or graph.variables.get(node.results[0], "")
            label = f"{where}.fuse" if match.node.name else "fuse"
            if all(_may_fuse(part, context) for part in (node, *match.absorbed)):
                for part in match.absorbed:
                    del nodes[part.results]
                node, decision = match.node, decide(label, name, FUSIONS[name].reason)
            else:
                decision = decide(label, False, f"it would fuse: {name}", pinned=True)
            decisions[decision] = None
        nodes[node.results] = node
        site.makers |= dict.fromkeys(node.results, node)
    return _renamed(replace(graph, nodes=tuple(nodes.values()), decisions=tuple(decisions)), graph)


def _renamed(graph: Graph, unfused: Graph) -> Graph:
    """A list of layers can have no gap where one was absorbed, and a folded layer's tensors keep their names."""
    nodes, renames = graph.nodes, graph.renames
    if any("." in gone for gone in {node.attribute for node in unfused.nodes} - {node.attribute for node in nodes}):
        attributes, renames = attributes_for([node.name for node in nodes if node.name], RESERVED_IN_GRAPHS)
        remaining = iter(attributes)
        nodes = tuple(replace(node, attribute=next(remaining)) if node.name else node for node in nodes)
    folded = {f"{node.attribute}.{FOLDED}": node.folded for node in nodes if node.folded}
    return replace(graph, nodes=nodes, renames={**renames, **folded})


def _may_fuse(node: Node, context: Context) -> bool:
    own = None if isinstance(node.op, FunctionCall) else node.op.spec.fuse
    return context.fuse if own is None else own


def _both_ways(node: Node, function: str) -> Iterator[tuple[int, int]]:
    if isinstance(node.op, FunctionCall) and node.op.name == function and len(node.operands) == 2:
        yield node.operands[0], node.operands[1]
        yield node.operands[1], node.operands[0]


def _plain_activation(node: Node) -> str | None:
    """One with no settings of its own."""
    if isinstance(node.op, FunctionCall):
        is_activation = node.op.name in get_args(Activation)
        is_plain = is_activation and all(
            FUNCTIONS[node.op.name][name].default == value for name, value in node.op.options
        )
        return node.op.name if is_plain else None
    spec = node.op.spec
    is_plain = isinstance(spec, ActivationSpec) and not spec.model_fields_set - {"kind", "function", "fuse"}
    return spec.function if is_plain and isinstance(spec, ActivationSpec) else None


def _pins_result(spec: LayerSpec) -> bool:
    return bool(spec.output_placement or spec.output_layout)
