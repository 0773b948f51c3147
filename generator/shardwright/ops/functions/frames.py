"""Functions along a video's time: dropping frames, and what a chunk of a longer video allows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType, dim_name
from shardwright.ops.functions.cutting import Slice
from shardwright.ops.functions.function import Operands, in_dram
from shardwright.ops.movement import reshard_obstacle, slice_reshard
from shardwright.steps.builder import Builder
from shardwright.steps.context import Chunk, Context
from shardwright.steps.records import Value
from shardwright.target.hardware import round_up
from shardwright.target.placement import TensorSpec

_TIME = 1


def for_frames(call: FunctionCall, chunk: Chunk | None) -> FunctionCall:
    """The call as it applies to a whole video, or to a chunk of one."""
    videos = [its for its in call.operands if "time" in its.names]
    if not any(_names_time(its, call["dim"]) for its in videos):
        return call
    start = call["start"] or 0
    is_slice = call.name == "slice" and len(call.operands) == 1 and _is_video(call.operands[0])
    if chunk and not (is_slice and call["stop"] is None and isinstance(start, int) and start >= 0):
        raise PlanError(
            f"this `{call.name}` needs the whole video. In chunks, only `slice(x, time, start)` may work along time, "
            "to drop the first frames. Leave `chunk_frames` out."
        )
    options = dict(call.options) | ({"start": 0} if chunk == "later" else {})
    return replace(call, name="slice_frames", options=tuple(options.items())) if is_slice else call


def require_frames_apart(call: FunctionCall) -> None:
    """Of a call in a chunk, once its results are known."""
    if call.held and call.held.type.sizes.get("time", 1) > 1:
        message = f"`{call.held.name}` has a value for each frame of the whole video, so it cannot run in chunks."
        raise PlanError(f"{message} Leave `chunk_frames` out.")
    takes_video = any("time" in its.names for its in call.operands)
    if takes_video and call.name == "rearrange":
        raise PlanError("`rearrange` may mix a video's frames, so it cannot run in chunks. Leave `chunk_frames` out.")
    if takes_video and call.name != "to_frames" and not all(map(_is_video, call.results)):
        raise PlanError(f"`{call.name}` here gives no video, so it cannot run in chunks. Leave `chunk_frames` out.")


def _is_video(its_type: TensorType) -> bool:
    return len(its_type.shape) == 5 and its_type.names[_TIME] == "time"


def _names_time(its_type: TensorType, dims: object) -> bool:
    def is_time(dim: object) -> bool:
        position = its_type.names.index("time")
        return dim_name(dim) == "time" if isinstance(dim, str) else dim in (position, position - len(its_type.shape))

    return any(map(is_time, dims if isinstance(dims, tuple) else [dims]))


class SliceFrames(Slice):
    """Where time is split, only the frames that change chips are sent, if ttnn's op for that is sound."""

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        x = in_dram(given[0], context)
        if call.results == call.operands:
            yield (x,)
            return
        rows = x.in_layout("row_major")
        if not reshard_obstacle(rows, self._recut(call, rows), _TIME, self._kept(call).start, context.mesh.chip.arch):
            yield (rows,)
        yield from super().strategies(call, given, context)

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,) = operands
        if call.results == call.operands:
            return [x]
        if x.spec.axes(_TIME):
            return [slice_reshard(b, x, self._recut(call, x.spec), _TIME, self._kept(call).start)]
        return super().lower(b, call, operands)

    def _recut(self, call: FunctionCall, x: TensorSpec) -> TensorSpec:
        frames = len(self._kept(call))
        return x.resized(_TIME, frames, round_up(frames, x.chips(_TIME)))
