"""The settings that `from_torch` would refuse, since no layer has them, and that an imported `forward` spells out."""

import math
from collections.abc import Mapping, Sequence

from torch import nn

from shardwright.importers.traced.nodes import is_within, join, parent
from shardwright.importers.traced.program import Op
from shardwright.importers.traced.result_types import layer_spec
from shardwright.ops.registry import PRIMITIVES
from shardwright_templates.package._torch_settings import (
    BEYOND_ATTENTION,
    Settings,
    activations_in,
    any_number,
    attention_settings,
    output_factors,
    settings_of,
)


def written_out(modules: Mapping[str, nn.Module], ops: Sequence[Op], unused: Sequence[str]) -> dict[str, Settings]:
    """The manifest's `torch.written_out`. `unused` are prefixes that the call does not read."""
    functions = {op.name for op in ops if op.sort == "function" and op["negative_slope"] is None}
    functions |= {op.fields[name] for op in ops for name in ("activation", "function") if name in op.fields}
    by_path: dict[str, Settings] = {}
    for path, module in modules.items():
        if not any(is_within(path, prefix) for prefix in unused):
            by_path[path] = {name: factor for name, factor in output_factors(module).items() if factor != 1}
            for name, function in activations_in(module).items():
                if function not in functions:
                    by_path.setdefault(join(path, name), {})["activation"] = function
    for op in (op for op in ops if op.sort == "layer" and op.fields["kind"] == "attention"):
        for path in {op.name, *(parent(its.prefix) for its in op.sources.values())} & by_path.keys():
            by_path[path] |= _beyond_the_layer(op, attention_settings(modules[path])) if op.sources else {}
    for op in (op for op in ops if op.sort == "layer" and "" in op.sources):
        path = next(map(parent, op.sources[""].tensors.values()), op.site.path)
        if path != op.site.path and path in by_path:
            by_path[path] |= _bypassed(op, settings_of(modules[path]))
    firsts: dict[str, Settings] = {}
    mixed = {any_number(path) for path, its in by_path.items() if firsts.setdefault(any_number(path), its) != its}
    return {path if any_number(path) in mixed else any_number(path): its for path, its in by_path.items() if its}


def _settings(layer: Op) -> Settings:
    return dict(PRIMITIVES[layer.fields["kind"]].settings(layer_spec(layer.fields), {"x": layer.operands[0].type}))


def _bypassed(layer: Op, theirs: Settings) -> Settings:
    """Of a module whose tensors the model uses without calling it, as in `x @ embedding.weight.T`."""
    ours: Settings = {**_settings(layer), "transposed": layer.sources[""].transposed}
    names = ["kind"] if theirs.get("kind") != ours.get("kind") else theirs
    differing = {
        name: theirs[name] for name in names if name in theirs and theirs[name] != ours.get(name, theirs[name])
    }
    return {name: list(its) if isinstance(its, tuple) else its for name, its in differing.items()}


def _beyond_the_layer(attention: Op, theirs: Settings) -> Settings:
    """Such as a sliding window that has become a bias, or a scale that the model applies before the projection."""
    ours: Settings = {"sliding_window": None, **BEYOND_ATTENTION, **_settings(attention)}

    def differ(one: object, other: object) -> bool:
        are_numbers = isinstance(one, int | float) and isinstance(other, float)
        return not math.isclose(one, other, rel_tol=1e-4) if are_numbers else one != other  # type: ignore[arg-type]

    plain = {name: its for name, its in theirs.items() if name in ours and isinstance(its, int | float | str)}
    return {name: its for name, its in plain.items() if differ(its, ours[name])}
