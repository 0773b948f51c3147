"""Tensors that never leave their layer, and so may be interleaved over L1, where passing over them spares DRAM."""

from dataclasses import replace

from shardwright.steps.builder import Builder
from shardwright.steps.context import Mesh
from shardwright.steps.records import Value
from shardwright.target.expressions import DRAM, Name, call, layout_name
from shardwright.target.hardware import TILE, TILE_BYTES, Layout, div_up
from shardwright.target.placement import TensorSpec

L1 = Name("ttnn.L1_MEMORY_CONFIG")


def placed(mesh: Mesh, spec: TensorSpec, *, in_l1: bool) -> TensorSpec:
    return replace(spec, l1_banks=mesh.chip.cores if in_l1 else 0)


def memory_config(spec: TensorSpec) -> Name:
    return L1 if spec.l1_banks else DRAM


def to_layout(b: Builder, x: Value, layout: Layout, *, in_l1: bool) -> Value:
    """Moves it between DRAM and L1 in the same program."""
    if x.spec.layout == layout:
        return x
    spec = placed(b.mesh, x.spec.in_layout(layout), in_l1=in_l1)
    expression = call("ttnn.to_layout", x, layout_name(layout), memory_config=memory_config(spec))
    return b.emit(
        "relayout", expression, spec, "tiles" if layout == "tile" else "rows", l1_bytes=relayout_l1_bytes(spec)
    )


def relayout_l1_bytes(spec: TensorSpec) -> int:
    """ttnn converts a row of tiles at a time, between two double buffers."""
    return 4 * div_up(spec.local[-1], TILE) * TILE_BYTES[spec.dtype]
