"""An entry of `meshes`, and the settings for collectives that meshes and layers share."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from shardwright.manifest.fields import Amount, Count, Flag, Record, as_list
from shardwright.target.hardware import Topology

SystemName = Literal["n150", "n300", "t3k", "galaxy", "p150", "p300", "p150x4", "p150x8", "bh_galaxy"]
Role = Literal["batch", "tensor", "sequence", "time", "height", "width"]
SPATIAL_ROLES: tuple[Role, ...] = ("time", "height", "width")  # any two of these may share an axis
Sync = Literal["barrier", "buffer", "host"]


Axes = Annotated[tuple[Literal[0, 1], ...], Field(min_length=1), BeforeValidator(as_list)]
Parallel = dict[Role, Axes] | Literal["auto"]


def role_conflicts(parallel: Mapping[Role, tuple[int, ...]]) -> Iterator[tuple[Role, str]]:
    owners: dict[int, list[Role]] = {0: [], 1: []}
    for role, axis in ((role, axis) for role, axes in parallel.items() for axis in axes):
        others = owners[axis]
        if role in others:
            yield role, f"`{role}` names axis {axis} twice. For both axes, write [0, 1]."
        elif len(others) > 1 or (others and not {role, *others} <= set(SPATIAL_ROLES)):
            rule = "an axis has one role, or two of `time`, `height` and `width`"
            yield role, f"axis {axis} already has the role `{others[-1]}`, and {rule}. Drop one."
        else:
            others.append(role)


def unshareable(axis: int, chips: int) -> str:
    return (
        f"two roles cannot share axis {axis}, since its {chips} chips make no grid. Drop one, or use an axis of 4 or 8."
    )


class CollectivePins(Record):
    topology: Topology | None = None
    links: Count | None = None
    workers: Count | None = Field(default=None, description="Workers per link.")
    chunks: Count | None = Field(default=None, description="Chunks per synchronisation.")
    buffers: Count | None = Field(default=None, description="Buffers per channel.")
    overlap: Flag | None = Field(
        default=None, description="Gather within the op that reads the result. true: wherever it can. false: never."
    )


class MeshSpec(Record):
    system: SystemName
    shape: tuple[Count, Count] | None = Field(None, description="Rows and columns. Default: the whole system.")
    parallel: Parallel = Field("auto", description="The mesh axis, or both, of each role.")
    fabric: Topology = Field("line", description="As the pipeline opens the device.")
    l1_small_size: Amount = Field(32768, description="As the pipeline opens the device.")
    l1_reserve: Amount = Field(16384, description="Bytes per core left alone for the rest of the pipeline.")
    dram_reserve: int = Field(0, ge=0, description="Bytes per chip left alone for the rest of the pipeline.")
    grid: tuple[Count, Count] | None = Field(None, description="Columns and rows of worker cores.")
    links: Count | None = Field(None, description="Usable links between neighbouring chips.")
    sync: Sync = "barrier"
    collectives: CollectivePins = CollectivePins()
