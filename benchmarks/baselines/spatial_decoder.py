"""The ttnn calls of tt_dit's spatial decoder for Stable Diffusion 3.5, at 1024x1024 on 1x4 Wormhole chips.

Written from a reading of tt-metal's `models/tt_dit/models/vae/vae_sd35_spatial.py` (0cad2bae), `vae.py` (1f11bf8b) and
the layers that they use. It splits the width, and has their tuned conv3d blocks and their compute settings. Weights are
zeros. Their last step, which gathers the image onto every chip, is left out, since a generated decoder has none.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import torch
import ttnn

from shardwright_templates.package._runtime import Semaphores

Layer = Callable[[ttnn.Tensor], ttnn.Tensor]

AXIS, LATENT, WIDTHS, GROUPS = 1, (1, 128, 32, 16), (512, 512, 256, 128), 32
# By input and output channels: a block's input channels, output channels, rows and columns.
BLOCKS = {
    (512, 512): (256, 128, 8, 8),
    (512, 256): (256, 128, 8, 8),
    (256, 256): (256, 128, 4, 16),
    (256, 128): (256, 128, 32, 2),
    (128, 128): (128, 128, 2, 32),
    (128, 3): (128, 32, 2, 32),
}
ROWS, TILES, LINE = ttnn.ROW_MAJOR_LAYOUT, ttnn.TILE_LAYOUT, ttnn.Topology.Linear


def decoder(mesh_device: ttnn.MeshDevice) -> Callable[[], None]:
    """Allocates the decoder, runs it once, and returns a warm forward."""
    parts = _Parts(mesh_device)
    channels = WIDTHS[0]
    layers = [parts.first_conv(channels), parts.resnet(channels, channels), parts.attention(channels)]
    layers.append(parts.resnet(channels, channels))
    for level, width in enumerate(WIDTHS):
        for _ in range(3):
            layers.append(parts.resnet(channels, width))
            channels = width
        if level < len(WIDTHS) - 1:
            layers += [lambda x: ttnn.upsample(x, scale_factor=2), parts.conv(channels, channels)]
    layers += [parts.norm(channels), parts.conv(channels, 3)]
    latent = parts.tensor(LATENT)

    def forward() -> None:
        reduce(lambda x, layer: layer(x), layers, latent)

    forward()
    return forward


class _Parts:
    def __init__(self, device: ttnn.MeshDevice) -> None:
        self.device, self.grid = device, device.compute_with_storage_grid_size()
        self.semaphores = Semaphores(device, None, "barrier", "gather", "halo")
        self.matmul_settings = {
            "config": ttnn.MinimalMatmulConfig(
                M_block_size=8,
                K_block_size=8,
                N_block_size=8,
                subblock_h=2,
                subblock_w=2,
                compute_with_storage_grid_size=self.grid,
            ),
            "compute_kernel_config": self.compute("HiFi2", math_approx_mode=True, packer_l1_acc=True),
        }

    def tensor(self, shape: Sequence[int], layout: ttnn.Layout = TILES) -> ttnn.Tensor:
        return ttnn.from_torch(torch.zeros(shape), ttnn.bfloat16, layout=layout, device=self.device)

    def compute(self, fidelity: str, **settings: bool) -> object:
        settings = {"math_approx_mode": False, "fp32_dest_acc_en": True, "packer_l1_acc": False, **settings}
        math_fidelity = getattr(ttnn.MathFidelity, fidelity)
        return ttnn.init_device_compute_kernel_config(self.device.arch(), math_fidelity=math_fidelity, **settings)

    def with_halo(self, x: ttnn.Tensor) -> ttnn.Tensor:
        window = ttnn.experimental.neighbor_pad_async(
            ttnn.squeeze(ttnn.to_layout(x, ROWS), 0),
            dim=[1],
            padding_left=[1],
            padding_right=[1],
            padding_mode="zeros",
            cluster_axis=[AXIS],
            neighbor_semaphore=[self.semaphores.halo(AXIS)],
            barrier_semaphore=[self.semaphores.barrier(AXIS)],
            num_links=[1],
            topology=LINE,
        )
        return ttnn.unsqueeze(window, 0)

    def first_conv(self, outputs: int) -> Layer:
        """The latent has too few channels for conv3d, so this one is a conv2d that ttnn slices."""
        _, height, width, inputs = LATENT
        shapes = (outputs, inputs, 3, 3), (1, 1, 1, outputs)
        weights = [ttnn.from_torch(torch.zeros(shape), ttnn.bfloat16) for shape in shapes]

        def forward(x: ttnn.Tensor) -> ttnn.Tensor:
            y, weights[:] = ttnn.conv2d(
                input_tensor=self.with_halo(x),
                weight_tensor=weights[0],
                bias_tensor=weights[1],
                device=self.device,
                in_channels=inputs,
                out_channels=outputs,
                batch_size=1,
                input_height=height,
                input_width=width + 2,
                kernel_size=(3, 3),
                padding=(1, 0),
                conv_config=ttnn.Conv2dConfig(act_block_h_override=32),
                compute_config=self.compute("HiFi4"),
                return_weights_and_bias=True,
            )
            return ttnn.reshape(y, (1, height, width, outputs))

        return forward

    def conv(self, inputs: int, outputs: int) -> Layer:
        weight, bias = self.tensor((9 * inputs, outputs)), self.tensor((1, outputs))
        blocks = zip(("C_in_block", "C_out_block", "H_out_block", "W_out_block"), BLOCKS[inputs, outputs], strict=True)
        config = ttnn.Conv3dConfig(**dict(blocks), compute_with_storage_grid_size=self.grid)

        def forward(x: ttnn.Tensor) -> ttnn.Tensor:
            y = ttnn.experimental.conv3d(
                input_tensor=ttnn.unsqueeze(self.with_halo(x), 1),
                weight_tensor=weight,
                bias_tensor=bias,
                config=config,
                output_channels=outputs,
                kernel_size=(1, 3, 3),
                padding=(0, 1, 0),
                dtype=ttnn.bfloat16,
                compute_kernel_config=self.compute("HiFi2"),
            )
            return ttnn.to_layout(ttnn.squeeze(y, 1), TILES)

        return forward

    def norm_arguments(self, channels: int, cores: int) -> dict[str, object]:
        mask = ttnn.to_device(ttnn.create_group_norm_input_mask(channels, GROUPS, cores, ttnn.bfloat16), self.device)
        weight, bias = (self.tensor((1, 1, channels // ttnn.TILE_SIZE, ttnn.TILE_SIZE), ROWS) for _ in range(2))
        return {"num_groups": GROUPS, "epsilon": 1e-6, "weight": weight, "bias": bias, "input_mask": mask}

    def norm(self, channels: int) -> Layer:
        """With its SiLU."""
        arguments = self.norm_arguments(channels, min(channels // ttnn.TILE_SIZE, self.grid.x))
        buffers: list[ttnn.Tensor] = []

        def forward(x: ttnn.Tensor) -> ttnn.Tensor:
            pixels = _flat(x)
            make = ttnn.experimental.dit_fused_distributed_groupnorm_create_stats_buffer
            buffers[:] = buffers[::-1] or [make(pixels, GROUPS, AXIS, self.device) for _ in range(2)]
            y = ttnn.experimental.dit_fused_distributed_groupnorm(
                pixels,
                **arguments,
                cluster_axis=AXIS,
                mesh_device=self.device,
                multi_device_global_semaphore=self.semaphores.gather(AXIS),
                topology=LINE,
                persistent_output_buffer=buffers[0],
                compute_kernel_config=self.compute("HiFi4"),
                activation="silu",
            )
            return ttnn.reshape(y, x.shape)

        return forward

    def linear(self, inputs: int, outputs: int) -> Layer:
        weight, bias = self.tensor((inputs, outputs)), self.tensor((1, outputs))
        return lambda x: ttnn.experimental.minimal_matmul(x, weight, bias_tensor=bias, **self.matmul_settings)

    def resnet(self, inputs: int, outputs: int) -> Layer:
        layers = [self.norm(inputs), self.conv(inputs, outputs), self.norm(outputs), self.conv(outputs, outputs)]
        shortcut = self.linear(inputs, outputs) if inputs != outputs else lambda x: x
        return lambda x: ttnn.add(reduce(lambda hidden, layer: layer(hidden), layers, x), shortcut(x))

    def attention(self, channels: int) -> Layer:
        """Every chip gathers the image, attends over all of it, and keeps its own columns."""
        norm_arguments = self.norm_arguments(channels, self.grid.x)
        weight, bias = self.tensor((channels, 3 * channels)), self.tensor((1, 3 * channels))
        to_output = self.linear(channels, channels)
        config = ttnn.SDPAProgramConfig(
            compute_with_storage_grid_size=self.grid, q_chunk_size=128, k_chunk_size=128, exp_approx_mode=False
        )

        def forward(x: ttnn.Tensor) -> ttnn.Tensor:
            whole = ttnn.experimental.all_gather_async(
                x,
                persistent_output_buffer=None,
                dim=2,
                cluster_axis=AXIS,
                topology=LINE,
                num_links=1,
                multi_device_global_semaphore=self.semaphores.gather(AXIS),
                barrier_semaphore=self.semaphores.barrier(AXIS),
            )
            grid = ttnn.CoreGrid(x=self.grid.x, y=self.grid.y)
            normed = ttnn.group_norm(_flat(whole), **norm_arguments, core_grid=grid, inplace=False, num_out_blocks=-1)
            parts = ttnn.experimental.minimal_matmul_split(
                normed, weight, chunks=3, dim=-1, bias_tensor=bias, **self.matmul_settings
            )
            attended = ttnn.transformer.scaled_dot_product_attention(
                *parts, is_causal=False, program_config=config, compute_kernel_config=self.compute("HiFi2")
            )
            rows = ttnn.to_layout(ttnn.reshape(to_output(attended), whole.shape), ROWS)
            return ttnn.add(ttnn.to_layout(ttnn.mesh_partition(rows, dim=2, cluster_axis=AXIS), TILES), x)

        return forward


def _flat(image: ttnn.Tensor) -> ttnn.Tensor:
    batch, height, width, channels = image.shape
    return ttnn.reshape(image, (batch, 1, height * width, channels))
