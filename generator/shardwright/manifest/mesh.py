"""An entry of `meshes`, and the settings for collectives that meshes and layers share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from shardwright.manifest.fields import Amount, Count, Record
from shardwright.target.hardware import Topology

SystemName = Literal["n150", "n300", "t3k", "galaxy", "p150", "p300", "p150x4", "p150x8", "bh_galaxy"]
Role = Literal["batch", "tensor", "sequence", "time", "height", "width"]
Sync = Literal["barrier", "buffer", "host"]


def _as_axes(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


Axes = Annotated[tuple[Literal[0, 1], ...], Field(min_length=1), BeforeValidator(_as_axes)]
Parallel = dict[Role, Axes] | Literal["auto"]


class CollectivePins(Record):
    topology: Topology | None = None
    links: Count | None = None
    workers: Count | None = Field(default=None, description="Workers per link.")
    chunks: Count | None = Field(default=None, description="Chunks per synchronisation.")
    buffers: Count | None = Field(default=None, description="Buffers per channel.")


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
