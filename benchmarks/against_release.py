"""The release's manifests, as the release generates them and as we do now.

    python benchmarks/against_release.py

Both packages run on the mock, which counts their programs and bytes and prices their calls by today's estimate.
It fails if a case has more programs or bytes than it had, and no lower estimate to make up for them.
"""

import argparse
import sys
from collections.abc import Iterator
from multiprocessing import get_context
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from shardwright.manifest import load_manifest
from shardwright.passes.plan import ModulePlan
from shardwright.passes.planner import plan_manifest
from shardwright.testing import measure
from shardwright.verify.devices import open_mesh
from shardwright.verify.packages import import_mesh, import_plan

# isort: split
from baselines import generated

MIB = 2**20


class Figures(NamedTuple):
    programs: int
    received_bytes: int
    seconds: float


class Comparison(NamedTuple):
    name: str
    before: Figures
    after: Figures

    @property
    def has_grown(self) -> bool:
        return self.after.programs > self.before.programs or self.after.received_bytes > self.before.received_bytes

    @property
    def speedup(self) -> float:
        return self.before.seconds / self.after.seconds

    def __str__(self) -> str:
        before, after = (f"{its.programs:4} programs {its.received_bytes / MIB:7.2f} MiB" for its in self[1:])
        return f"{self.name:70}{before} -> {after}{self.speedup:6.2f} times as fast"


def measured(package: ModuleType, module: ModulePlan, device: Any) -> Iterator[tuple[str, Figures]]:
    """A warm forward of each case."""
    layer = getattr(package, module.name)(device)
    generated.allocate_weights(layer, module)
    layer.warm_up()
    for case in layer.CASES:
        inputs = case.allocate_inputs(device)
        with measure(device) as found:
            layer(*inputs)
        name = f"{module.name} {'x'.join(map(str, case.input.shape))} {case.mode or ''}"
        yield name, Figures(found.programs, found.received_bytes, found.seconds)
    layer.deallocate_weights()


def comparisons(manifest: Path, mesh: str, packages: Path) -> list[Comparison]:
    plan = plan_manifest(load_manifest(manifest))
    (planned,) = (its for its in plan.meshes if its.mesh.name == mesh)
    before, after = import_mesh(packages / plan.name, mesh), import_plan(plan, mesh=mesh)
    found = []
    with open_mesh(planned.mesh, values=False) as device:
        for module in planned.modules:
            released = dict(measured(before, module, device))
            for case, figures in measured(after, module, device):
                found.append(Comparison(f"{plan.name} {mesh} {case}", released[case], figures))
    return found


def main() -> int:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    found = []
    # ttnn reads its cluster once, so each mesh gets a process.
    with generated.release_folder() as folder, get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        generated.generate_as_released(folder, "shapes")
        for manifest in sorted(folder.glob("shapes/*.yaml")):
            for mesh in load_manifest(manifest).meshes:
                on_mesh = pool.apply(comparisons, (manifest, mesh, folder / "generated"))
                print(*on_mesh, sep="\n", flush=True)
                found += on_mesh
    grown = [its for its in found if its.has_grown]
    unexplained = [its for its in grown if its.speedup <= 1]
    print(f"Of {len(found)} cases, {len(grown)} have more programs or bytes, and {len(unexplained)} of those no gain.")
    print(*unexplained, sep="\n")
    return 1 if unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
