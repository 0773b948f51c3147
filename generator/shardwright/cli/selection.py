"""Planning the part of a manifest that `--mesh` and `--module` name."""

from collections.abc import Collection, Sequence
from pathlib import Path

from shardwright.files.text import file_error
from shardwright.manifest import load_manifest
from shardwright.manifest.scalars import did_you_mean, show
from shardwright.passes.plan import Plan
from shardwright.passes.planner import plan_manifest


def plan_selected(path: Path, meshes: Sequence[str] = (), modules: Sequence[str] = ()) -> Plan:
    """No names means all."""
    manifest = load_manifest(path)
    _require_known(path, "mesh", meshes, manifest.meshes)
    _require_known(path, "module", modules, next(iter(manifest.modules.values())))
    return plan_manifest(manifest, meshes or None, modules or None)


def _require_known(path: Path, noun: str, names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            advice = did_you_mean(name, known) or f" It has {', '.join(known)}."
            raise file_error(path, f"this manifest has no {noun} {show(name)}.{advice}")
