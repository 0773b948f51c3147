"""The ttnn calls of one Llama-3.1-8B layer in Tenstorrent's tt_transformers, on a T3K opened as a 1x8 ring.

Shapes, dtypes, fidelities, memory and program configs are those that its attention.py, mlp.py, decoder.py,
distributed_norm.py, ccl.py and model_config.py give for this model. Weights are allocated and never filled.

Its `accuracy` settings have bfloat8_b weights and cache. Its `performance` settings also store the gate and up
projections as bfloat4_b, and multiply them at LoFi. All shapes here are one chip's.
"""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from math import ceil
from typing import Any

import torch
import ttnn

Tensor = Any

CHIPS, TILE = 8, 32
FEATURES, HEADS, KV_HEADS, HEAD_SIZE, HIDDEN = 4096, 32 // CHIPS, 8 // CHIPS, 128, 14336 // CHIPS
SHARD, QKV = FEATURES // CHIPS, (HEADS + 2 * KV_HEADS) * HEAD_SIZE
TOKENS, USERS = 2048, 32
POSITION = 1024  # of every user in a decode step
PAGE_SIZE, PAGES_PER_USER = 32, 64
MATMUL_ROWS = 1024  # prefill's matmuls take longer prompts as a batch of such parts

DRAM, BFLOAT8 = ttnn.DRAM_MEMORY_CONFIG, ttnn.bfloat8_b
E = ttnn.experimental


def prefill(mesh_device: Any, performance: bool = False) -> Callable[[], None]:
    """Of one prompt of 2,048 tokens. The residual stream is split by features, and gathered before each norm."""
    layer = _Layer(mesh_device, performance)
    stream = layer.allocate((1, 1, TOKENS, SHARD))
    tables = [layer.allocate((1, 1, rows, width)) for rows, width in (*[(TOKENS, HEAD_SIZE)] * 2, (TILE, TILE))]
    pages = layer.indices(torch.arange(TOKENS // PAGE_SIZE)[None])
    blocks = ttnn.MinimalMatmulConfig(
        M_block_size=8, K_block_size=8, N_block_size=8, compute_with_storage_grid_size=ttnn.CoreCoord(8, 8)
    )
    chunks = _attention_config(256)
    output_config, gate_config = _block_matmul(depth=2, columns=4), _block_matmul(depth=8, columns=7)

    def in_parts(x: Tensor) -> Tensor:
        return ttnn.reshape(x, (1, TOKENS // MATMUL_ROWS, MATMUL_ROWS, x.shape[-1]))

    def joined(x: Tensor) -> Tensor:
        return ttnn.reshape(x, (1, 1, TOKENS, x.shape[-1]))

    def attention(x: Tensor) -> Tensor:
        qkv = E.minimal_matmul(x, layer.qkv, config=blocks, compute_kernel_config=layer.hifi2)
        q, k, v = E.nlp_create_qkv_heads(qkv, num_heads=HEADS, num_kv_heads=KV_HEADS, transpose_k_heads=False)
        q, k = (E.rotary_embedding_llama(its, *tables, is_decode_mode=False) for its in (q, k))
        q, k, v = (ttnn.typecast(its, BFLOAT8) for its in (q, k, v))
        E.paged_fill_cache(layer.keys, k, pages, batch_idx=0)
        E.paged_fill_cache(layer.values, v, pages, batch_idx=0)
        heads = ttnn.transformer.scaled_dot_product_attention(
            q, k, v, is_causal=True, program_config=chunks, compute_kernel_config=layer.hifi4
        )
        attended = layer.gather(in_parts(E.nlp_concat_heads(heads)), DRAM)
        return joined(
            ttnn.linear(
                attended, layer.output, dtype=BFLOAT8, program_config=output_config, compute_kernel_config=layer.hifi2
            )
        )

    def mlp(x: Tensor) -> Tensor:
        hidden = layer.gated(in_parts(x), gate_config, DRAM)
        y = E.minimal_matmul(hidden, layer.down, config=blocks, compute_kernel_config=layer.hifi2_bfloat16)
        return layer.reduce_scatter(joined(y), DRAM)

    def forward() -> None:
        x = stream
        for half in (attention, mlp):
            x = ttnn.add(x, half(layer.norm(layer.gather(x, DRAM))), dtype=ttnn.bfloat16)

    return _warmed(forward)


def decode(mesh_device: Any, performance: bool = False) -> Callable[[], None]:
    """Of one token for each of 32 users. Activations stay in L1, and weights are sharded over the DRAM banks."""
    layer = _Layer(mesh_device, performance)
    residual, by_chip = _by_width(SHARD, 16), _by_width(FEATURES, CHIPS)
    stream = layer.allocate((1, 1, USERS, SHARD), memory=residual)
    # Queries and keys are rotated in one program, on separate cores, so the tables have each user twice.
    first_cores, last_cores, all_cores = (_by_user(*rows, HEAD_SIZE) for rows in ((0, 3), (4, 7), (0, 7)))
    cos, sin = (layer.allocate((1, 2 * USERS, 1, HEAD_SIZE), memory=all_cores) for _ in range(2))
    turn = layer.allocate((1, 1, 2 * USERS * TILE, TILE), memory=_by_user(0, 7, TILE))
    positions = layer.indices(torch.full((USERS,), POSITION))
    pages = layer.indices(torch.arange(USERS * PAGES_PER_USER).view(USERS, -1))
    output_config = ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig(
        compute_with_storage_grid_size=(8, 1),
        in0_block_w=16,
        out_subblock_h=1,
        out_subblock_w=2,
        per_core_M=1,
        per_core_N=2,
        fuse_batch=True,
        fused_activation=None,
        mcast_in0=True,
        allowed_worker_cores=_cores(0, 0),
    )
    in_l1 = ttnn.L1_WIDTH_SHARDED_MEMORY_CONFIG

    def attention(x: Tensor) -> Tensor:
        config = _bank_matmul(FEATURES, QKV, 32)
        qkv = ttnn.linear(x, layer.qkv, program_config=config, memory_config=in_l1, compute_kernel_config=layer.hifi2)
        q, k, v = E.nlp_create_qkv_heads_decode(
            ttnn.sharded_to_interleaved(qkv, ttnn.L1_MEMORY_CONFIG, ttnn.bfloat16),
            num_heads=HEADS,
            num_kv_heads=KV_HEADS,
            memory_config=ttnn.L1_HEIGHT_SHARDED_MEMORY_CONFIG,
        )
        q, k = ttnn.to_memory_config(q, first_cores), ttnn.to_memory_config(k, last_cores)
        q, k = E.rotary_embedding_llama_fused_qk(q, k, cos, sin, turn)
        E.paged_fused_update_cache(layer.keys, k, layer.values, v, update_idxs_tensor=positions, page_table=pages)
        heads = ttnn.transformer.paged_scaled_dot_product_attention_decode(
            q,
            layer.keys,
            layer.values,
            pages,
            cur_pos_tensor=positions,
            program_config=_attention_config(0),
            memory_config=DRAM,
            compute_kernel_config=layer.hifi2,
        )
        attended = E.nlp_concat_heads_decode(ttnn.to_memory_config(heads, first_cores), num_heads=HEADS)
        _, y = E.all_gather_matmul_async(
            ttnn.to_memory_config(attended, by_chip),
            layer.output,
            persistent_output_buffer=None,
            all_gather_core_grid_offset=(0, 4),
            memory_config_ag=by_chip,
            memory_config_mm=residual,
            program_config=output_config,
            compute_kernel_config=layer.hifi2,
            **layer.collective("gather"),
        )
        return ttnn.to_memory_config(y, residual)

    def mlp(x: Tensor) -> Tensor:
        y = ttnn.linear(
            layer.gated(x, _bank_matmul(FEATURES, HIDDEN, 8), in_l1),
            layer.down,
            dtype=ttnn.bfloat16,
            program_config=_bank_matmul(HIDDEN, FEATURES, 8),
            memory_config=in_l1,
            compute_kernel_config=layer.hifi2_bfloat16,
        )
        return layer.reduce_scatter(y, residual)

    def forward() -> None:
        x = stream
        for half, cores in ((attention, 32), (mlp, 8)):
            config = ttnn.LayerNormShardedMultiCoreProgramConfig(
                compute_with_storage_grid_size=(8, cores // 8),
                subblock_w=4,
                block_h=1,
                block_w=FEATURES // cores // TILE,
                inplace=False,
            )
            normed = layer.norm(layer.gather(x, _by_width(FEATURES, cores)), program_config=config)
            x = ttnn.add(x, half(normed), memory_config=residual)

    return _warmed(forward)


class _Layer:
    """The weights, the cache and the calls that both modes have."""

    def __init__(self, device: Any, performance: bool) -> None:
        self.device = device
        self.qkv, self.down = self._in_banks(FEATURES, QKV), self._in_banks(HIDDEN, FEATURES)
        self.gate, self.up = (
            self._in_banks(FEATURES, HIDDEN, ttnn.bfloat4_b if performance else BFLOAT8) for _ in "gu"
        )
        self.output = self.allocate((1, 1, FEATURES, SHARD), BFLOAT8)  # column-parallel
        self.gamma = self.allocate((1, 1, FEATURES // TILE, TILE), layout=ttnn.ROW_MAJOR_LAYOUT)
        cache = (USERS * PAGES_PER_USER, KV_HEADS, PAGE_SIZE, HEAD_SIZE)
        self.keys, self.values = self.allocate(cache, BFLOAT8), self.allocate(cache, BFLOAT8)

        self.hifi4 = _compute("HiFi4", fp32=True)
        self.hifi2, self.hifi2_exact = _compute("HiFi2", fp32=True, approximate=True), _compute("HiFi2", fp32=True)
        self.hifi2_bfloat16 = _compute("HiFi2", fp32=False)
        self.gate_compute = _compute("LoFi", fp32=False) if performance else self.hifi2_bfloat16

        semaphore = partial(ttnn.create_global_semaphore, device, _cores(0, 7), 0)
        sizes = {"gather": 2, "reduce_scatter": 3, "barrier": 1}
        self._banks = {name: cycle([[semaphore() for _ in range(size)] for _ in "ab"]) for name, size in sizes.items()}

    def allocate(
        self, shape: tuple[int, ...], dtype: Any = ttnn.bfloat16, layout: Any = ttnn.TILE_LAYOUT, memory: Any = DRAM
    ) -> Tensor:
        return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), dtype, layout, self.device, memory)

    def indices(self, values: torch.Tensor) -> Tensor:
        mapper = ttnn.ReplicateTensorToMesh(self.device)
        return ttnn.from_torch(values.int(), ttnn.int32, device=self.device, mesh_mapper=mapper)

    def norm(self, x: Tensor, **options: Any) -> Tensor:
        return ttnn.rms_norm(x, epsilon=1e-5, weight=self.gamma, compute_kernel_config=self.hifi2_exact, **options)

    def gated(self, x: Tensor, config: Any, memory: Any) -> Tensor:
        gate, up = (
            ttnn.linear(x, weight, program_config=config, memory_config=memory, compute_kernel_config=self.gate_compute)
            for weight in (self.gate, self.up)
        )
        silu = [ttnn.UnaryOpType.SILU]
        return ttnn.mul(gate, up, input_tensor_a_activations=silu, dtype=BFLOAT8, memory_config=gate.memory_config())

    def gather(self, x: Tensor, memory: Any) -> Tensor:
        return E.all_gather_async(x, persistent_output_buffer=None, memory_config=memory, **self.collective("gather"))

    def reduce_scatter(self, x: Tensor, memory: Any) -> Tensor:
        return E.reduce_scatter_minimal_async(
            x,
            persistent_output_buffers=None,
            memory_config=memory,
            intermediate_memory_config=DRAM,
            **self.collective("reduce_scatter"),
        )

    def collective(self, bank: str) -> dict[str, Any]:
        return {
            "dim": 3,
            "multi_device_global_semaphore": next(self._banks[bank]),
            "barrier_semaphore": next(self._banks["barrier"])[0],
            "topology": ttnn.Topology.Ring,
            **{"num_links": 1, "chunks_per_sync": 10, "num_workers_per_link": 2, "num_buffers_per_channel": 2},
        }

    def _in_banks(self, inputs: int, outputs: int, dtype: Any = BFLOAT8) -> Tensor:
        banks = self.device.dram_grid_size().x
        grid = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(banks - 1, 0))})
        shard = ttnn.ShardSpec(grid, (inputs, ceil(outputs / banks / TILE) * TILE), ttnn.ShardOrientation.ROW_MAJOR)
        memory = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.WIDTH_SHARDED, ttnn.BufferType.DRAM, shard)
        return self.allocate((1, 1, inputs, outputs), dtype, memory=memory)


def _warmed(forward: Callable[[], None]) -> Callable[[], None]:
    forward()
    return forward


def _compute(fidelity: str, *, fp32: bool, approximate: bool = False) -> Any:
    return ttnn.WormholeComputeKernelConfig(
        math_fidelity=getattr(ttnn.MathFidelity, fidelity),
        math_approx_mode=approximate,
        fp32_dest_acc_en=fp32,
        packer_l1_acc=True,
    )


def _attention_config(chunk: int) -> Any:
    return ttnn.SDPAProgramConfig(
        compute_with_storage_grid_size=(8, 8), q_chunk_size=chunk, k_chunk_size=chunk, exp_approx_mode=False
    )


def _block_matmul(*, depth: int, columns: int) -> Any:
    """Each core has four tiles of rows and `columns` tiles of columns."""
    return ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(
        compute_with_storage_grid_size=(8, 8),
        in0_block_w=depth,
        out_subblock_h=1,
        out_subblock_w=_largest_divisor(columns, 4),
        per_core_M=MATMUL_ROWS // TILE // 8,
        per_core_N=columns,
        transpose_mcast=False,
        fused_activation=None,
        fuse_batch=False,
    )


def _bank_matmul(inputs: int, outputs: int, cores: int) -> Any:
    """A core beside each DRAM bank multiplies that bank's columns. `cores` hold the input and the result."""
    return ttnn.MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig(
        in0_block_w=_largest_divisor(inputs // TILE // cores, 8), per_core_M=1, per_core_N=ceil(outputs / TILE / cores)
    )


def _largest_divisor(number: int, limit: int) -> int:
    return max(size for size in range(1, limit + 1) if number % size == 0)


def _cores(first_row: int, last_row: int) -> Any:
    return ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, first_row), ttnn.CoreCoord(7, last_row))})


def _in_l1(layout: Any, cores: Any, width: int) -> Any:
    shard = ttnn.ShardSpec(cores, (TILE, width), ttnn.ShardOrientation.ROW_MAJOR)
    return ttnn.MemoryConfig(layout, ttnn.BufferType.L1, shard)


def _by_width(features: int, cores: int) -> Any:
    return _in_l1(ttnn.TensorMemoryLayout.WIDTH_SHARDED, _cores(0, cores // 8 - 1), features // cores)


def _by_user(first_row: int, last_row: int, width: int) -> Any:
    return _in_l1(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, _cores(first_row, last_row), width)
