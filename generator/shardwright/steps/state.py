"""Tensors that a layer keeps between calls. They never move, so that a captured trace stays valid."""

from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, call, dtype_name, layout_name
from shardwright.target.placement import TensorSpec


def read(b: Builder, name: str, spec: TensorSpec) -> Value:
    """It is zero at first, and after `reset()`."""
    make = call(
        "runtime.zero_state", MESH_DEVICE, spec.local, dtype=dtype_name(spec.dtype), layout=layout_name(spec.layout)
    )
    member = b.resident(f"{name}_state", make, dram_bytes=spec.dram_bytes(b.mesh.chip.arch))
    return b.emit("state", call(member), spec, name, borrowed=True, programs=0)


def write(b: Builder, state: Value, new: Value) -> None:
    b.effect("copy", call("ttnn.copy", new, state), l1_bytes=on_chip.stream_l1_bytes(new.spec))
