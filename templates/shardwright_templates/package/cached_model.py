"""The device's side of a generated language model: its KV cache, and the inputs and results of `forward`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch
import ttnn

from ._runtime import Case, Unplanned, upload, width_sharded
from ._runtime.layer import LayerMixin
from .candidates import CANDIDATES, NO_LOGIT, PIECE
from .causal_lm import TIED, require_tied, require_tied_files, text_model
from .paging import Pages

SKIP = -1  # as a user's offset, or as a page to fill

Results = Mapping[str, ttnn.Tensor]
Read = Callable[[Results, Sequence[int]], tuple[torch.Tensor, ...]]  # what the host wants of some rows


def height_sharded(*, grid: tuple[int, int], shard: tuple[int, int]) -> ttnn.MemoryConfig:
    """L1 of a rectangle of (columns, rows) cores, each with one shard of (height, width)."""
    spec = width_sharded(grid=grid, shard=shard).shard_spec
    return ttnn.MemoryConfig(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, spec)


class CachedModel(LayerMixin):
    layers: Any

    def __init__(self, mesh_device: ttnn.MeshDevice, ccl_manager: Any = None) -> None:
        super().__init__(mesh_device, ccl_manager)
        self.stop_tokens, self.pad_token = self.SETTINGS["stop_tokens"], self.SETTINGS["pad_token"]
        self._decode_case, *self._prefill_cases = self.CASES
        self._inputs = {id(case): self.resident(_input_buffers, case, mesh_device) for case in self.CASES}
        self._callers_pages: int | None = None
        # It goes with the cache, when the weights are deallocated.
        self._pages = self.resident(self._new_book)

    @classmethod
    def from_torch(cls, module: Any, mesh_device: ttnn.MeshDevice, ccl_manager: Any = None) -> Any:
        """`module` is transformers' causal language model. Its stop tokens replace those of the manifest."""
        model = super().from_torch(text_model(module, cls.SETTINGS["embedding_scale"]), mesh_device, ccl_manager)
        if config := getattr(module, "generation_config", None):
            model.stop_tokens = () if config.eos_token_id is None else config.eos_token_id
            model.pad_token = config.pad_token_id
        return model

    @classmethod
    def from_checkpoint(
        cls, path: str | Path, mesh_device: ttnn.MeshDevice, ccl_manager: Any = None, **options: Any
    ) -> Any:
        """`path` is the model's folder, or a file in it. `options` are `prefix` and `allow_extra`."""
        if cls.SETTINGS["tied"]:
            shape = cls.SETTINGS["vocabulary"], cls.SETTINGS["features"]
            require_tied_files(Path(path), shape, options.get("prefix"))
        return super().from_checkpoint(path, mesh_device, ccl_manager, **options)

    def as_torch(self, *others: Any, **options: Any) -> NoReturn:
        raise TypeError("a language model takes torch's tensors as it is. Call its `generate`, `prefill` or `decode`.")

    @property
    def kv_cache(self) -> list[tuple[ttnn.Tensor, ttnn.Tensor]]:
        """Each layer's keys and values: on each chip [pages, its KV heads, page size, padded head size]."""
        return [(layer.self_attn.keys_state(), layer.self_attn.values_state()) for layer in self.layers]

    def new_cache(self, pages: int) -> list[tuple[ttnn.Tensor, ttnn.Tensor]]:
        """Zeros in the form of `kv_cache`, which belong to the caller."""
        self._require_pages(pages)

        def zeros(layer: Any) -> ttnn.Tensor:
            values = torch.zeros(pages, *self._page_shape(layer), dtype=torch.bfloat16)
            return upload(
                values, self.mesh_device, split=(None, None), dtype=self._cache_dtype, layout=ttnn.TILE_LAYOUT
            )

        return [(zeros(layer), zeros(layer)) for layer in self.layers]

    def use_cache(self, cache: Sequence[Sequence[ttnn.Tensor]]) -> None:
        """Uses the caller's tensors from now on, and never frees them. Their values must all be finite."""
        if len(cache) != len(self.layers) or any(len(pair) != 2 for pair in cache):
            raise Unplanned(f"a cache is {len(self.layers)} pairs of keys and values, as `new_cache` makes them.")
        tensors = [tensor for pair in cache for tensor in pair]
        for index, tensor in enumerate(tensors):
            self._require_on_mesh(tensor)
            shape = (tensors[0].shape[0], *self._page_shape(self.layers[index // 2]))
            form = (tuple(tensor.shape), tensor.dtype, tensor.layout, tensor.memory_config())
            if form != (shape, self._cache_dtype, ttnn.TILE_LAYOUT, ttnn.DRAM_MEMORY_CONFIG):
                wanted = f"{list(shape)} {self.SETTINGS['cache_dtype']} tiles in DRAM"
                raise Unplanned(
                    f"the keys and values of layer {index // 2} must be {wanted}, as `new_cache` makes them."
                )
        if len({tensor.buffer_unique_id() for tensor in tensors}) < len(tensors):
            raise Unplanned("this cache has one tensor twice. Each layer needs its own keys and values.")
        self._require_pages(tensors[0].shape[0])
        for layer, pair in zip(self.layers, cache, strict=True):
            for name, tensor in zip(("keys_state", "values_state"), pair, strict=True):
                getattr(layer.self_attn, name).borrow(tensor)
        self._callers_pages = tensors[0].shape[0]
        self._pages.release()

    def idle_inputs(self, case: Case) -> list[ttnn.Tensor]:
        """Arguments of `forward` that change nothing in the cache. Memory as it is found would be no valid indices."""
        skipped = "offsets" if case.mode == "decode" else "new_pages"
        return [
            _upload(spread, torch.full(spread.local, SKIP if name == skipped else 0), self.mesh_device)
            for name, spread in case.inputs.items()
        ]

    def warm_up(self) -> None:
        """Calls every case once, and leaves the cache as it is."""
        for case in self.CASES:
            self._inputs[id(case)]()
            inputs = self.idle_inputs(case)
            for tensor in (*self.run_case(case, *inputs), *inputs):
                ttnn.deallocate(tensor)

    @property
    def _book(self) -> Pages:
        book: Pages = self._pages()
        return book

    @property
    def _cache_dtype(self) -> ttnn.DataType:
        return getattr(ttnn, self.SETTINGS["cache_dtype"])

    def _page_shape(self, layer: Any) -> tuple[int, ...]:
        """A pin can give one layer more heads of padding than the others."""
        heads = layer.self_attn.heads
        return heads.kv_heads_per_chip, self.SETTINGS["page_size"], heads.padded_head_dim

    def _new_book(self) -> Pages:
        return Pages(self._callers_pages or self.SETTINGS["cache_pages"], self.SETTINGS["page_size"])

    def _require_pages(self, pages: int) -> None:
        if pages < (width := self._decode_case.inputs["pages"].shape[1]):
            raise Unplanned(f"ttnn needs a cache of {width} pages at least, as many as a page table has entries.")

    def _read(self, state_dict: Mapping[str, torch.Tensor], strict: bool) -> Any:
        if self.SETTINGS["tied"]:
            require_tied(*map(state_dict.get, TIED))
        return super()._read(state_dict, strict)

    def _prefill(self, prompt: Sequence[int], pages: Sequence[int], read: Read) -> tuple[torch.Tensor, ...]:
        """In chunks of the longest bucket, and the rest in the shortest that holds it."""
        size, longest = self.SETTINGS["page_size"], self._prefill_cases[-1].input.shape[1]
        for start in range(0, len(prompt), longest):
            chunk = prompt[start : start + longest]
            case = next(case for case in self._prefill_cases if case.input.shape[1] >= len(chunk))
            with self._called(
                case,
                tokens=[chunk],
                positions=[[self._rotary_row(place, len(prompt)) for place in range(start, start + len(chunk))]],
                offsets=[[start]],
                pages=[pages],
                new_pages=[pages[start // size :]],
                picks=[[len(chunk) - 1]],
            ) as results:
                if start + longest >= len(prompt):
                    return read(results, [0])
        raise AssertionError("a prompt has a token at least")

    def _step(self, steps: Mapping[int, tuple[int, int, Sequence[int]]], read: Read) -> tuple[torch.Tensor, ...]:
        """`steps` has the token, its position and the pages of each row that takes part."""
        tokens, places, tables = zip(*(steps.get(row, (0, SKIP, ())) for row in range(max(steps) + 1)), strict=True)
        positions = [[self._rotary_row(max(place, 0), place + 1)] for place in places]
        with self._called(
            self._decode_case, tokens=[tokens], positions=positions, offsets=[places], pages=tables, new_pages=tables
        ) as results:
            return read(results, list(steps))

    def _rotary_row(self, position: int, length: int) -> int:
        """With LongRoPE, the tables have the rows of long sequences after those of short ones."""
        short: int = self.SETTINGS["short_context"] or 0
        return position + short if length > short else position

    @contextmanager
    def _called(self, case: Case, **rows: Sequence[Sequence[int]]) -> Iterator[Results]:
        """The inputs keep their addresses, and only those that have changed are uploaded."""
        buffers, held = self._inputs[id(case)]()
        for name, spread in case.inputs.items():
            is_skipped = name == ("offsets" if case.mode == "decode" else "new_pages")
            values = torch.full(spread.shape, SKIP if is_skipped else 0, dtype=torch.int32)
            for place, row in enumerate(rows.get(name, ())):
                values[place, : len(row)] = torch.tensor(row, dtype=torch.int32)
            if name not in held or not torch.equal(held[name], values):
                ttnn.copy_host_to_device_tensor(_upload(spread, values, self.mesh_device, on_host=True), buffers[name])
                held[name] = values
        results = dict(zip(case.outputs, self.run_case(case, *buffers.values()), strict=True))
        try:
            yield results
        finally:
            for tensor in results.values():
                ttnn.deallocate(tensor)

    def _rows(self, results: Results, name: str, rows: Sequence[int]) -> torch.Tensor:
        return self._decode_case.outputs[name].download(results[name], self.MESH.shape)[0].float()[list(rows)]

    def _logits(self, results: Results, rows: Sequence[int]) -> tuple[torch.Tensor]:
        return (self._rows(results, "logits", rows),)

    def _choices(self, results: Results, rows: Sequence[int], reach: float) -> tuple[torch.Tensor, torch.Tensor]:
        """Logits with their tokens, among which are the `reach` largest. Only for many are all of them read."""
        if reach > CANDIDATES:
            logits = self._rows(results, "logits", rows)
            return logits, torch.arange(logits.shape[1]).expand_as(logits)
        best, outputs = self._rows(results, "best", rows), self._decode_case.outputs
        place, share, per_chip = torch.arange(best.shape[1]), outputs["logits"].local[-1], outputs["best"].local[-1]
        starts = place // per_chip * share + place % per_chip // CANDIDATES * PIECE
        return best.where(best > NO_LOGIT / 2, -math.inf), self._rows(results, "best_ids", rows).long() + starts


def _input_buffers(case: Case, device: ttnn.MeshDevice) -> tuple[dict[str, ttnn.Tensor], dict[str, torch.Tensor]]:
    """With what each was last given."""
    return dict(zip(case.inputs, case.allocate_inputs(device), strict=True)), {}


def _upload(spread: Any, values: torch.Tensor, device: ttnn.MeshDevice, *, on_host: bool = False) -> ttnn.Tensor:
    form = {"dtype": spread.dtype, "layout": spread.layout, "memory_config": None if on_host else spread.memory_config}
    return upload(values.int().reshape(spread.local), device, split=(None, None), **form)
