"""A manifest as it is written, and as the planner reads it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from shardwright.errors import FieldPath, Location
from shardwright.manifest.fields import Identifier, ImportPath, Record
from shardwright.manifest.kinds import AnyLayer
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.mesh import MeshSpec

Host = Literal["standalone", "tt_dit", "tt_transformers"]


class Document(Record):
    version: Literal[1]
    name: Identifier = Field(description="The generated package.")
    host: Host = Field("standalone", description="The pipeline whose conventions the layers follow.")
    host_import: ImportPath = Field("models.tt_dit.layers.module", description="Where tt_dit's `Module` is.")
    meshes: dict[Identifier, MeshSpec] = Field(min_length=1)
    modules: dict[Identifier, AnyLayer] = Field(min_length=1)


@dataclass(frozen=True)
class Manifest:
    name: str
    file_name: str  # without its folder
    host: Host
    host_import: str
    meshes: Mapping[str, MeshSpec]
    modules: Mapping[str, Mapping[str, LayerSpec]]  # by mesh, then by name, with `per_mesh` applied
    # The place of a field on a mesh: its `per_mesh` entry if it has one, and its nearest parent if it is left out.
    locate: Callable[[FieldPath, str], Location]
