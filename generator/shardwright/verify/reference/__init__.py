"""Each layer kind in plain, unsplit torch. References read the manifest alone, and share no code with the planner."""

from collections import Counter
from dataclasses import replace

import torch

from shardwright.manifest.kinds import GraphSpec, SequentialSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.verify.reference import (
    conv,
    embeddings,
    functions,
    movement,
    norms,
    per_channel,
    pointwise,
    pooling,
    token_functions,
    transformer,
    vae,
    video,
)
from shardwright.verify.reference.named import Named, named, names_for
from shardwright.verify.reference.scope import Reference, Results, Scope

_REFERENCES: dict[str, Reference] = {
    **conv.REFERENCES,
    **embeddings.REFERENCES,
    **movement.REFERENCES,
    **norms.REFERENCES,
    **per_channel.REFERENCES,
    **pointwise.REFERENCES,
    **pooling.REFERENCES,
    **transformer.REFERENCES,
    **vae.REFERENCES,
    **video.REFERENCES,
}

Tensors = dict[str, Named]


def evaluate(spec: LayerSpec, x: torch.Tensor, scope: Scope) -> Results:
    """What the module `spec` yields, by name. `x` is its first input, and `scope` has or makes up the others."""
    first, *others = spec.signature.inputs
    tensors = {first: x, **{name: scope.inputs[name] for name in others if isinstance(spec, GraphSpec)}}
    stated = spec.inputs if isinstance(spec, GraphSpec) and isinstance(spec.inputs, dict) else {}
    inputs = {name: named(its, stated[name][0] if name in stated else its.shape) for name, its in tensors.items()}
    return {name: result.tensor for name, result in _layer(spec, inputs, scope).items()}


def _layer(spec: LayerSpec, inputs: Tensors, scope: Scope) -> Tensors:
    if isinstance(spec, GraphSpec):
        return _graph(spec, inputs, scope)
    if isinstance(spec, SequentialSpec):
        return {"x": _sequential(spec, inputs, scope)}
    x, *_ = inputs.values()
    by_frame = x.tensor.ndim > 4 and spec.kind not in video.REFERENCES
    frames = x.tensor.flatten(0, -4) if by_frame else x.tensor
    passed = {name: its.tensor for name, its in inputs.items()}
    results = _REFERENCES[spec.kind](spec, frames, replace(scope, passed=passed).renamed(spec.keys))
    results = dict(results) if isinstance(results, dict) else {"x": results}
    if by_frame:
        results["x"] = results["x"].unflatten(0, x.tensor.shape[:-3])
    if spec.kind in embeddings.RESULT_DIMS:
        return {name: Named(y, embeddings.RESULT_DIMS[spec.kind]) for name, y in results.items()}
    return {name: Named(y, inputs.get(name, x).names) for name, y in results.items()}


def _sequential(spec: SequentialSpec, inputs: Tensors, scope: Scope) -> Named:
    if spec.repeat == 1:
        return _block(spec, inputs, scope.renamed(spec.keys))
    in_each_copy = {ours: theirs for ours, theirs in spec.keys.items() if ours.split(".")[0] in spec.layers}
    scope = scope.renamed({ours: theirs for ours, theirs in spec.keys.items() if ours not in in_each_copy})
    for index in range(spec.repeat):
        inputs = inputs | {"x": _block(spec, inputs, scope.child(str(index)).renamed(in_each_copy))}
    return inputs["x"]


def _block(spec: SequentialSpec, inputs: Tensors, scope: Scope) -> Named:
    names, x = list(spec.layers), inputs["x"]
    spans = [(names[0], names[-1])] if spec.residual is True else spec.residual or ()
    skips = {}
    for name, layer in spec.layers.items():
        if any(first == name for first, _ in spans):
            skips[name] = x.tensor
        first_input, *others = (*layer.signature.inputs, *layer.signature.implied)
        given = {first_input: x, **{other: inputs[other] for other in others if other in inputs}}
        (x,) = _layer(layer, given, scope.child(name)).values()
        x = Named(sum((skips[first] for first, last in spans if last == name), x.tensor), x.names)
    return x


def _graph(spec: GraphSpec, inputs: Tensors, scope: Scope) -> Tensors:
    if not spec.repeat:
        return _forward(spec, inputs, scope.renamed(spec.keys))
    of_copies = {ours: theirs for ours, theirs in spec.keys.items() if ours.split(".")[0].isdigit()}
    in_each_copy = {ours: theirs for ours, theirs in spec.keys.items() if ours not in of_copies}
    results: Tensors = {}
    for index in range(spec.first, spec.first + spec.repeat):
        copy = scope.renamed(of_copies).child(str(index))
        results = _forward(spec, inputs | results, copy.renamed(in_each_copy))
    return results


def _forward(spec: GraphSpec, inputs: Tensors, scope: Scope) -> Tensors:
    """It shares the manifest's wiring with the planner, so built-in blocks are tested against their libraries too."""
    wiring, calls = spec.wiring, Counter[str]()
    for name in (name for name in spec.signature.inputs if name not in inputs):  # a `sequential` passes on its own
        inputs = inputs | {name: named(scope.inputs[name], scope.inputs[name].shape)}
    values = {wiring.inputs[name]: inputs[name] for name in spec.inputs}
    for name, shape in spec.state.items():
        zeros = torch.zeros(tuple(shape.values() if isinstance(shape, dict) else shape))
        values[wiring.inputs[name]] = Named(scope.kept.get(scope.path + name, zeros), names_for(shape))
    for operation in wiring.operations:
        operands = {name: values[tensor] for name, tensor in operation.operands.items()}
        if operation.is_layer:
            layer = spec.layers[operation.name]
            operands |= {
                name: inputs[name] for name in layer.signature.implied if name in inputs and name not in operands
            }
            calls[operation.name] += 1
            inner = replace(scope.child(operation.name), path=f"{scope.path}{operation.name}({calls[operation.name]}).")
            results = list(_layer(layer, operands, inner).values())
        elif not operands:
            results = [token_functions.held(spec, str(operation.options["name"]), scope)]
        else:
            results = functions.call(operation.name, operands, operation.options)
        values |= zip(operation.results, results, strict=True)
    scope.kept.update({scope.path + name: values[tensor].tensor for name, tensor in wiring.updates.items()})
    return {name: values[tensor] for name, tensor in wiring.results.items()}
