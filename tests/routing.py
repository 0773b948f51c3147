"""Routes every pair of placements on a mock mesh, and checks what each chip then holds.

python tests/routing.py galaxy 4 8
"""

import itertools
import random
import sys
from collections import Counter
from math import prod
from types import SimpleNamespace

import torch

from shardwright.emit.literal import literal, resolved
from shardwright.manifest.layer import Compute
from shardwright.manifest.mesh import CollectivePins, MeshSpec
from shardwright.passes.lowering import Lowering
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context, Mesh
from shardwright.steps.router import route
from shardwright.target.expressions import Name
from shardwright.target.hardware import TILE, round_up
from shardwright.target.placement import Partial, Replicate, Shard, TensorSpec
from shardwright.testing import mock_mesh

SHAPE = (2, 3, 5, 7)  # no mesh divides all of it, so most placements have filler


def context_of(system, mesh_shape, **settings):
    mesh = Mesh.from_spec("mesh", MeshSpec(system=system, shape=mesh_shape, **settings))
    return Context(mesh, (None, None), "barrier", CollectivePins(), Compute())


def placements(mesh_shape, rank):
    options = [Replicate(), Partial(), *map(Shard, range(rank))]
    return list(itertools.product(*(options if chips > 1 else [Replicate()] for chips in mesh_shape)))


def spec_of(placement, layout, mesh_shape, shape=SHAPE, whole_tiles=False):
    """With `whole_tiles`, shares of the last two dims are padded to tiles."""
    padded = []
    for dim, size in enumerate(shape):
        chips = prod(n for n, on in zip(mesh_shape, placement, strict=True) if on == Shard(dim))
        padded.append(round_up(size, chips * (TILE if whole_tiles and chips > 1 and dim >= len(shape) - 2 else 1)))
    return TensorSpec(shape, tuple(padded), "bfloat16", layout, placement, mesh_shape).soiled()


def shares(whole, spec):
    """What each chip holds, row by row. Partial sums are unequal, so that no chip can stand for another."""
    padded = torch.full(spec.padded, 99.0)
    padded[tuple(map(slice, spec.shape))] = whole
    parts = [padded]
    for chips, on_axis in zip(spec.mesh, spec.placement, strict=True):
        if isinstance(on_axis, Shard):
            parts = [piece for part in parts for piece in part.chunk(chips, on_axis.dim)]
        else:
            weights = [2 * (i + 1) / chips / (chips + 1) if on_axis == Partial() else 1 for i in range(chips)]
            parts = [part * weight for part in parts for weight in weights]
    return parts


def wholes(parts, spec):
    """One whole tensor for each replica."""
    groups = [[part] for part in parts]
    for chips, on_axis in reversed(list(zip(spec.mesh, spec.placement, strict=True))):
        runs = [groups[start : start + chips] for start in range(0, len(groups), chips)]
        if on_axis == Replicate():
            groups = [[replica for group in run for replica in group] for run in runs]
        else:
            join = sum if on_axis == Partial() else lambda pieces, dim=on_axis.dim: torch.cat(pieces, dim)
            groups = [[join(replicas) for replicas in zip(*run, strict=True)] for run in runs]
    return [replica[tuple(map(slice, spec.shape))] for replica in groups[0]]


def check_every_pair(system, mesh_shape, shape=SHAPE, *, whole_tiles=False, edit=None):
    """Counts the pairs that were routed, and each kind of step. `edit` may change each line of code before it runs."""
    context, options = context_of(system, mesh_shape), placements(mesh_shape, len(shape))
    rng, whole, counts = random.Random(0), torch.randn(shape, generator=torch.Generator().manual_seed(0)), Counter()

    def draw_spec(placement):
        return spec_of(placement, rng.choice(["tile", "row_major"]), mesh_shape, shape, whole_tiles)

    with mock_mesh(system, mesh_shape, rounding=False) as device:
        import ttnn

        from shardwright_templates.package._runtime import Semaphores

        layer = SimpleNamespace(semaphores=Semaphores(device, None, "gather", "reduce_scatter", "barrier"))
        for source_placement in options:
            source = draw_spec(source_placement)
            layout = ttnn.TILE_LAYOUT if source.layout == "tile" else ttnn.ROW_MAJOR_LAYOUT
            mapper = ttnn.ShardTensor2dMesh(device, mesh_shape, (0, 1))
            parts = shares(whole, source)
            grid = torch.cat(
                [torch.cat(parts[row : row + mesh_shape[1]], 1) for row in range(0, len(parts), mesh_shape[1])]
            )
            x = ttnn.from_torch(grid, ttnn.bfloat16, layout=layout, device=device, mesh_mapper=mapper)
            for target_placement in options:
                target = draw_spec(target_placement)
                b = Builder(context, source, Lowering().child)
                y = route(b, b.inputs[0], target)
                names = {"ttnn": ttnn, "self": layer, "v1": x}
                for step in b.steps:
                    line = literal(resolved(step.expression, lambda value: Name(f"v{value.id}")))
                    names[f"v{step.results[0].id}"] = eval(edit(line) if edit else line, names)
                held = [ttnn.to_torch(part) for part in ttnn.get_device_tensors(names[f"v{y.id}"])]
                assert all(tuple(part.shape) == target.local for part in held), (source, target)
                for replica in wholes(held, target):
                    assert torch.allclose(replica.float(), whole, atol=1e-4), (source, target)
                counts.update(["pairs", *(step.kind for step in b.steps)])
    return counts


if __name__ == "__main__":
    system, rows, columns = sys.argv[1:]
    print(check_every_pair(system, (int(rows), int(columns)))["pairs"], "pairs")
