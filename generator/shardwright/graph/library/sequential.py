"""`sequential`: shorthand for a graph whose layers are in a row."""

from collections import defaultdict
from itertools import count

from shardwright.errors import PlanError
from shardwright.graph.blueprint import Blueprint
from shardwright.graph.library.stack import stack
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds import SequentialSpec
from shardwright.manifest.scalars import did_you_mean
from shardwright.manifest.wiring import Operation, Tensor, Wiring

MAX_LISTED = 12  # names in a summary


def sequential(spec: SequentialSpec, x: TensorType) -> Blueprint:
    if spec.repeat > 1:
        # `keys` may name a copy, as `0.norm`, or what every copy has, as `norm`.
        inner = {ours: theirs for ours, theirs in spec.keys.items() if ours.split(".")[0] in spec.layers}
        block = SequentialSpec(kind="sequential", layers=spec.layers, residual=spec.residual, keys=inner)
        return stack(block, spec.repeat, {ours: theirs for ours, theirs in spec.keys.items() if ours not in inner})
    spans = _spans(spec)
    listed = ", ".join(spec.layers) if len(spec.layers) <= MAX_LISTED else f"{len(spec.layers)} layers"
    return Blueprint(
        "Block",
        f"Runs {listed} in a row{', with skip connections' if spans else ''}.",
        "Runs its layers in a row.",
        _wiring(spec, spans),
        spec.layers,
        spec.keys,
        place_of_call=lambda operation: ("layers", operation.name) if operation.is_layer else ("residual",),
        place_of_layer=lambda name: ("layers", name),
    )


def _wiring(spec: SequentialSpec, spans: list[tuple[str, str]]) -> Wiring:
    lasts = defaultdict(list)
    for first, last in spans:
        lasts[first].append(last)
    skips: dict[str, list[tuple[str, Tensor]]] = {}  # by the layer after which they are added
    x, numbers, operations = Tensor(0, "x"), count(1), []
    for name, layer in spec.layers.items():
        if len(layer.signature.results) > 1:
            message = (
                "a layer with several results cannot be in a `sequential`. Make it a module, or use `kind: graph`."
            )
            raise PlanError(message).within(("layers", name), name)
        for last in lasts[name]:
            skips.setdefault(last, []).append((name, x))
        y = Tensor(next(numbers), "hidden" if skips else "x")
        operations.append(Operation(name, True, {layer.signature.inputs[0]: x}, {}, (y,), (0, 0)))
        for first, skip in reversed(skips.pop(name, [])):
            operands, y = {"left": y, "right": skip}, Tensor(next(numbers), "x")
            operations.append(Operation("residual", False, operands, {"first": first, "last": name}, (y,), (0, 0)))
        x = y
    return Wiring({"x": Tensor(0, "x")}, tuple(operations), {"x": x}, {}, spec.signature.implied)


def _spans(spec: SequentialSpec) -> list[tuple[str, str]]:
    order = list(spec.layers)
    if isinstance(spec.residual, bool):
        return [(order[0], order[-1])] if spec.residual else []
    position = {name: index for index, name in enumerate(order)}
    for index, span in enumerate(spec.residual):
        for name in span:
            if name not in position:
                advice = did_you_mean(name, order) or f" It has {', '.join(order[:MAX_LISTED])}."
                raise PlanError(f"this `sequential` has no layer `{name}`.{advice}", "residual", index)
        if position[span[0]] > position[span[1]]:
            raise PlanError(f"`{span[0]}` comes after `{span[1]}`. Write [first, last].", "residual", index)
    return list(spec.residual)
