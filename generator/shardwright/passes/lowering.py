"""Lowers primitives, functions and conversions to steps. That is also how the search learns what each costs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall, Primitive
from shardwright.manifest.layer import LayerSpec
from shardwright.ops.functions import FUNCTIONS
from shardwright.ops.keys import declare_keys
from shardwright.ops.registry import PRIMITIVES
from shardwright.passes.boundary import asked_for
from shardwright.passes.demands import Demands
from shardwright.passes.expand import Expander
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import LayerPlan, Value
from shardwright.steps.router import route
from shardwright.target.hardware import Layout
from shardwright.target.placement import TensorSpec

Result = TypeVar("Result")


class Trial(NamedTuple):
    results: tuple[TensorSpec, ...]
    seconds: float
    l1_bytes: int


class Lowering:
    """One for each mesh. It does nothing twice, and so remembers failures too."""

    def __init__(self) -> None:
        self.expander, self.demands = Expander(), Demands()
        self._known: dict[Hashable, Any] = {}

    def remembered(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if (known := self._known.get(key)) is None:
            try:
                known = compute()
            except PlanError as error:
                known = error.with_traceback(None)
            self._known[key] = known
        if isinstance(known, PlanError):
            raise known.but()
        return known

    def primitive(self, layer: Primitive, given: TensorSpec, context: Context) -> LayerPlan:
        """`context` is the layer's own."""
        return self.remembered(
            (layer, given, context), lambda: self.plan(layer, given, context, layer.spec.output_layout)
        )

    def child(self, spec: LayerSpec, given: TensorSpec, context: Context) -> LayerPlan:
        """For a primitive that has another inside it. `context` is the outer one's."""
        inputs = {"x": context.type_of(given)}
        return self.primitive(self.expander.primitive(spec, inputs, context), given, context.calling(spec, inputs))

    def plan(
        self, layer: Primitive, given: TensorSpec, context: Context, layout: Layout | None, *, is_module: bool = False
    ) -> LayerPlan:
        spec, kind = layer.spec, PRIMITIVES[layer.spec.kind]
        b = Builder(context, given, self.child, types=layer.inputs, is_module=is_module)
        x = b.inputs[0]
        if not kind.input_dtype:
            x = route(b, x, asked_for(given, spec.input_placement, spec.input_layout, context, "input"))
        results = kind.lower(b, spec, x)
        outputs: list[Value] = []
        for y, its_type in zip(
            results if isinstance(results, tuple) else [results], layer.results.values(), strict=True
        ):
            assert y.spec.shape == its_type.device_shape, (spec, y.spec, its_type)
            target = asked_for(y.spec, spec.output_placement, layout, b.context.for_type(its_type), "output")
            outputs.append(own_result(b, replace(route(b, y, target), name=y.name), outputs))
        declare_keys(b, spec.keys, only_renames=None)
        return b.finish(spec.kind, kind.purpose, outputs, layer.results, kind.settings(spec, layer.inputs))

    def conversion(self, source: TensorSpec, target: TensorSpec, context: Context) -> Trial:
        if source.serves_as(target):
            return Trial((source,), 0.0, 0)
        key = (source, target, context.for_routing)
        return self.remembered(key, lambda: self._trial([source], context, lambda b, x: [route(b, x[0], target)]))

    def function(self, call: FunctionCall, operands: tuple[TensorSpec, ...], context: Context) -> Trial:
        def lower(b: Builder, values: Sequence[Value]) -> Sequence[Value]:
            return FUNCTIONS[call.name].lower(b, call, values)

        return self.remembered((call, operands, context.for_routing), lambda: self._trial(operands, context, lower))

    def _trial(
        self,
        operands: Sequence[TensorSpec],
        context: Context,
        lower: Callable[[Builder, Sequence[Value]], Sequence[Value]],
    ) -> Trial:
        b = Builder(context, operands[0] if operands else context.whole((1, 1, 1, 1)), self.child)
        results = lower(b, [*b.inputs[: len(operands)], *(b.value("operand", spec) for spec in operands[1:])])
        l1_bytes = max((step.l1_bytes for step in b.steps), default=0)
        return Trial(tuple(y.spec for y in results), sum(step.seconds for step in b.steps), l1_bytes)


def own_result(b: Builder, y: Value, earlier: Sequence[Value]) -> Value:
    """The caller may free each result, so each has memory of its own."""
    if y.buffer is None:
        what = "a persistent buffer, which later calls overwrite"
    elif not b.owns(y):
        what = "the caller's own tensor"
    elif any(y.buffer == other.buffer for other in earlier):
        what = "another result"
    else:
        return y
    return replace(on_chip.clone(b, y, f"The result must not be {what}."), name=y.name)
