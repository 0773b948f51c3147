"""From one layer of a manifest to its plan, with the fields that every kind shares."""

from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.manifest.layer import LayerSpec, Spread
from shardwright.ops.keys import declare_keys
from shardwright.ops.kind import ALL_DIMS
from shardwright.ops.registry import kind_named
from shardwright.ops.settings import settings_of
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.liveness import find_peaks, with_frees
from shardwright.steps.records import LayerPlan, Value
from shardwright.steps.router import route
from shardwright.target.hardware import Layout
from shardwright.target.placement import Shape, TensorSpec, shape_text, user_shape


class Lowering:
    """Plans layers, and equal ones only once."""

    def __init__(self) -> None:
        self._plans: dict[tuple[str, TensorSpec, Context], LayerPlan] = {}

    def module(self, spec: LayerSpec, shape: Shape, context: Context) -> LayerPlan:
        """A layer that the user calls, and whose input therefore lies as the layer would like."""
        kind = kind_named(spec.kind)
        context = replace(context, next_layout=kind.boundary_layout).within(spec)
        wanted = replace(kind.wanted_input(spec, shape, context), dtype=context.dtype, layout="tile")
        layout = spec.input_layout or _boundary_layout(spec, context)
        # Its input may be another module's output, whose filler need not be zero.
        given = _asked_for(wanted, spec.input_placement, layout, context, "input").soiled()
        return self._plan(spec, given, context, spec.output_layout or _boundary_layout(spec, context), is_module=True)

    def child(self, spec: LayerSpec, given: TensorSpec, context: Context) -> LayerPlan:
        key = (repr(spec), given, context)
        if key not in self._plans:
            _check_stated_input(spec, given, context)
            self._plans[key] = self._plan(spec, given, context.within(spec), spec.output_layout)
        return self._plans[key]

    def _plan(
        self,
        spec: LayerSpec,
        given: TensorSpec,
        context: Context,
        output_layout: Layout | None,
        *,
        is_module: bool = False,
    ) -> LayerPlan:
        b = Builder(context, given, self.child, is_module=is_module)
        x = route(b, b.inputs[0], _asked_for(given, spec.input_placement, spec.input_layout, context, "input"))
        results = kind_named(spec.kind).lower(b, spec, x)
        outputs = tuple(
            _finish(b, spec, y, output_layout) for y in (results if isinstance(results, tuple) else [results])
        )
        declare_keys(b, spec)
        steps = with_frees(b.steps, b.inputs, outputs)
        return LayerPlan(
            kind=spec.kind,
            class_name=b.class_name,
            summary=b.summary,
            purpose=kind_named(spec.kind).purpose,
            mode=b.mode,
            inputs=tuple(b.inputs),
            outputs=outputs,
            steps=steps,
            members=tuple(b.members),
            program_memory=frozenset(b.program_memory),
            declared=b.checkpoint,
            settings=settings_of(spec, given.shape),
            mixins=tuple(b.mixins),
            decisions=tuple(b.decisions),
            facts=tuple(b.facts),
            peaks=find_peaks(steps, b.inputs, context.mesh.chip.arch),
        )


def _boundary_layout(spec: LayerSpec, context: Context) -> Layout:
    return "tile" if context.dtype == "bfloat8_b" else kind_named(spec.kind).boundary_layout


def _asked_for(
    spec: TensorSpec, placement: Spread | None, layout: Layout | None, context: Context, side: str
) -> TensorSpec:
    """`spec` as the manifest asks for an input or an output."""
    if layout == "row_major" and context.dtype == "bfloat8_b":
        raise PlanError("bfloat8_b exists in tiles only. Use `tile`, or another `dtype`.", f"{side}_layout")
    if placement:
        placed = context.split(spec, ALL_DIMS if placement == "sharded" else (), layout=spec.layout)
        if (placed.placement, placed.padded) != (spec.placement, spec.padded):
            spec = placed
    if layout and layout != spec.layout:
        spec = replace(spec, dtype=context.dtype, l1=None).in_layout(layout)
    return spec


def _finish(b: Builder, spec: LayerSpec, y: Value, layout: Layout | None) -> Value:
    name = y.name
    y = route(b, y, _asked_for(y.spec, spec.output_placement, layout, b.context, "output"))
    if not b.owns(y):
        what = "a persistent buffer, which later calls overwrite" if y.buffer is None else "the caller's own tensor"
        y = on_chip.clone(b, y, f"The result must not be {what}.")
    return replace(y, name=name)


def _check_stated_input(spec: LayerSpec, given: TensorSpec, context: Context) -> None:
    arrives = user_shape(given.shape, context.tokens)
    if spec.input and arrives not in spec.input:
        message = f"`input` does not list {shape_text(arrives)}, which is what this layer gets. Leave it out."
        raise PlanError(message, "input")
