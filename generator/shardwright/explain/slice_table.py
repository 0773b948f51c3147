"""Slice counts for tt_dit's hand-written `Conv2d`.

The counts of generated layers would not do: that class always slices by width, in bfloat16 tiles, with blocks of 32
rows, and splits channels only. So each convolution of a plan is sized again, as that class would run it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from shardwright.ops.conv2d import ConvFacts
from shardwright.passes.plan import MeshPlan
from shardwright.steps.context import Mesh
from shardwright.steps.records import LayerPlan
from shardwright.target.conv import ConvPins, ConvProblem
from shardwright.target.conv.candidate import Candidate
from shardwright.target.conv.routes import Route, tensors_bytes
from shardwright.target.conv.search import SHARD_LAYOUTS, Search
from shardwright.target.hardware import TILE, div_up
from shardwright.target.placement import MeshShape

Key = tuple[int, int, int, int]  # the input's height and width, and the whole in and out channels

_SETTINGS = ConvPins(act_block_h=TILE, act_double_buffer=False, weights_double_buffer=False)


@dataclass(frozen=True)
class Row:
    slices: int | None  # None: it is left out
    note: str
    l1_small_bytes: int = 0  # at most, for the index tables of a `Conv2d` that keeps them there


@dataclass(frozen=True)
class _Use:
    mesh: Mesh
    problem: ConvProblem
    split: str  # as the arguments of `Conv2d`


def slice_tables(plans: Sequence[MeshPlan]) -> dict[MeshShape, Mapping[Key, Row]]:
    """A key says nothing of kernel, batch or architecture, so its count must serve every conv that shares it."""
    uses: dict[MeshShape, dict[Key, dict[_Use, None]]] = {}
    for plan in plans:
        for key, use in _uses(plan):
            uses.setdefault(plan.mesh.shape, {}).setdefault(key, {})[use] = None
    return {shape: {key: _row(list(table[key])) for key in sorted(table)} for shape, table in sorted(uses.items())}


def _uses(plan: MeshPlan) -> Iterator[tuple[Key, _Use]]:
    cases = (case for module in plan.modules for case in module.cases)
    for layer in dict.fromkeys(layer for case in cases for _, layer in case.walk()):
        for facts in layer.facts:
            if isinstance(facts, ConvFacts) and not facts.problem.is_matmul:  # ttnn never slices a matmul
                _, height, width, in_channels = _convolved_shape(layer)
                yield (height, width, in_channels, layer.outputs[0].spec.shape[-1]), _use(plan, layer, facts.problem)


def _convolved_shape(layer: LayerPlan) -> tuple[int, ...]:
    """That of its input, after any upsampling that is fused into it. `Conv2d` does none."""
    given, result = layer.inputs[0].spec.shape, layer.outputs[0].spec.shape
    upsamples = any(decision.name == "upsample" for decision in layer.decisions)
    return (*result[:-1], given[-1]) if upsamples else given


def _use(plan: MeshPlan, layer: LayerPlan, planned: ConvProblem) -> _Use:
    given, (_, *out_size, out_channels) = layer.inputs[0].spec, layer.outputs[0].spec.shape
    _, height, width, in_channels = _convolved_shape(layer)
    down, across = (
        max(0, div_up((outputs - 1) * stride + window - length, 2))
        for outputs, stride, window, length in zip(
            out_size, planned.stride, planned.window, (height, width), strict=True
        )
    )
    axis, batch = _tensor_axis(plan), given.shape[0] if plan.alternatives else given.local[0]
    chips = 1 if axis is None else plan.mesh.shape[axis]
    pinned = next((d.value for d in layer.decisions if d.name == "split" and d.origin == "pinned"), "out")
    split = "not split"
    if chips > 1 and pinned == "out" and out_channels % chips == 0:
        split, out_channels = f"out_mesh_axis={axis}", out_channels // chips
    elif chips > 1 and pinned == "in" and in_channels % chips == 0:
        split, in_channels = f"in_mesh_axis={axis}", in_channels // chips
    sizes = (batch, height, width, in_channels, out_channels)
    window = (planned.kernel_size, planned.stride, (down, down, across, across), planned.dilation)
    return _Use(plan.mesh, ConvProblem(*sizes, *window, groups=planned.groups), split)


def _tensor_axis(plan: MeshPlan) -> int | None:
    """As the manifest says, if `Conv2d` can follow it. Otherwise the longer axis, as tt_dit's decoders have it."""
    if plan.alternatives or not set(plan.roles) <= {"tensor", "batch", "time", None}:
        return int(plan.mesh.shape[1] >= plan.mesh.shape[0])
    return max((axis for axis in (0, 1) if plan.roles[axis] == "tensor"), key=plan.mesh.shape.__getitem__, default=None)


def _row(uses: Sequence[_Use]) -> Row:
    if any(use.problem.groups > 1 or use.problem.dilation != (1, 1) for use in uses):
        return Row(None, "Conv2d has no groups or dilation")
    most = min(div_up(use.problem.output_size[1], TILE) for use in uses)
    slices = next((slices for slices in range(1, most + 1) if all(any(_fitting(use, slices)) for use in uses)), None)
    if slices is None:
        return Row(None, "no count of width slices fits")
    note = ", or ".join(dict.fromkeys(use.split for use in uses))
    return Row(slices, note, _l1_small_bytes(uses, slices))


def _l1_small_bytes(uses: Sequence[_Use], slices: int) -> int:
    """Each distinct conv on a mesh adds its own tables. ttnn chooses the shards, so this takes the worst that fit."""
    totals: Counter[Mesh] = Counter()
    for use in uses:
        in_l1_small = replace(use, problem=replace(use.problem, config_tensors_in_dram=False))
        totals[use.mesh] += max(candidate.l1_small_bytes for candidate in _fitting(in_l1_small, slices))
    return max(totals.values())


def _fitting(use: _Use, slices: int) -> Iterator[Candidate]:
    mesh, route = use.mesh, Route("width" if slices > 1 else None, "tile", "tile", False, 0, False)
    if tensors_bytes(use.problem, mesh.chip, route) <= mesh.dram_budget:
        search = Search(use.problem, mesh.chip, mesh.l1_budget, _SETTINGS)
        candidates = (search.candidate(route, layout, slices) for layout in SHARD_LAYOUTS)
        yield from (candidate for candidate in candidates if candidate.fits(mesh.l1_budget))
