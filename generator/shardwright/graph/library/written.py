"""`graph`: the manifest gives the wiring."""

from collections.abc import Iterable
from dataclasses import replace

from shardwright.graph.blueprint import Blueprint
from shardwright.graph.library.stack import inner_layer, stack
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds import GraphSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.wiring import Operation, Tensor
from shardwright_templates.package._checkpoint import Checkpoint


def graph(spec: GraphSpec, x: TensorType) -> Blueprint:
    if spec.repeat:
        # `keys` may name a copy, as `0.norm`, or what every copy has, as `norm`.
        own = {ours: theirs for ours, theirs in spec.keys.items() if ours.split(".")[0].isdigit()}
        inner = {ours: theirs for ours, theirs in spec.keys.items() if ours not in own}
        own |= {str(copy): str(spec.first + copy) for copy in range(spec.repeat) if spec.first}
        copies = stack(inner_layer(spec, repeat=None, first=0, keys=inner), spec.repeat, own, spec.first)
        return replace(copies, repeats_itself=True)
    layers, operations, names = _unrolled(spec)
    subject = f"The manifest's block `{spec.name}`" if spec.name else "A graph of the manifest"
    summary = f"{subject}. It takes {_listed(spec.inputs)}, and returns {_listed(spec.wiring.results)}."
    words = (spec.name or "graph").split("_")
    return Blueprint(
        "".join(word[:1].upper() + word[1:] for word in words),
        summary,
        summary,
        replace(spec.wiring, operations=operations),
        layers,
        spec.keys,
        checkpoint=Checkpoint(ignored=spec.torch.other_parts if spec.torch else ()),
        place_of_call=lambda operation: ("forward", *operation.at),
        place_of_layer=lambda name: ("layers", names[name]),
    )


def _listed(names: Iterable[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def _unrolled(spec: GraphSpec) -> tuple[dict[str, LayerSpec], tuple[Operation, ...], dict[str, str]]:
    """A block with `repeat` becomes its copies. The last mapping gives each layer's name in the manifest."""
    layers: dict[str, LayerSpec] = {}
    operations, names = [], {}
    unused = 1 + max((tensor.id for its in spec.wiring.operations for tensor in its.results), default=0)
    for operation in spec.wiring.operations:
        layer = spec.layers[operation.name] if operation.is_layer else None
        if not (isinstance(layer, GraphSpec) and layer.repeat and _can_unroll(operation.name, layer, spec)):
            operations.append(operation)
            if layer:
                layers[operation.name], names[operation.name] = layer, operation.name
            continue
        block, operands = layer.model_copy(update={"repeat": None}), dict(operation.operands)
        for index in range(layer.repeat):
            results = operation.results
            if index < layer.repeat - 1:
                variables = [operation.operands[name].name or name for name in layer.signature.results]
                results = tuple(Tensor(unused + place, name) for place, name in enumerate(variables))
                unused += len(results)
            copy = f"{operation.name}.{index}"
            layers[copy], names[copy] = block, operation.name
            operations.append(replace(operation, name=copy, operands=operands, results=results))
            operands = operands | dict(zip(layer.signature.results, results, strict=True))
    return layers, tuple(operations), names


def _can_unroll(name: str, layer: GraphSpec, owner: GraphSpec) -> bool:
    """Not if its own fields tell the copies apart, or if another layer has the name that a copy would get."""
    names_copies = any(ours.split(".")[0].isdigit() for ours in layer.keys)
    is_taken = any(f"{name}.{index}" in owner.layers for index in range(layer.repeat or 0))
    return not (layer.pins or layer.first or names_copies or is_taken)
