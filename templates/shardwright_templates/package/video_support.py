"""For layers on videos: their weights and tables, and running them in chunks."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import torch
import ttnn

from ._runtime import Spread, Unplanned, members, pad_to, upload
from ._runtime.layer import LayerMixin

TIME = 1


class ChunkLengths(NamedTuple):
    """The frames that a chunk takes, and those that it gives."""

    first: tuple[int, int]
    later: tuple[int, int]


class Streamed(LayerMixin):
    """A causal layer that runs in chunks, and carries the frames that its convolutions need from one to the next.

    `forward` takes a whole video. `step` takes the next chunk of a video of any length, which `reset()` begins.
    """

    chunk: Any
    chunk_lengths: ChunkLengths
    _has_begun = False
    _is_interrupted = False  # a later chunk failed, so only some of the carried frames are new
    _is_of_forward = False  # the carried frames are those of a whole video

    def reset(self) -> None:
        """The next `step` begins a new video."""
        self._has_begun = self._is_interrupted = self._is_of_forward = False

    def warm_up(self) -> None:
        """Also for `step`. The next one begins a new video."""
        super().warm_up()
        self.reset()
        for _ in self.chunk_lengths:
            ttnn.deallocate(self.step(self._next_input.allocate(self.mesh_device), free_input=True))
        self.reset()

    @property
    def next_frames(self) -> int:
        """How many frames the next `step` takes."""
        return self._next_input.shape[TIME]

    def shard_chunk(self, frames: torch.Tensor) -> ttnn.Tensor:
        """As `shard_input`, for the next `step`."""
        if not isinstance(frames, torch.Tensor):
            raise Unplanned(f"`shard_chunk` takes a torch tensor, and got {type(frames).__name__}.")
        if tuple(frames.shape) != self._next_input.shape:
            raise self._not_next(str(list(frames.shape)))
        return self._next_input.upload(frames, self.mesh_device)

    def step(self, frames: ttnn.Tensor, *, free_input: bool = False) -> ttnn.Tensor:
        """The result for the next `next_frames` frames."""
        self._require_on_mesh(frames)
        if self._is_of_forward:
            raise Unplanned(f"{self._title} carries the frames of its last `forward`. Call `reset()` before `step`.")
        if not (self._next_input.holds(frames) and self._next_input.agrees_with(frames)):
            raise self._not_next(f"{list(frames.shape)} on each chip")
        return self._run_chunk(frames, free_input=free_input)

    def gather_chunk(self, result: ttnn.Tensor) -> torch.Tensor:
        """As `gather_output`, for a result of `step`."""
        self._require_on_mesh(result)
        rows = replace(self.CASES[0].output, dtype=result.dtype, layout=ttnn.ROW_MAJOR_LAYOUT)
        for spread in (_with_frames(rows, frames) for _, frames in self.chunk_lengths):
            if spread.holds(result):
                return spread.download(result, self.MESH.shape)
        raise Unplanned(f"no `step` of {self._title} gives {list(result.shape)} on each chip.")

    @property
    def _next_input(self) -> Spread:
        return _with_frames(self.CASES[0].input, self.chunk_lengths[self._has_begun][0])

    def _not_next(self, given: str) -> Unplanned:
        place = "later" if self._has_begun else "first"
        return Unplanned(
            f"{self._title} takes {list(self._next_input.shape)} as a video's {place} chunk, and got {given}. "
            "Pass `next_frames` frames through `shard_chunk`, with channels last. `reset()` begins a new video."
        )

    def _run_chunk(self, frames: ttnn.Tensor, *, free_input: bool) -> ttnn.Tensor:
        layers = [layer for _, layer in members.generated_layers(self.chunk)]
        if self._is_interrupted:
            raise Unplanned(f"{self._title} failed within a chunk, and cannot go on. Call `reset()`, and begin again.")
        if self._has_begun and not all(layer._residents.has_state() for layer in layers):
            raise Unplanned(f"{self._title} has lost its carried frames with its weights. Call `reset()` first.")
        for layer in layers:
            layer._continues_video = self._has_begun
        self._is_interrupted = self._has_begun
        result = self.chunk(frames, free_input=free_input)
        self._has_begun, self._is_interrupted = True, False
        return result

    def _run_first_chunk(self, video: ttnn.Tensor, result: ttnn.Tensor) -> None:
        self.reset()
        self._is_of_forward = True
        self._run_part(video, 0, result, 0)

    def _run_later_chunks(self, video: ttnn.Tensor, result: ttnn.Tensor) -> None:
        (start, place), (step, made) = self.chunk_lengths
        for index, first in enumerate(range(start, video.shape[TIME], step)):
            self._run_part(video, first, result, place + index * made)

    def _run_part(self, video: ttnn.Tensor, start: int, result: ttnn.Tensor, place: int) -> None:
        batch, length, *rest = video.shape
        if self.next_frames == length:  # a slice of it all would be the tensor itself
            made = self._run_chunk(video, free_input=False)
        else:
            frames = ttnn.slice(video, (0, start, 0, 0, 0), (batch, start + self.next_frames, *rest))
            made = self._run_chunk(frames, free_input=True)
        batch, frames, *rest = made.shape
        ttnn.experimental.slice_write(made, result, (0, place, 0, 0, 0), (batch, place + frames, *rest), (1,) * 5)
        ttnn.deallocate(made)


def _with_frames(spread: Spread, frames: int) -> Spread:
    shape, local = ((sizes[0], frames, *sizes[2:]) for sizes in (spread.shape, spread.local))
    return replace(spread, shape=shape, local=local)


def conv3d_matrix(
    weight: torch.Tensor, *, outputs: int, block: int, groups: int = 1, chips: int = 1, shard: int | None = None
) -> torch.Tensor:
    """torch's weight as conv3d takes it: rows run over blocks of input channels, then taps, then a block's channels.

    Each of `chips` takes `shard` input channels, padded to whole blocks.
    """
    weight = weight.flatten(2)
    if groups > 1:
        own = torch.eye(groups, dtype=weight.dtype, device=weight.device)[:, None, :, None, None]
        weight = (weight.unflatten(0, (groups, -1, 1)) * own).flatten(2, 3).flatten(0, 1)
    taps, shard = weight.shape[2], shard or weight.shape[1]
    shards = pad_to(weight, (outputs, chips * shard, taps)).reshape(outputs, chips, shard, taps)
    blocks = pad_to(shards, (outputs, chips, shard + -shard % block, taps)).reshape(outputs, -1, block, taps)
    return blocks.permute(1, 3, 2, 0).reshape(-1, outputs)


def selection(
    device: ttnn.MeshDevice, *, sizes: Sequence[int], order: Sequence[int], repeats: int, dtype: ttnn.DataType
) -> ttnn.Tensor:
    """The matrix that repeats each channel, views them as `sizes`, and permutes those dims by `order`."""
    sources = torch.arange(prod(sizes)).reshape(*sizes).permute(*order).flatten() // repeats
    matrix = torch.arange(prod(sizes) // repeats)[:, None] == sources
    return upload(matrix.bfloat16(), device, split=(None, None), dtype=dtype, layout=ttnn.TILE_LAYOUT)
