"""The options of `import`, read as the manifest fields that they become."""

import re
from collections.abc import Sequence
from typing import Any

from shardwright.errors import ShardwrightError
from shardwright.importers.writing import ModuleOptions, flow
from shardwright.manifest.fields import Count
from shardwright.manifest.mesh import MeshSpec, SystemName
from shardwright.manifest.scalars import show
from shardwright.manifest.tree import read_tree
from shardwright.manifest.validation import validate
from shardwright.target.hardware import FloatDType, Topology, WeightDType


def read_option(option: str, annotation: Any, value: Any) -> Any:
    result, faults = validate(annotation, value, (option,))
    if faults:
        raise ShardwrightError(faults[0].message)
    return result


def read_options(option: str, annotation: Any, values: Sequence[str]) -> list[Any]:
    return list(dict.fromkeys(read_option(option, annotation, item) for item in _items(values)))


def module_options(copies: str | None, dtype: str | None, weight_dtype: str | None) -> ModuleOptions:
    dtypes = {
        field: read_option(f"--{field.replace('_', '-')}", choices, text)
        for field, choices, text in (("dtype", FloatDType, dtype), ("weight_dtype", WeightDType, weight_dtype))
        if text is not None
    }
    return ModuleOptions(None if copies is None else read_option("--copies", Count, copies), dtypes)


def mesh_lines(systems: Sequence[str], parallel: str | None, fabric: str | None, dram_reserve: int | None) -> list[str]:
    shared: dict[str, Any] = {}
    if parallel is not None:
        shared["parallel"] = _parallel(parallel)
    if fabric is not None:
        shared["fabric"] = read_option("--fabric", Topology, fabric)
    if dram_reserve is not None:
        shared["dram_reserve"] = dram_reserve
    return list(dict.fromkeys(_mesh_line(system, shared) for system in _items(systems)))


def _items(values: Sequence[str]) -> list[str]:
    """An option may be repeated, or hold a list with commas."""
    return [item.strip() for value in values for item in value.split(",")]


def _mesh_line(text: str, shared: dict[str, Any]) -> str:
    written, _, part = text.partition(":")
    system = read_option("--system", SystemName, written)
    if not part:
        return f"{system}: {flow({'system': system, **shared})}"
    rows, columns = read_option("the shape after --system's colon", tuple[Count, Count], part)
    return f"{system}_{rows}x{columns}: {flow({'system': system, 'shape': [rows, columns], **shared})}"


def _parallel(text: str) -> Any:
    """As a manifest and `explain` write it, or without braces and with `=`, which needs no quotes in a shell."""
    if text.strip().lower() == "auto":
        return "auto"
    entries = re.sub("[=:]", ": ", re.sub(r"^\{(.*)\}$", r"\1", text.strip()))
    unreadable = f"--parallel takes each role once, with its axis, such as batch=0,tensor=1, and not {show(text)}."
    try:
        node, problems = read_tree(f"{{{entries}}}", "--parallel")
    except ShardwrightError:
        raise ShardwrightError(unreadable) from None
    if problems or not text.strip() or None in node.plain().values():
        raise ShardwrightError(unreadable)
    roles = read_option("--parallel", MeshSpec.model_fields["parallel"].annotation, node.plain())
    return {role: list(axes) if axes[1:] else axes[0] for role, axes in roles.items()}
