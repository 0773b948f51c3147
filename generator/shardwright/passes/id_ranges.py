"""Holds the ids that a graph makes itself to the range of what reads them. No kernel checks that."""

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall, Graph, Node
from shardwright.ops.functions import FUNCTIONS


def check_ids(graph: Graph) -> None:
    """Those of a module's inputs are checked when they are uploaded."""
    for node in graph.nodes:
        for tensor in (tensor for tensor in node.results if graph.types[tensor].dtype == "ids"):
            if (limit := graph.limit(tensor)) and (largest := _largest(node, tensor)) >= limit:
                takes = f"takes ids from 0 to {limit - 1}"
                if isinstance(node.op, FunctionCall) and (held := node.op.held):
                    message = f"what reads `{held.name}` {takes}, and it has {largest}."
                    raise PlanError(message, "constants", held.name, "values")
                name = node.op.name if isinstance(node.op, FunctionCall) else node.name
                raise PlanError(f"`{name}` can give {largest} here, and what reads that {takes}.", *node.at)


def _largest(node: Node, tensor: int) -> int:
    """0 for ids that a graph only passes on."""
    if isinstance(node.op, FunctionCall):
        return FUNCTIONS[node.op.name].largest_id(node.op)
    assert isinstance(node.op, Graph)
    returned = list(node.op.returned.values())[node.results.index(tensor)]
    return max((_largest(inner, returned) for inner in node.op.nodes if returned in inner.results), default=0)
