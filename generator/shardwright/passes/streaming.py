"""`chunk_frames`: a causal graph is planned for a video's first chunk and for later ones, which share weights."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from math import ceil

from shardwright.errors import DoesNotFit, PlanError
from shardwright.graph.nodes import Graph, Primitive
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds import GraphSpec
from shardwright.ops.conv3d.local import TIME
from shardwright.passes.assign import Search
from shardwright.passes.boundary import asked_for, module_input, wanted_input
from shardwright.passes.choices import Freedom
from shardwright.passes.lower_graph import lower_graph
from shardwright.passes.lowering import Lowering
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Child, LayerPlan, Member
from shardwright.steps.router import route
from shardwright.target import estimate
from shardwright.target.expressions import MESH_DEVICE, call, dtype_name, layout_name
from shardwright.target.hardware import VALUE_BYTES
from shardwright.target.placement import TensorSpec

FIELD = "chunk_frames"
LAUNCH_SHARE = 0.1  # of the time that a chunk's tensors take to pass through DRAM
PROGRAMS_PER_NODE = 3
# These may be given a whole video. Any other layer gets single frames, as its batch.
_CAUSAL_KINDS = frozenset({"conv3d", "upsample_time", "batch_norm"})

CheckFit = Callable[[LayerPlan], None]


def plan_stream(whole: Graph, context: Context, lowering: Lowering, freedom: Freedom, check: CheckFit) -> LayerPlan:
    """`whole` is the module's graph for the whole video, which is never lowered."""
    spec = whole.spec
    assert isinstance(spec, GraphSpec) and spec.chunk_frames
    _require_one_video(whole)
    # Carried frames must be placed alike in both chunks, so no layer may take other roles.
    planner = _Planner(whole, context, lowering, replace(freedom, varies_roles=False, other_roles=()))
    is_pinned = spec.chunk_frames != "auto"
    if isinstance(spec.chunk_frames, int):
        frames, reason = spec.chunk_frames, "pinned in the manifest"
    elif freedom.price:
        frames, reason = 1, "the mesh's modules are short of DRAM"
    else:
        frames = min(_efficient_frames(*planner.graph(1, continues=True)), planner.video.shape[TIME])
        reason = "the fewest at which launching programs is a small part of the estimated time"

    failure = None
    while True:
        try:
            plan = planner.plan(frames, reason, is_pinned, check)
        except DoesNotFit as error:
            failure, budget = failure or error, context.mesh.dram_budget
            if frames == 1:
                raise (failure if is_pinned else error) from None
            frames = max(min(frames // 2, frames * budget // (budget + (error.short_bytes or 0))), 1)
            reason = "longer chunks do not fit"
            continue
        if failure and is_pinned:
            raise PlanError(f"{failure.message} `{FIELD}: {frames}` would fit.", FIELD)
        return plan


def _require_one_video(graph: Graph) -> None:
    for side, types in (("input", graph.inputs), ("result", graph.results)):
        if len(types) != 1 or not all(len(its.shape) == 5 and its.names[TIME] == "time" for its in types.values()):
            found = " and ".join(map(str, types.values()))
            raise PlanError(
                f"only a graph with one {side} of [N, T, H, W, C] runs in chunks, and here is {found}.", FIELD
            )
        if any(its.dtype for its in types.values()):
            raise PlanError(f"a video in chunks has the graph's `dtype`, and this {side} has its own.", FIELD)
    for inner in graph.distinct():
        if inner.state:
            raise PlanError("a graph's own `state` would change with every chunk. Leave one of them out.", FIELD)
        for node in (node for node in inner.nodes if isinstance(node.op, Primitive)):
            layer = node.op
            assert isinstance(layer, Primitive)
            sees_time = (
                any("time" in its.names for its in layer.inputs.values()) and layer.spec.kind not in _CAUSAL_KINDS
            )
            if sees_time or getattr(layer.spec, "dim", None) == "time":
                raise PlanError(f"`{node.name}` needs the whole video. Leave `{FIELD}` out.", FIELD)


def _efficient_frames(one_frame: Graph, context: Context) -> int:
    """It does not depend on the video's length, so neither does the DRAM that a chunk takes."""

    def results(graph: Graph) -> Iterator[TensorType]:
        for node in graph.nodes:
            yield from results(node.op) if isinstance(node.op, Graph) else [graph.types[node.results[0]]]

    made = list(results(one_frame))
    moved = 2 * VALUE_BYTES["bfloat16"] * sum(its.size for its in made) / context.mesh.chips
    frame_seconds = estimate.work_seconds(context.mesh.chip, programs=0, dram_bytes=moved)
    launch_seconds = PROGRAMS_PER_NODE * len(made) * estimate.PROGRAM_SECONDS
    return ceil(launch_seconds / (LAUNCH_SHARE * frame_seconds)) if made else 1


class _Planner:
    def __init__(self, whole: Graph, context: Context, lowering: Lowering, freedom: Freedom) -> None:
        self._whole, self._lowering, self._search = whole, lowering, Search(lowering, freedom)
        self._context = replace(context, next_layout="row_major")
        ((self._name, self.video),) = whole.inputs.items()
        wanted = module_input(wanted_input(whole, context, lowering.demands), whole.spec, context)
        self._given = wanted.made_whole(TIME)  # so that each chip can cut any chunk from it
        self._body = whole.spec.model_copy(update={"input_placement": None})

    def plan(self, frames: int, reason: str, is_pinned: bool, check: CheckFit) -> LayerPlan:
        length = self.video.shape[TIME]
        check(later := self._chunk(self.graph(frames, continues=True), None))
        first = self._chunk(self._first_graph(frames), later)
        count = (length - _frames(first)[0]) // frames
        ((name, result),) = self._whole.results.items()
        if _frames(first)[1] + count * _frames(later)[1] != result.shape[TIME]:
            raise PlanError("the chunks' frames do not add up to the video's. Leave it out.", FIELD)
        if _states(first) != _states(later):
            raise PlanError(
                "the first chunk would split its frames otherwise than the rest. Try another length.", FIELD
            )

        b = Builder(self._context, self._given, self._lowering.child, types=self._whole.inputs, is_module=True)
        b.describe(later.class_name, f"{later.summary} It runs in chunks of {frames} frames.")
        b.decide(FIELD, frames, reason, pinned=is_pinned)
        b.mix_in("video_support.Streamed")
        b.declare(names={"chunk": ""})
        b.constant("chunk_lengths", call("video_support.ChunkLengths", first=_frames(first), later=_frames(later)))
        spec = replace(later.outputs[0].spec, dirty=first.outputs[0].spec.dirty | later.outputs[0].spec.dirty)
        spec = spec.resized(TIME, result.shape[TIME])
        empty = call("runtime.allocate", MESH_DEVICE, spec.local, dtype_name(spec.dtype), layout_name(spec.layout))
        y = b.emit("allocate", empty, spec, name, programs=0)
        for title, method, plan, calls in (
            ("first_chunk", "self._run_first_chunk", first, 1),
            ("later_chunks", "self._run_later_chunks", later, count),
        ):
            b.call_in_loop(Child("chunk", title), plan, call(method, b.inputs[0], y), calls, *self._moves(plan))
        layout = self._whole.spec.output_layout or ("tile" if self._context.dtype == "bfloat8_b" else "row_major")
        y = route(b, y, asked_for(y.spec, None, layout, self._context, "output"))
        check(whole := b.finish("graph", later.purpose, [y], self._whole.results, {}))
        return whole

    def _moves(self, plan: LayerPlan) -> tuple[int, float, int]:
        """The programs, seconds and L1 of cutting a chunk out of the input, and of writing it into the result."""
        chunk, result = plan.inputs[0].spec, plan.outputs[0].spec
        moved = 2 * (chunk.bytes + result.bytes)
        seconds = estimate.work_seconds(self._context.mesh.chip, programs=2, dram_bytes=moved)
        return 2, seconds, 16 * on_chip.stream_l1_bytes(chunk, result)

    def graph(self, frames: int, *, continues: bool) -> tuple[Graph, Context]:
        context = replace(self._context, chunk="later" if continues else "first")
        graph = self._lowering.expander.module(self._body, {self._name: self.video.resized(TIME, frames)}, context)
        assert isinstance(graph, Graph)
        return graph, context

    def _first_graph(self, later: int) -> tuple[Graph, Context]:
        """It takes what is left over, and more if the graph drops that many frames."""
        length = self.video.shape[TIME]
        for frames in range((length - 1) % later + 1, length, later):
            with suppress(PlanError):
                return self.graph(frames, continues=False)
        return self.graph(length, continues=False)

    def _chunk(self, typed: tuple[Graph, Context], later: LayerPlan | None) -> LayerPlan:
        graph, context = typed

        def ending(name: str, inputs: object, made: TensorSpec) -> TensorSpec:
            if later:
                return later.outputs[0].spec.resized(TIME, made.shape[TIME]).soiled()
            made = replace(made, dtype=context.dtype, l1=None).in_layout("row_major")
            return asked_for(made, graph.spec.output_placement or "sharded", None, context, "output").made_whole(TIME)

        given = self._given.resized(TIME, graph.inputs[self._name].shape[TIME])
        return lower_graph(self._search.module(graph, (given,), context, later, ending), self._search)


def _frames(plan: LayerPlan) -> tuple[int, int]:
    return plan.inputs[0].spec.shape[TIME], plan.outputs[0].spec.shape[TIME]


def _states(plan: LayerPlan) -> set[tuple[str, Member]]:
    return {(path, its) for path, layer in plan.walk() for its in layer.members if its.name.endswith("_state")}
