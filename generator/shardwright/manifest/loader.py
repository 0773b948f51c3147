"""From a file to a `Manifest`, or to everything that is wrong with it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, create_model

from shardwright.errors import FieldPath, Location, Problem, ShardwrightError
from shardwright.files.text import decode, read_bytes
from shardwright.manifest.blocks import MAX_LAYERS, Blocks
from shardwright.manifest.document import Document, Manifest
from shardwright.manifest.fields import MeshName, ModuleName
from shardwright.manifest.forward import ForwardError
from shardwright.manifest.kinds import KINDS, AnyLayer, GraphSpec, SequentialSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.mesh import MeshSpec
from shardwright.manifest.mesh_checks import mesh_faults
from shardwright.manifest.per_mesh import on_mesh, override_problems, overrides
from shardwright.manifest.scalars import fold, show
from shardwright.manifest.tree import Node, read_tree
from shardwright.manifest.validation import Fault, validate
from shardwright.manifest.wiring import Unused

MAX_MESHES = 64
MAX_PROBLEMS = 200
ANCHOR_PREFIX = "x-"  # top-level keys that only hold anchors, as in Compose files

# The top level without the insides of its sections, whose entries are read one by one.
_SECTIONS: dict[str, Any] = {
    name: (Any, Field(description=Document.model_fields[name].description)) for name in ("meshes", "modules")
}
_Header = create_model("Header", __base__=Document, **_SECTIONS)
_OF_MODULES = ("stage", "torch")
_RECORDS = dict(zip(KINDS, get_args(get_args(AnyLayer)[0]), strict=True))


def load_manifest(path: str | os.PathLike[str]) -> Manifest:
    return parse_manifest(decode(read_bytes(Path(path)), str(path)), str(path))


def parse_manifest(text: str, file_name: str = "manifest.yaml") -> Manifest:
    """`file_name` may have folders, which errors show and the manifest does not keep."""
    root, problems = read_tree(text.lstrip("\ufeff"), file_name)
    if not isinstance(root.value, dict):
        found = "is empty" if root.value is None else f"holds {show(root.value)}"
        message = f"a manifest is a mapping of `version`, `name`, `meshes` and `modules`, but this file {found}."
        raise ShardwrightError(Problem(message, root.location))
    if "modules" not in root.entries and root.entries.keys() & {"_class_name", "model_type"}:
        message = "this is a model's config, not a manifest. Make one with `shardwright import FILE --system S`."
        raise ShardwrightError(Problem(message, root.location))
    reader = _Reader(root, problems)
    header = reader.header()
    meshes = reader.meshes()
    blocks = Blocks(root.entries["blocks"].entries if "blocks" in root.entries else {}, KINDS)
    nodes = {name: blocks.expand(node) for name, node in reader.section("modules", ModuleName)}
    modules = {name: reader.module(name, node, list(meshes)) for name, node in nodes.items()}
    for name, node in blocks.unused().items():
        reader.module(name, node, list(meshes), needs_shapes=False)
    reader.raise_problems()

    def locate(path: FieldPath, mesh: str) -> Location:
        if len(path) >= 2 and path[0] == "modules" and path[1] in modules:
            return on_mesh(nodes[str(path[1])], mesh).locate(path[2:])
        return root.locate(path)

    def with_precision(spec: LayerSpec) -> LayerSpec:
        return spec.model_copy(update={"precision": spec.precision or header.precision})

    return Manifest(
        name=header.name,
        file_name=Path(file_name).name,
        host=header.host,
        host_import=header.host_import,
        meshes=meshes,
        modules={mesh: {name: with_precision(on[mesh]) for name, on in modules.items()} for mesh in meshes},
        locate=locate,
        runtime=header.runtime,
    )


class _Reader:
    """Reads each part even if another is broken, and collects the problems."""

    def __init__(self, root: Node, problems: list[Problem]) -> None:
        self.root = root
        self.problems = dict.fromkeys(problems)

    def raise_problems(self, *last: Problem) -> None:
        if self.problems:
            in_order = sorted(self.problems, key=lambda problem: problem.location or Location(""))
            raise ShardwrightError([*in_order[:MAX_PROBLEMS], *last])

    def _add(self, problems: Iterable[Problem]) -> None:
        self.problems.update(dict.fromkeys(problems))
        if len(self.problems) > MAX_PROBLEMS:
            self.raise_problems(Problem(f"stopped after {MAX_PROBLEMS} errors.", Location(self.root.location.file)))

    def _blame(self, faults: Iterable[Fault], node: Node, skip: int = 0) -> None:
        self._add(Problem(fault.message, node.locate(fault.path[skip:], key=fault.at_key)) for fault in faults)

    def header(self) -> Any:
        entries = {key: node.plain() for key, node in self.root.entries.items() if not key.startswith(ANCHOR_PREFIX)}
        header, faults = validate(_Header, entries)
        self._blame(faults, self.root)
        return header

    def section(self, section: str, name_type: Any) -> list[tuple[str, Node]]:
        node = self.root.entries.get(section)
        if node is None:
            return []
        _, faults = validate(dict[name_type, Any], node.entries, (section,))
        if not node.entries:
            found = "" if node.value in (None, {}) else f", not {show(node.value)}"
            message = f"`{section}` needs at least one `name: {{...}}` entry{found}."
            faults.append(Fault((section,), message))
        self._blame(faults, self.root)
        return list(node.entries.items())

    def meshes(self) -> dict[str, MeshSpec]:
        entries = self.section("meshes", MeshName)
        if len(entries) > MAX_MESHES:
            message = f"there are {len(entries)} meshes; the limit is {MAX_MESHES}. Split the manifest."
            self._blame([Fault(("meshes",), message)], self.root)
            self.raise_problems()
        files: dict[str, str] = {}
        for name, node in entries:
            if (twin := files.setdefault(name.lower(), name)) != name:
                message = f"{show(name)} and {show(twin)} would be one file where case is ignored. Rename one."
                self._add([Problem(message, node.key_location)])
        return {name: self._mesh(name, node) for name, node in entries}

    def _mesh(self, name: str, node: Node) -> Any:
        mesh, faults = validate(MeshSpec, node.plain(), (name,))
        self._blame(faults, node, skip=1)
        broken = {str(step) for fault in faults for step in fault.path[1:2]}
        sound, _ = validate(MeshSpec, {key: entry.plain() for key, entry in node.entries.items() if key not in broken})
        if sound:
            # The default of a field that could not be read is no ground for blaming another.
            unsure = {"shape": "fabric", "fabric": "collectives", "links": "collectives"}
            muted = {unsure.get(field) for field in broken}
            self._blame((fault for fault in mesh_faults(sound) if fault.path[0] not in muted), node)
        return mesh

    def module(self, name: str, node: Node, meshes: list[str], *, needs_shapes: bool = True) -> dict[str, LayerSpec]:
        overridden: set[str] = set()
        for per_mesh in overrides(node):
            self._add(override_problems(per_mesh, meshes))
            overridden.update(per_mesh.entries)
        base = on_mesh(node, None)
        shared, shared_faults = _layer(name, base, needs_shapes)
        if meshes and overridden.issuperset(meshes):  # every mesh may supply what the shared fields lack
            shared_faults = [fault for fault in shared_faults if not fault.whole_record]
        self._blame(shared_faults, base, skip=1)
        layers = dict.fromkeys(meshes, shared)
        for mesh in (mesh for mesh in meshes if mesh in overridden):
            merged = on_mesh(node, mesh)
            layers[mesh], faults = _layer(name, merged, needs_shapes)
            for index, fault in enumerate(faults):
                if fault.whole_record and fault not in shared_faults:
                    faults[index] = replace(fault, message=f"on mesh {show(mesh)}, {fault.message}")
            self._blame(faults, merged, skip=1)
        return layers


def _layer(name: str, node: Node, needs_shapes: bool) -> tuple[Any, list[Fault]]:
    # A layer that nests no other needs only its own kind's validator, which is much quicker to build than all of them.
    kind = node.entries["kind"].value if "kind" in node.entries and "layers" not in node.entries else None
    layer, faults = validate(_RECORDS.get(kind, AnyLayer) if isinstance(kind, str) else AnyLayer, node.plain(), (name,))
    is_misspelt = any(fault.meant in ("input", "inputs") for fault in faults)
    shapes = node.entries.get("input")
    if needs_shapes and "kind" in node.entries and not _has_input(node) and not (shapes is None and is_misspelt):
        message = f"{show(name)} needs `input`: the whole, unsplit shape, such as [1, 64, 64, 128]."
        if node.entries["kind"].value == "graph":
            message = f"{show(name)} needs `inputs` with their whole shapes, such as {{x: [1, 4096, 3072]}}."
        faults.append(Fault((name,), message, whole_record=True))
    if layer is None:
        return layer, faults
    faults += _misplaced_fields(layer, (name,))
    if isinstance(layer, GraphSpec) and layer.input and isinstance(layer.inputs, dict):
        faults.append(Fault((name, "input"), "`inputs` gives the shapes already. Remove `input`.", at_key=True))
    if miswired := list(_wiring_faults(layer, (name,))):
        return None, faults + miswired
    if (count := layer.layer_count) > MAX_LAYERS:
        faults.append(Fault((name,), f"{show(name)} unrolls to {count:,} layers; the limit is {MAX_LAYERS:,}."))
    return layer, faults


def _has_input(layer: Node) -> bool:
    if "input" in layer.entries and layer.entries["input"].value is not None:
        return True
    if "kind" in layer.entries and fold(str(layer.entries["kind"].value)) == fold("language_model"):
        return True
    if "forward" in layer.entries or "inputs" in layer.entries:
        return "inputs" in layer.entries and bool(layer.entries["inputs"].entries)
    children = layer.entries["layers"].entries if "layers" in layer.entries else {}
    return bool(children) and _has_input(next(iter(children.values())))


def _misplaced_fields(layer: LayerSpec, path: FieldPath) -> Iterator[Fault]:
    for name, inner in layer.layers.items() if isinstance(layer, GraphSpec | SequentialSpec) else ():
        for field in (field for field in _OF_MODULES if getattr(inner, field)):
            message = f"`{name}` has `{field}`, which only a module can. Move it there."
            yield Fault((*path, "layers", name, field), message, at_key=True)
        yield from _misplaced_fields(inner, (*path, "layers", name))


def _wiring_faults(layer: LayerSpec, path: FieldPath) -> Iterator[Fault]:
    """A graph's calls can be checked only if the graphs that it calls are sound."""
    inner = layer.layers if isinstance(layer, GraphSpec | SequentialSpec) else {}
    faults = [fault for name, its in inner.items() for fault in _wiring_faults(its, (*path, "layers", name))]
    yield from faults
    if isinstance(layer, GraphSpec) and not faults:
        try:
            wiring = layer.wiring
        except ForwardError as error:
            yield Fault((*path, "forward", *error.at), error.message)
        except Unused as error:
            is_listed = error.section == "inputs" and isinstance(layer.inputs, tuple)
            entry = list(layer.inputs).index(error.name) if is_listed else error.name
            yield Fault((*path, error.section, entry), error.message, at_key=True)
        else:
            if (layer.repeat or 1) > 1 and (strays := [its for its in wiring.results if its not in layer.inputs]):
                message = f"each copy's results feed the inputs of their names, and there is no input `{strays[0]}`."
                yield Fault((*path, "repeat"), f"{message} Return variables that are named as the inputs are.")
            elif (layer.repeat or 1) > 1 and (later := [its for its in [*layer.inputs][1:] if its in wiring.unnamed]):
                name = later[0]
                message = f"a result that is no variable is called `{name}`, so it would feed the next copy's `{name}`."
                yield Fault(
                    (*path, "repeat"), f"{message} Assign it to the input that it should feed, and return that."
                )
