"""A hand-written layer between two generated ones, under one parent and one semaphore manager."""

import ttnn
from generated_layers.tiny_layers.tp4 import Narrow, Widen
from tiny_dit import Module, Parameter


class ScaleAndGather(Module):
    """Hand-written: scales each channel, and gathers the channels onto every chip."""

    def __init__(self, channels, mesh_device, ccl_manager):
        super().__init__()
        self.scale = Parameter(total_shape=(1, 1, 1, channels), device=mesh_device, mesh_axes=[None, None, None, 1])
        self.ccl_manager = ccl_manager

    def forward(self, x):
        return ttnn.experimental.all_gather_async(
            ttnn.multiply(x, self.scale.data),
            persistent_output_buffer=None,
            dim=3,
            multi_device_global_semaphore=self.ccl_manager.get_ag_ping_pong_semaphore(1),
            barrier_semaphore=self.ccl_manager.get_barrier_semaphore(1),
            topology=ttnn.Topology.Linear,
            cluster_axis=1,
            num_links=1,
        )


class Model(Module):
    def __init__(self, mesh_device, ccl_manager):
        super().__init__()
        self.widen = Widen(mesh_device, ccl_manager)
        self.gate = ScaleAndGather(128, mesh_device, ccl_manager)
        self.narrow = Narrow(mesh_device, ccl_manager)

    def forward(self, x):
        return self.narrow(self.gate(self.widen(x)), free_input=True)
