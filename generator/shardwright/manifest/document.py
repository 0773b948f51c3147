"""A manifest as it is written, and as the planner reads it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from shardwright.errors import FieldPath, Location
from shardwright.manifest.fields import Identifier, ImportPath, MeshName, ModuleName, PackageName, Record
from shardwright.manifest.kinds import AnyLayer
from shardwright.manifest.layer import LayerSpec, Precision
from shardwright.manifest.mesh import MeshSpec

Host = Literal["standalone", "tt_dit", "tt_transformers"]
Runtime = Literal["own", "shared"]


class Document(Record):
    version: Literal[1]
    name: PackageName = Field(description="It names the generated package.")
    host: Host = Field("standalone", description="The pipeline whose conventions the layers follow.")
    host_import: ImportPath = Field("models.tt_dit.layers.module", description="Where tt_dit's `Module` is.")
    runtime: Runtime = Field("own", description="`shared` puts one runtime in the output folder, for all that ask.")
    precision: Precision = Field("balanced", description="Of the modules that give none.")
    meshes: dict[MeshName, MeshSpec] = Field(description="Each entry, such as `one: {system: n150}`, becomes a file.")
    blocks: dict[Identifier, dict[str, Any]] = Field({}, description="Graphs that layers can name as their `kind`.")
    modules: dict[ModuleName, AnyLayer] = Field(description="Each entry is a layer, and becomes a class.")


@dataclass(frozen=True)
class Manifest:
    name: str
    file_name: str  # without its folder
    host: Host
    host_import: str
    meshes: Mapping[str, MeshSpec]
    modules: Mapping[str, Mapping[str, LayerSpec]]  # by mesh, then by name, with `per_mesh` applied
    # The place of a field on a mesh: its `per_mesh` entry if it has one, and its nearest parent if it is left out.
    # The path begins at the top of the file, as in ("modules", "Smooth", "slices", "count").
    locate: Callable[[FieldPath, str], Location]
    runtime: Runtime = "own"
