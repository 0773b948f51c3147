"""Each layer kind in plain, unsplit torch. References read the manifest alone, and share no code with the planner."""

import torch

from shardwright.manifest.kinds import SequentialSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.verify.reference import conv, movement, norms, pointwise, transformer, vae
from shardwright.verify.reference.scope import Reference, Results, Scope

_REFERENCES: dict[str, Reference] = {
    **conv.REFERENCES,
    **movement.REFERENCES,
    **norms.REFERENCES,
    **pointwise.REFERENCES,
    **transformer.REFERENCES,
    **vae.REFERENCES,
}


def evaluate(spec: LayerSpec, x: torch.Tensor, scope: Scope) -> Results:
    """What the layer `spec` yields, by name. Its first result is `x`."""
    if isinstance(spec, SequentialSpec):
        return {"x": _sequential(spec, x, scope)}
    results = _REFERENCES[spec.kind](spec, x, scope.renamed(spec.keys))
    return results if isinstance(results, dict) else {"x": results}


def _sequential(spec: SequentialSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    if spec.repeat == 1:
        return _block(spec, x, scope.renamed(spec.keys))
    in_each_copy = {ours: theirs for ours, theirs in spec.keys.items() if ours.split(".")[0] in spec.layers}
    scope = scope.renamed({ours: theirs for ours, theirs in spec.keys.items() if ours not in in_each_copy})
    for index in range(spec.repeat):
        x = _block(spec, x, scope.child(str(index)).renamed(in_each_copy))
    return x


def _block(spec: SequentialSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    names = list(spec.layers)
    spans = [(names[0], names[-1])] if spec.residual is True else spec.residual or ()
    skips = {}
    for name, layer in spec.layers.items():
        if any(first == name for first, _ in spans):
            skips[name] = x
        x = evaluate(layer, x, scope.child(name))["x"]
        x = sum((skips[first] for first, last in spans if last == name), x)
    return x
