"""Normalises an image without moving its shards. Chips exchange only statistics."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from shardwright.errors import PlanError
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.norms import GroupForm, GroupNormSpec
from shardwright.ops.forms import choose_form
from shardwright.ops.group_norm import composite, diagonal, kernels
from shardwright.ops.group_norm.groups import Groups
from shardwright.ops.kind import ALL_DIMS, OUTER_DIMS, Kind, Strategy, require_images
from shardwright.ops.numerics import unblocked
from shardwright.ops.statistics import summed
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.steps.trials import Form, is_faster
from shardwright.target.placement import Shape, TensorSpec

_Form = Callable[[Builder, GroupNormSpec, Groups, Value], Value]

_MERITS: dict[GroupForm, str] = {
    "fused": "one program per image, with the exchange of statistics and the activation",
    "local": "ttnn.group_norm, since each chip holds whole groups of whole images",
    "matmul": "plain sums, and one matmul by a diagonal that scales, shifts and activates, on all cores",
    "composite": "plain ops with float32 statistics, which are exact for any shards",
}


class GroupNorm(Kind[GroupNormSpec]):
    purpose = "Group norm, and any activation that follows it."
    compared = ("groups", "eps", "activation")
    applies_activation = chooses_layout = True

    def infer(self, spec: GroupNormSpec, inputs: Types, context: Context) -> TensorType:
        return require_images(spec, inputs["x"])

    def strategies(self, spec: GroupNormSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        yield Strategy()
        yield Strategy(replace(given, layout="tile", dtype=context.dtype, l1=None).soiled(), is_for_sharing=True)
        yield Strategy(_arranged(spec, given, context))
        yield Strategy(context.split(given, OUTER_DIMS))

    def wanted_input(self, spec: GroupNormSpec, shape: Shape, context: Context) -> TensorSpec:
        return _arranged(spec, context.whole(shape), context)

    def lower(self, b: Builder, spec: GroupNormSpec, x: Value) -> Value:
        x = summed(b, x, _arranged(spec, x.spec, b.context))
        channels = x.spec.shape[CHANNELS]
        then = f", then {spec.activation}" if spec.activation else ""
        b.describe("GroupNorm", f"Normalises {channels} channels in {spec.groups} groups{then}.")

        x = on_chip.to_memory(b, x, None)
        if x.spec.dtype != (dtype := unblocked(b.context.dtype)):
            x = route(b, x, replace(x.spec, dtype=dtype, layout="tile"))
        groups = Groups(x.spec, channels // spec.groups)
        obstacle = kernels.local_objection(b, spec, groups)
        inaccuracy = None if obstacle or spec.form == "local" else kernels.two_pass_objection(b, spec, groups)
        objections: dict[GroupForm, str | None] = {
            "fused": kernels.fused_objection(b, spec, groups),
            "local": obstacle or inaccuracy,
            "matmul": diagonal.objection(b, groups),
            "composite": None,
        }
        # Where only accuracy rules `local` out, weights keep its form, so that those saved for it still load.
        are_folded = bool(inaccuracy and not spec.form)
        forms: dict[GroupForm, _Form] = {
            "fused": kernels.fused,
            "local": kernels.local,
            "matmul": partial(diagonal.normalise, folded_weights=are_folded),
            "composite": partial(composite.normalise, folded_weights=are_folded),
        }

        def lowering(form: GroupForm) -> Form:
            return lambda trial, image: forms[form](trial, spec, groups, image)

        if not spec.form and not objections["matmul"]:
            others = [form for form, objection in objections.items() if not objection and form != "matmul"]
            slower = others if is_faster(b, x, lowering("matmul"), lowering(others[0])) else ["matmul"]
            objections |= {form: "is estimated to be slower" for form in objections if form in slower}
        y = forms[choose_form(b, spec.form, objections, _MERITS)](b, spec, groups, x)
        if b.context.dtype == "bfloat8_b":
            y = on_chip.typecast(b, on_chip.to_layout(b, y, "tile"), "bfloat8_b")
        return y


def _arranged(spec: GroupNormSpec, given: TensorSpec, context: Context) -> TensorSpec:
    """Chips take whole groups, unless there are more chips than groups."""
    channels = given.shape[CHANNELS]
    if channels % spec.groups:
        near = max(count for count in range(1, min(spec.groups, channels) + 1) if channels % count == 0)
        raise PlanError(f"{spec.groups} groups do not divide {channels} channels. {near} would.", "groups")
    size = channels // spec.groups if spec.groups >= context.chips(CHANNELS) else 1
    return context.split(given, ALL_DIMS, {CHANNELS: size})
