"""`sequential`: layers in a row. Each takes the last one's result as it lies, so nothing is converted twice."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from shardwright.errors import PlanError
from shardwright.manifest.kinds import SequentialSpec
from shardwright.manifest.kinds.movement import ActivationSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.ops.kind import ALL_DIMS, Kind, near_miss
from shardwright.ops.registry import kind_named
from shardwright.ops.residual import add_residual
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.hardware import Layout, round_up
from shardwright.target.placement import Shape, TensorSpec, shape_text

# Attributes of the runtime's base classes and of tt_dit's, which a child must not hide.
# A name that has been one stays, since saved weights have that child under another.
RESERVED_NAMES = frozenset(
    {
        *("CASES", "LAYOUT_HASH", "MESH", "add_module", "case_index", "ccl_manager", "coresident_exclusions"),
        *("deallocate_weights", "evict_coresident_exclusions", "forward", "from_state_dict", "from_torch", "gather"),
        *("gather_output", "in_turn", "is_loaded", "is_transiently_sharded", "load", "load_state_dict"),
        *("load_torch_state_dict", "mesh_device", "named_children", "named_parameters"),
        *("register_coresident_exclusions", "register_eviction_hook", "resident", "run_case", "save", "semaphores"),
        *("shard", "shard_input", "take", "update_weights", "warm_up", "CHECKPOINT", "SETTINGS", "from_checkpoint"),
    }
)
MAX_ALIGNMENT_GROWTH = 2  # beyond this much filler, it is cheaper to re-cut the tensor when it has become small


class Sequential(Kind[SequentialSpec]):
    purpose = "Runs its layers in a row."

    def wanted_input(self, spec: SequentialSpec, shape: Shape, context: Context) -> TensorSpec:
        """As the first layer would like it, but in shares that serve the later layers too."""
        name, first = next(iter(spec.layers.items()))
        context = context.within(first)
        try:
            wanted = kind_named(first.kind).wanted_input(first, shape, context)
        except PlanError as error:
            error.path, error.layer = ("layers", name, *error.path), name
            raise
        if first.input_placement:
            wanted = context.split(wanted, ALL_DIMS if first.input_placement == "sharded" else ())
        padded = list(wanted.padded)
        for dim in (dim for dim in ALL_DIMS if wanted.axes(dim)):
            aligned = round_up(wanted.local[dim], self.alignment(spec, dim, 1))
            if aligned <= max(MAX_ALIGNMENT_GROWTH * wanted.local[dim], 32):
                padded[dim] = aligned * wanted.chips(dim)
        return wanted if tuple(padded) == wanted.padded else replace(wanted, padded=tuple(padded), l1=None)

    def wanted_layout(self, spec: SequentialSpec, context: Context) -> Layout | None:
        first = next(iter(spec.layers))
        return "tile" if first in _span_ends(spec)[0] else _wanted_layout(spec.layers[first], context)

    def alignment(self, spec: SequentialSpec, dim: int, after: int) -> int:
        for _ in range(min(spec.repeat, 16)):  # more halvings than any dim survives
            for layer in reversed(spec.layers.values()):
                after = kind_named(layer.kind).alignment(layer, dim, after)
        return after

    def lower(self, b: Builder, spec: SequentialSpec, x: Value) -> Value:
        if spec.repeat > 1:
            return self._repeat(b, spec, x)
        spans, layers, attributes = _spans(spec), _fused(spec), _attributes(spec)
        listed = ", ".join(spec.layers) if len(spec.layers) <= 12 else f"{len(spec.layers)} layers"
        b.class_name, b.summary = "Block", f"Runs {listed} in a row{', with skip connections' if spans else ''}."
        layouts = _layouts_after(spec, layers, b.context)
        lasts = defaultdict(list)
        for first, last in spans:
            lasts[first].append(last)
        skips: dict[str, list[tuple[str, Value]]] = {}  # by the layer after which they are added
        for name in spec.layers:
            for last in lasts[name]:
                skips.setdefault(last, []).append((name, x))
            if name in layers:
                result = "hidden" if skips else "x"
                x = b.child(attributes[name], layers[name], x, result=result, at=("layers", name), then=layouts[name])
            for first, skip in reversed(skips.pop(name, [])):
                if skip.spec.shape != x.spec.shape:
                    shapes = f"{shape_text(skip.spec.shape)} into {shape_text(x.spec.shape)}"
                    message = f"a residual needs equal shapes, and `{first}` to `{name}` turn {shapes}."
                    raise PlanError(message, "residual")
                x = add_residual(b, x, skip)
        if renames := {attribute: name for name, attribute in attributes.items() if attribute != name}:
            b.rename_keys(renames)
        return x

    def _repeat(self, b: Builder, spec: SequentialSpec, x: Value) -> Value:
        b.class_name, b.summary = "Stack", f"Runs {spec.repeat} copies of a block in a row, each with its own weights."
        # `keys` may name a copy, as `0.norm`, or what every copy has, as `norm`.
        inner_keys = {ours: theirs for ours, theirs in spec.keys.items() if ours.split(".")[0] in spec.layers}
        block = SequentialSpec(kind="sequential", layers=spec.layers, residual=spec.residual, keys=inner_keys)
        between = self.wanted_layout(block, b.context)
        for index in range(spec.repeat):
            then = between if index < spec.repeat - 1 else b.context.next_layout
            x = b.child(f"layers.{index}", block, x, then=then)
        b.number_keys("layers")
        b.handled_keys = frozenset(inner_keys)
        return x


def _wanted_layout(layer: LayerSpec, context: Context) -> Layout | None:
    return layer.input_layout or kind_named(layer.kind).wanted_layout(layer, context.within(layer))


def _layouts_after(spec: SequentialSpec, layers: dict[str, LayerSpec], context: Context) -> dict[str, Layout | None]:
    """What each layer's result will be needed as, looking past layers that take either."""
    firsts, lasts = _span_ends(spec)
    layouts, wanted = {}, context.next_layout
    for name in reversed(spec.layers):
        layouts[name] = wanted = "tile" if name in lasts else wanted
        if name in layers:
            wanted = "tile" if name in firsts else _wanted_layout(layers[name], context) or wanted
    return layouts


def _span_ends(spec: SequentialSpec) -> tuple[set[str], set[str]]:
    spans = _spans(spec)
    return {first for first, _ in spans}, {last for _, last in spans}


def _spans(spec: SequentialSpec) -> list[tuple[str, str]]:
    order = list(spec.layers)
    if isinstance(spec.residual, bool):
        return [(order[0], order[-1])] if spec.residual else []
    position = {name: index for index, name in enumerate(order)}
    for index, span in enumerate(spec.residual):
        for name in (name for name in span if name not in position):
            advice = near_miss(name, order) or f"It has {', '.join(order[:12])}."
            raise PlanError(f"this `sequential` has no layer `{name}`. {advice}", "residual", index)
        if position[span[0]] > position[span[1]]:
            raise PlanError(f"`{span[0]}` comes after `{span[1]}`. Write [first, last].", "residual", index)
    return list(spec.residual)


def _fused(spec: SequentialSpec) -> dict[str, LayerSpec]:
    """A plain activation moves into the layer before it, if that can apply one and no skip ends or starts between."""
    layers: dict[str, LayerSpec] = dict(spec.layers)
    firsts, lasts = _span_ends(spec)
    for (name, layer), (next_name, activation) in pairwise(spec.layers.items()):
        if not isinstance(activation, ActivationSpec) or activation.model_fields_set - {"kind", "function"}:
            continue
        can_apply = getattr(layer, "activation", "") is None and layer.dtype is None
        if can_apply and name not in lasts and next_name not in firsts:
            layers[name] = layer.model_copy(update={"activation": activation.function})
            del layers[next_name]
    return layers


def _attributes(spec: SequentialSpec) -> dict[str, str]:
    """Numbers, as `nn.Sequential` gives its layers, and names that the class already has, cannot be attributes."""
    attributes: dict[str, str] = {}
    for name in spec.layers:
        attribute = name
        if name.isdigit() or name in RESERVED_NAMES:
            attribute = f"layer_{name}"
            while attribute in spec.layers:
                attribute += "_"
        attributes[name] = attribute
    return attributes
