"""Layers that only wrap others: copies of a block in a row, and a layer for images that is given a video."""

from collections.abc import Mapping

from shardwright.graph.blueprint import Blueprint, built_in_wiring
from shardwright.manifest.keys import KeyForm
from shardwright.manifest.layer import LayerSpec, Signature
from shardwright.manifest.wiring import Operation, Tensor, Wiring, wire
from shardwright_templates.package._checkpoint import Checkpoint

# A wrapper applies these itself.
OUTER_FIELDS = (
    "stage",
    "torch",
    "input",
    "copies",
    "pins",
    "input_placement",
    "output_placement",
    "input_layout",
    "output_layout",
)


def inner_layer(spec: LayerSpec, **changes: object) -> LayerSpec:
    defaults = {name: LayerSpec.model_fields[name].default for name in OUTER_FIELDS}
    return spec.model_copy(update={**defaults, "parallel": None, **changes})


def stack(block: LayerSpec, count: int, keys: Mapping[str, str | KeyForm], start: int = 0) -> Blueprint:
    """The checkpoint calls the copies by their numbers alone, as torch's lists do."""
    signature = block.signature
    inputs = {name: Tensor(index, name) for index, name in enumerate(signature.inputs)}
    tensors, operations = dict(inputs), []
    for index in range(count):
        first = len(inputs) + index * len(signature.results)
        results = {name: Tensor(first + place, name) for place, name in enumerate(signature.results)}
        operands = {name: tensors[name] for name in inputs}
        operations.append(Operation(f"layers.{index}", True, operands, {}, tuple(results.values()), (0, 0)))
        tensors |= results
    return Blueprint(
        "Stack",
        f"Runs {count} copies of a block in a row, each with its own weights.",
        "Runs copies of a block in a row.",
        Wiring(inputs, tuple(operations), {name: tensors[name] for name in signature.results}, {}, signature.implied),
        {f"layers.{index}": block for index in range(count)},
        keys,
        Checkpoint(names={"layers": ""}),
        aliases={f"layers.{index}": str(start + index) for index in range(count)},
    )


def over_pixels(spec: LayerSpec) -> Blueprint:
    """For a layer that takes tokens. Its other inputs pass through."""
    signature, summary = spec.signature, f"Applies its {spec.kind} to an image's pixels, as tokens."
    inner = (("layer", Signature(implied=(*signature.inputs[1:], *signature.implied))),)
    wiring = wire("tokens = layer(to_tokens(x))\nx = to_image(tokens, x)\nreturn x", ("x",), (), inner)
    layers = {"layer": inner_layer(spec)}
    return Blueprint("OverPixels", summary, summary, wiring, layers, {}, Checkpoint(names={"layer": ""}))


def framewise(spec: LayerSpec) -> Blueprint:
    layers, summary = {"layer": inner_layer(spec)}, f"Applies its {spec.kind} to each frame."
    wiring = built_in_wiring("y = layer(x)\nreturn y", layers)
    return Blueprint("Framewise", summary, summary, wiring, layers, {}, Checkpoint(names={"layer": ""}))
