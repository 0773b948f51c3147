"""A language model's cases. Each of its parts has one strategy, so that they all share their weights."""

from dataclasses import replace

from shardwright.graph.nodes import Graph
from shardwright.passes.assign import Search
from shardwright.passes.choices import Freedom
from shardwright.passes.lower_graph import lower_graph
from shardwright.passes.lowering import Lowering
from shardwright.steps.context import Context
from shardwright.steps.records import LayerPlan


def language_case(graph: Graph, context: Context, lowering: Lowering) -> LayerPlan:
    given = tuple(
        replace(context.whole(its.device_shape, "row_major"), dtype="uint32" if its.dtype == "ids" else "int32")
        for its in graph.inputs.values()
    )
    search = Search(lowering, Freedom(is_greedy=True))
    solution = search.module(graph, given, context, None, lambda name, inputs, made: made)
    return lower_graph(solution, search, is_module=True)
