"""What a composite layer is made of, before its inner layers have types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from shardwright.errors import FieldPath, PlanError
from shardwright.manifest.keys import KeyForm
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.wiring import Operation, Wiring, wire
from shardwright.target.expressions import Expression
from shardwright_templates.package._checkpoint import Checkpoint

Split = Literal["none", "out", "in"]


@dataclass(frozen=True)
class Blueprint:
    class_name: str
    summary: str
    purpose: str  # the docstring of a class that serves several sizes
    wiring: Wiring
    layers: Mapping[str, LayerSpec]
    keys: Mapping[str, str | KeyForm]  # those of the manifest that no inner layer has taken
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    splits: Mapping[str, Split] = field(default_factory=dict)  # that are part of what the layer is, as in an MLP
    takes_input_as: LayerSpec | None = None  # where a module's input is not simply as its first layer would like it
    mode: str | None = None  # tells apart a module's cases
    mixins: tuple[str, ...] = ()  # further bases of its class, which may read `settings`
    settings: Mapping[str, Expression] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # of inner layers, by which `pins` know them too
    repeats_itself: bool = False  # its layers are copies of it, so its own `pins` also start within each
    # Where the manifest has a call, where it has an inner layer's fields, and which field an error is then about.
    place_of_call: Callable[[Operation], FieldPath] = lambda operation: ()
    place_of_layer: Callable[[str], FieldPath] = lambda name: ()
    blame: Callable[[PlanError], FieldPath] = lambda error: error.path


def built_in_wiring(forward: str, layers: Mapping[str, LayerSpec]) -> Wiring:
    """For a layer from `x` to one result. Like every built-in kind's first, that is known to callers as `x`."""
    wiring = wire(forward, ("x",), (), tuple((name, layer.signature) for name, layer in layers.items()))
    return replace(wiring, results={"x": next(iter(wiring.results.values()))})
