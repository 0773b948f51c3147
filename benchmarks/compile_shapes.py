"""`verify --compile` of every manifest in shapes/ at full size, on one Wormhole mesh and one Blackhole mesh.

The first is the manifest's smallest mesh of several Wormholes. The second is a p300, with the layout that `auto` takes.

python benchmarks/compile_shapes.py [--only wormhole] [MANIFEST...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import yaml

from shardwright.manifest import find_manifests, load_manifest
from shardwright.steps.context import Mesh
from shardwright.target.hardware import WORMHOLE
from shardwright.verify.command import verify


def smallest_wormhole_mesh(path: Path) -> Mesh:
    meshes = (Mesh.from_spec(name, spec) for name, spec in load_manifest(path).meshes.items())
    return min((mesh for mesh in meshes if mesh.chip.arch == WORMHOLE and mesh.chips > 1), key=lambda mesh: mesh.chips)


def on_blackhole(path: Path, mesh: Mesh, folder: str) -> Path:
    manifest = yaml.safe_load(path.read_text())
    manifest["meshes"][mesh.name] = {"system": "p300"}
    (copy := Path(folder, path.name)).write_text(yaml.safe_dump(manifest, sort_keys=False))
    return copy


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", default=[Path(__file__).parents[1] / "shapes"])
    parser.add_argument("--only", choices=["wormhole", "blackhole"])
    options = parser.parse_args()
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for path in find_manifests(options.paths):
            mesh = smallest_wormhole_mesh(path)
            for arch in [options.only] if options.only else ["wormhole", "blackhole"]:
                manifest = path if arch == "wormhole" else on_blackhole(path, mesh, folder)
                cases = verify([manifest], meshes=[mesh.name], compile_kernels=True, fit_only=True).cases
                failures = [str(case) for case in cases if not case.passed]
                size = "x".join(map(str, mesh.shape)) if arch == "wormhole" else "1x2"
                print(f"{path.name} on {size} {arch}: {len(failures)} of {len(cases)} failed", *failures, sep="\n  ")
                failed += len(failures)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
