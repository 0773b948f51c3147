"""`shardwright slice-table`."""

from collections.abc import Sequence
from pathlib import Path

import click

from shardwright.cli.results import save
from shardwright.cli.selection import plan_selected
from shardwright.errors import Problem, ShardwrightError, warn
from shardwright.explain.slice_table import slice_tables
from shardwright.files.output import MARK
from shardwright.manifest import find_manifests
from shardwright.target.placement import MeshShape, shape_text

_HEADER = f"""\
{MARK} for tt_dit's hand-written Conv2d, with its default blocking. Use it as
#     configure_conv2d(model, slice_params=SLICE_PARAMS, config_tensors_in_dram=True)
# Mesh shape -> (input height, input width, in channels, out channels) -> width slices.
# A count holds for the channel split beside it.
# Releases of Conv2d without `config_tensors_in_dram` keep index tables in L1_SMALL: each mesh says how much.
SLICE_PARAMS = {{"""


def run_slice_table(
    paths: Sequence[Path], *, meshes: Sequence[str], modules: Sequence[str], output: Path | None
) -> None:
    plans = [mesh for path in find_manifests(paths) for mesh in plan_selected(path, meshes, modules).meshes]
    tables = slice_tables(plans)
    if not tables:
        raise ShardwrightError("there is no convolution to slice. Name a manifest with a `conv2d` or a `vae_decoder`.")
    lines = [_HEADER]
    for shape, table in tables.items():
        needed = sum(row.l1_small_bytes for row in table.values())
        available = min(plan.mesh.l1_small_size for plan in plans if plan.mesh.shape == shape)
        if needed > available:
            warn([_overflow(shape, needed, available)])
        lines.append(f"    {shape}: {{  # without config_tensors_in_dram, an l1_small_size of {needed} is enough")
        for key, row in table.items():
            entry = f"{key}: {row.slices},  # " if row.slices else f"# {key} is left out: "
            lines.append(f"        {entry}{row.note}")
        lines.append("    },")
    text = "\n".join([*lines, "}", ""])
    if output:
        save(output, text, mark=MARK)
    else:
        click.echo(text, nl=False)


def _overflow(shape: MeshShape, needed: int, available: int) -> Problem:
    return Problem(
        f"the counts for {shape_text(shape)} need `config_tensors_in_dram=True`. Otherwise their index tables take up "
        f"to {needed:,} bytes of L1_SMALL, and `l1_small_size` is {available:,}. If your Conv2d lacks that setting, "
        f"set `l1_small_size: {needed}` in the manifest, make the table again, and open the device with that size."
    )
