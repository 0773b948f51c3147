"""The ttnn calls of Tenstorrent's tt_dit for one double block of FLUX.1 at 1024x1024, on 2x4 of a T3K.

Axis 0 splits the image's tokens and axis 1 the features. Neither wraps around, and tt_dit fuses a matmul with a
collective only on a ring, so here it fuses none. Tensors are allocated and never filled: only the calls count.

`block` follows what its FLUX.1 pipeline runs: `blocks/transformer_block.py` and `blocks/attention.py`.
`newest_block` follows their `_opt` twins, which it wrote for FLUX.2, at the same sizes, with all options that help.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import cycle

import ttnn

MESH_SHAPE, SEQUENCE_AXIS, TENSOR_AXIS = (2, 4), 0, 1
TOKENS, PROMPT_TOKENS, FEATURES, HIDDEN, HEAD_DIM = 4096, 512, 3072, 12288, 128
SHARD, HIDDEN_SHARD = (size // MESH_SHAPE[TENSOR_AXIS] for size in (FEATURES, HIDDEN))
HEADS = SHARD // HEAD_DIM  # on a chip
EPS = 1e-6
LINE = {"topology": ttnn.Topology.Linear}


def block(mesh_device: ttnn.MeshDevice) -> Callable[[], None]:
    return _warm(_Flux1Block(mesh_device, PROMPT_TOKENS).forward)


def newest_block(mesh_device: ttnn.MeshDevice) -> Callable[[], None]:
    return _warm(_Flux2Block(mesh_device, PROMPT_TOKENS // MESH_SHAPE[SEQUENCE_AXIS]).forward)


def _warm(forward):
    forward()
    return forward


class _Chips:
    """Weights, and the semaphores and persistent buffers that tt_dit's `CCLManager` hands out in turn."""

    def __init__(self, device):
        assert tuple(device.shape) == MESH_SHAPE, device.shape
        self.device, self.grid = device, device.compute_with_storage_grid_size()
        self.tensor = cache(lambda name, *shape: self.empty(shape))
        self._turns = {}

    def empty(self, shape, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT):
        return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), dtype, layout, self.device, ttnn.DRAM_MEMORY_CONFIG)

    def in_turn(self, key, make):
        if key not in self._turns:
            self._turns[key] = cycle([make(), make()])
        return next(self._turns[key])

    def semaphores(self, axis, count=2):
        cores = ttnn.num_cores_to_corerangeset(self.grid.x * self.grid.y, self.grid)
        create = partial(ttnn.create_global_semaphore, self.device, cores, 0)
        return self.in_turn((axis, count), lambda: [create() for _ in range(count)])

    def gather_buffer(self, x, dim, axis, role=""):
        shape = list(x.shape)
        shape[dim] *= MESH_SHAPE[axis]
        return self.in_turn((role, *shape), partial(self.empty, shape))

    def compute(self, fidelity, **options):
        fidelity = getattr(ttnn.MathFidelity, fidelity)
        options = {"math_approx_mode": False, "fp32_dest_acc_en": True, "packer_l1_acc": False, **options}
        return ttnn.init_device_compute_kernel_config(self.device.arch(), math_fidelity=fidelity, **options)

    def gather(self, x):
        is_long = x.shape[2] > 512
        return ttnn.experimental.all_gather_async(
            x,
            persistent_output_buffer=self.gather_buffer(x, 3, TENSOR_AXIS),
            dim=3,
            multi_device_global_semaphore=self.semaphores(TENSOR_AXIS),
            cluster_axis=TENSOR_AXIS,
            num_links=1,
            chunks_per_sync=16 if is_long else 10,
            num_workers_per_link=3 if is_long else 2,
            num_buffers_per_channel=2,
            **LINE,
        )

    def reduce_scatter(self, x):
        rows = x.shape[2]
        shapes = ((2, 1, rows, FEATURES), (1, 1, rows, SHARD))
        return ttnn.experimental.reduce_scatter_minimal_async(
            x,
            persistent_output_buffers=self.in_turn(shapes, lambda: list(map(self.empty, shapes))),
            dim=3,
            multi_device_global_semaphore=self.semaphores(TENSOR_AXIS, 3),
            cluster_axis=TENSOR_AXIS,
            num_links=1,
            chunks_per_sync=2,
            num_workers_per_link=2,
            num_buffers_per_channel=2,
            **LINE,
        )

    def linear(self, name, x, outputs, *operands, op=ttnn.experimental.minimal_matmul, **options):
        """Its table of blocks for 8x8 cores has none of these shapes, so each gets the default."""
        rows, inputs = x.padded_shape[2], x.shape[3]
        config = ttnn.MinimalMatmulConfig(
            M_block_size=8 if rows >= 8 * ttnn.TILE_SIZE else 2,
            K_block_size=8,
            N_block_size=8,
            subblock_h=2,
            subblock_w=2,
            compute_with_storage_grid_size=self.grid,
        )
        return op(
            x,
            self.tensor(f"{name}.weight", inputs, outputs),
            *operands,
            bias_tensor=self.tensor(f"{name}.bias", 1, outputs),
            config=config,
            compute_kernel_config=self.compute("HiFi2", packer_l1_acc=True),
            **options,
        )


class _Flux1Block:
    CHUNKS = (128, 512)

    def __init__(self, device, prompt_rows):
        self.chips = _Chips(device)
        self.rows = {"image": TOKENS // MESH_SHAPE[SEQUENCE_AXIS], "prompt": prompt_rows}
        self.reciprocals = self.chips.empty((1, 1, 1, SHARD), ttnn.float32, ttnn.ROW_MAJOR_LAYOUT)

    def forward(self):
        """The pipeline applies the time embedding's SiLU once for all blocks, so it is not here."""
        chips = self.chips
        streams = {name: chips.tensor(name, 1, 1, rows, SHARD) for name, rows in self.rows.items()}
        vectors = {name: self.modulation(name) for name in streams}
        heads = [self.heads(name, self.normed(x, *vectors[name][:2])) for name, x in streams.items()]
        for (name, x), attended in zip(streams.items(), self.attend(*heads), strict=True):
            _, _, gate, shift, scale, mlp_gate = vectors[name]
            joined = ttnn.unsqueeze(ttnn.transformer.concatenate_heads(attended), 0)
            x = self.projected_onto(x, gate, name, chips.gather(joined))
            activation = ttnn.UnaryOpType.GELU_TANH
            hidden = chips.linear(f"{name}.up", self.normed(x, shift, scale), HIDDEN_SHARD, fused_activation=activation)
            self.gated_sum(x, mlp_gate, chips.reduce_scatter(chips.linear(f"{name}.down", hidden, FEATURES)))

    def modulation(self, name):
        vectors = self.chips.linear(f"{name}.modulation", self.chips.tensor("time", 1, 1, 1, FEATURES), 6 * SHARD)
        return [vectors[:, :, :, start : start + SHARD] for start in range(0, 6 * SHARD, SHARD)]

    def normed(self, x, shift, scale):
        """With all features on each chip."""
        chips, experimental = self.chips, ttnn.experimental
        create = partial(experimental.dit_fused_distributed_layernorm_create_stats_buffer, x, TENSOR_AXIS, chips.device)
        y = experimental.dit_fused_distributed_layernorm(
            x,
            TENSOR_AXIS,
            chips.device,
            chips.semaphores(TENSOR_AXIS),
            persistent_output_buffer=chips.in_turn(("statistics", x.shape[2]), create),
            epsilon=EPS,
            weight=ttnn.add(scale, 1.0),
            bias=shift,
            reciprocals=self.reciprocals,
            num_preferred_links=1,
            compute_kernel_config=chips.compute("HiFi4"),
            **LINE,
        )
        return chips.gather(y)

    def tables(self, name):
        return [self.chips.tensor(f"{name}.{table}", 1, 1, self.rows[name], HEAD_DIM) for table in ("cos", "sin")]

    def heads(self, name, x):
        qkv = ttnn.squeeze(self.chips.linear(f"{name}.qkv", x, 3 * SHARD), 0)
        q, k, v = ttnn.transformer.split_query_key_value_and_split_heads(qkv, num_heads=HEADS, transpose_key=False)
        cos, sin = self.tables(name)

        def rotated(heads, norm):
            weight = self.chips.tensor(f"{name}.{norm}", 1, HEAD_DIM)
            heads = ttnn.experimental.dit_rms_norm_unary_fused(heads, epsilon=EPS, weight=weight)
            return ttnn.add(ttnn.multiply(heads, cos), ttnn.multiply(ttnn.alt_complex_rotate90(heads), sin))

        return rotated(q, "q_norm"), rotated(k, "k_norm"), v

    def attend(self, image, prompt):
        chips, workers = self.chips, (self.chips.grid.x, self.chips.grid.y - 1)
        sent = {"k": image[1], "v": image[2]}
        if is_split := self.rows["prompt"] < PROMPT_TOKENS:
            sent |= {"joint_k": prompt[1], "joint_v": prompt[2]}
        buffers = {name: chips.gather_buffer(x, 2, SEQUENCE_AXIS, name) for name, x in sent.items()}
        return ttnn.transformer.ring_joint_scaled_dot_product_attention(
            *image,
            *prompt,
            **{f"persistent_output_buffer_{name}": buffer for name, buffer in buffers.items()},
            joint_strategy="rear",
            logical_n=TOKENS,
            logical_l=PROMPT_TOKENS if is_split else 0,
            program_config=ttnn.SDPAProgramConfig(
                compute_with_storage_grid_size=workers,
                q_chunk_size=self.CHUNKS[0],
                k_chunk_size=self.CHUNKS[1],
                exp_approx_mode=False,
            ),
            compute_kernel_config=chips.compute("HiFi2", fp32_dest_acc_en=False),
            dim=2,
            multi_device_global_semaphore=chips.semaphores(SEQUENCE_AXIS),
            num_links=1,
            cluster_axis=SEQUENCE_AXIS,
            mesh_device=chips.device,
            ccl_core_grid_offset=(0, workers[1]),
            **LINE,
        )[:2]

    def projected_onto(self, residual, gate, name, x):
        return self.gated_sum(residual, gate, self.chips.linear(f"{name}.out", x, SHARD))

    def gated_sum(self, residual, gate, x):
        return ttnn.add(residual, ttnn.multiply(x, gate))


class _Flux2Block(_Flux1Block):
    """It splits the prompt too, makes heads inside their norm, and adds residuals in fewer programs."""

    CHUNKS = (256, 256)

    def heads(self, name, x):
        chips, experimental = self.chips, ttnn.experimental
        q, k, v = chips.linear(f"{name}.qkv", x, 3 * SHARD, op=experimental.minimal_matmul_split, chunks=3)
        cos, sin = self.tables(name)

        def rotated(features, norm):
            return experimental.dit_fused_distributed_rmsnorm(
                features,
                TENSOR_AXIS,
                chips.device,
                self.chips.semaphores("unused"),  # each head's statistics stay on its chip
                epsilon=EPS,
                num_heads_per_device=HEADS,
                per_head_norm=True,
                weight=chips.tensor(f"{name}.{norm}", 1, SHARD),
                transformation_mat=chips.tensor("quarter_turn", 1, 1, ttnn.TILE_SIZE, ttnn.TILE_SIZE),
                rope_cos=cos,
                rope_sin=sin,
                compute_kernel_config=chips.compute("HiFi4"),
                **LINE,
            )

        v = experimental.nlp_create_qkv_heads(v, num_heads=HEADS, num_kv_heads=0, transpose_k_heads=False)[0]
        return rotated(q, "q_norm"), rotated(k, "k_norm"), v

    def projected_onto(self, residual, gate, name, x):
        op = ttnn.experimental.dit_minimal_matmul_addcmul_fused
        return self.chips.linear(f"{name}.out", x, SHARD, 1.0, residual, gate, op=op)

    def gated_sum(self, residual, gate, x):
        return ttnn.addcmul(residual, x, gate)
