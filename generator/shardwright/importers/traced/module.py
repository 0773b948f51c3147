"""One call of a torch model, as a module of the manifest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

import shardwright.importers.traced.aten  # noqa: F401
from shardwright.errors import ShardwrightError
from shardwright.importers.examples import Example
from shardwright.importers.known import Unsupported
from shardwright.importers.traced import boundary, signatures
from shardwright.importers.traced.arranging import Tracked, written_shape
from shardwright.importers.traced.blocks import Folder
from shardwright.importers.traced.export import export
from shardwright.importers.traced.graphs import Graph, unused_name, weights_of, written
from shardwright.importers.traced.nodes import Node, Site, Trace
from shardwright.importers.traced.program import Op, Program, Refusal, Value, needed
from shardwright.importers.traced.refusals import problems
from shardwright.importers.traced.simplify import simplified
from shardwright.importers.traced.translator import Blocked, Missing, Translator
from shardwright.importers.traced.widening import widen
from shardwright.importers.traced.written_out import written_out
from shardwright.manifest.names import RESERVED_VARIABLES

Layouts = Mapping[Node, tuple[int, bool]]  # of each input: the dim of its features, and whether its batch is first


class _Translation(NamedTuple):
    ops: list[Op]
    results: list[Tracked]
    refusals: list[Refusal]

    @property
    def outline(self) -> list[object]:
        """Equal for translations that compute the same."""
        numbers = {value: str(at) for at, value in enumerate(its for op in self.ops for its in op.results)}
        calls = ((op.text(op.name, numbers.__getitem__), op.fields, op.sources) for op in self.ops)
        return [*calls, *((numbers[x.value], x.view) for x in self.results)]

    @property
    def faults(self) -> tuple[int, int]:
        """The refusals, and the costly moves of values."""
        moving = (op for op in self.ops if op.sort == "function" and op.name in ("rearrange", "transpose"))
        return len(self.refusals), sum(1 for _ in moving)


def imported_module(example: Example, folder: Folder) -> dict[str, Any]:
    model = type(example.module).__name__
    trace = export(_with_named_results(example))
    try:
        found = _best_translation(trace)
        if found.refusals:
            raise ShardwrightError(problems(found.refusals, model))
        return _written(_with_named_results(example), trace, found, folder)
    except Unsupported as error:
        raise ShardwrightError(f"{model}: {error}") from None


def _with_named_results(example: Example) -> Example:
    """`as_torch` can make a tuple of an output class, but not the other way round."""
    if not type(example.module).__module__.startswith(("diffusers.", "transformers.")):
        return example
    return example._replace(kwargs={name: its for name, its in example.kwargs.items() if name != "return_dict"})


def _best_translation(trace: Trace) -> _Translation:
    """A trace does not say which dim of an input has the features. Where the likeliest fails, others are tried."""
    inputs = [node for node in trace.inputs.values() if node.users or node in trace.results]
    is_batched = not any(getattr(its, "batch_first", None) is False for its in trace.modules.values())
    layouts = {node: (boundary.input_channels(node)[0], is_batched) for node in inputs}
    best = _translated(trace, layouts)
    for node in inputs:
        for layout in _other_layouts(node, layouts[node]) if any(best.faults) else ():
            if (other := _translated(trace, layouts | {node: layout})).faults < best.faults:
                best, layouts = other, layouts | {node: layout}
    return best


def _other_layouts(node: Node, first: tuple[int, bool]) -> Iterator[tuple[int, bool]]:
    for channels in boundary.input_channels(node):
        for is_batched in (True, False) if len(node.shape) == 3 and channels == -1 else (first[1],):
            if (channels, is_batched) != first:
                yield channels, is_batched


def _translated(trace: Trace, layouts: Layouts, plain_sites: frozenset[Site] = frozenset()) -> _Translation:
    program = Program()
    inputs = {
        node: boundary.declared_input(program, node, channels, is_first=not place, is_batched=is_batched)
        for place, (node, (channels, is_batched)) in enumerate(layouts.items())
    }
    given: Any = {node: inputs.get(node) for node in trace.inputs.values()}
    t = Translator(trace, program, given, plain_sites)
    t.run()
    results: list[Tracked] = []
    ends: list[Value] = list(t.side_effects)
    for node in trace.results:
        program.site = node.site._replace(scope=())
        try:
            if not any(t.starts[node]) and not isinstance(t.found[node], Missing):
                raise Unsupported("it returns a tensor that depends on no argument. Wrap the model to leave that out.")
            results.append(boundary.declared_result(program, t.tracked(node)))
            ends.append(results[-1].value)
        except (Blocked, Unsupported) as error:
            ends.append(t.missing(program.site, "", str(error), node).value)
    if not ends:
        raise Unsupported("it returns no tensor.")
    if lone := {op.site for op in needed(program.ops, ends) if op.results[0].made_by("rope")} - plain_sites:
        return _translated(trace, layouts, plain_sites | lone)  # no attention took these in
    ops = simplified(program, ends)
    widen(ops)
    return _Translation(ops, results, [op.refusal for op in needed(ops, ends) if op.refusal])


def _written(example: Example, trace: Trace, found: _Translation, folder: Folder) -> dict[str, Any]:
    inputs = [op for op in found.ops if op.sort == "input"]
    names = dict(zip(boundary.input_names([op.name for op in inputs]), inputs, strict=True))
    used = [name for op in found.ops for name in weights_of(op)]
    dims = {name: op.content for name, op in names.items()}
    results: dict[str, Value] = {}
    by_position = {}
    labels = dict(boundary.result_labels(trace.returns))
    for position, x in enumerate(found.results):
        order = boundary.dims_of(x)
        same = next((name for name, value in results.items() if value is x.value and dims[name] == order), None)
        label = "y" if len(labels) == 1 else labels[position]
        by_position[position] = name = same or unused_name(label, [*dims, *RESERVED_VARIABLES])
        results[name], dims[name] = x.value, order
    values = {name: op.results[0] for name, op in names.items()}
    ranks = {name: len(value.shape) for name, value in (values | results).items()}
    call = boundary.torch_call(
        example, {name: op.name for name, op in names.items()}, dims, ranks, _named(trace.returns, by_position)
    )
    if shapes := _shapes_that_count(example, call.get("unused", ()), found):
        call = {name: its for name, its in call.items() if name != "unused"} | {"shapes": shapes}
    if unused := boundary.unused_weights(example, used):
        call["unused_weights"] = unused
    if settings := written_out(trace.modules, found.ops, unused):
        call["written_out"] = settings
    steps = folder.folded([op for op in found.ops if op.sort != "input"], list(results.values()))
    dtypes = {name: value.type.dtype for name, value in values.items() if value.type.dtype}
    return {
        "kind": "graph",
        **({"stage": example.component} if example.component else {}),
        "inputs": {name: written_shape(value.type) for name, value in values.items()},
        **({"dtypes": dtypes} if dtypes else {}),
        "torch": call,
        **written(Graph("", steps, list(values.values()), list(results.values())), list(values), list(results)),
    }


def _shapes_that_count(example: Example, unread: Sequence[str], found: _Translation) -> dict[str, list[list[int]]]:
    """No op reads these arguments. Their sizes may still be in the trace, unless it is the same without them."""
    if not unread:
        return {}
    given = {path: its for path, its in signatures.arguments(example).items() if torch.is_tensor(its)}
    without = signatures.with_tensors(example, [None if path in unread else its for path, its in given.items()])
    with suppress(ShardwrightError, Unsupported):
        if _best_translation(export(without)).outline == found.outline:
            return {}
    return {path: [list(given[path].shape)] for path in unread}


def _named(returns: Any, names: Mapping[int, str]) -> Any:
    if isinstance(returns, dict):
        return {key: _named(item, names) for key, item in returns.items()}
    if isinstance(returns, Sequence):
        return [_named(item, names) for item in returns]
    return None if returns is None else names[returns]
