"""`shardwright slice-table`."""

from collections.abc import Sequence
from pathlib import Path

import click

from shardwright.commands.results import save
from shardwright.commands.selection import plan_selected
from shardwright.errors import ShardwrightError
from shardwright.manifest import find_manifests
from shardwright.output import MARK
from shardwright.slice_table import slice_tables

_HEADER = f"""\
{MARK} for tt_dit's hand-written Conv2d, with its default blocking. Use it as
#     configure_conv2d(model, slice_params=SLICE_PARAMS, config_tensors_in_dram=True)
# Mesh shape -> (input height, input width, in channels, out channels) -> width slices.
# A count holds for the channel split beside it.
SLICE_PARAMS = {{"""


def run_slice_table(
    paths: Sequence[Path], *, meshes: Sequence[str], modules: Sequence[str], output: Path | None
) -> None:
    tables = slice_tables(
        [mesh for path in find_manifests(paths) for mesh in plan_selected(path, meshes, modules).meshes]
    )
    if not tables:
        raise ShardwrightError("there is no convolution to slice. Name a manifest with a `conv2d` or a `vae_decoder`.")
    lines = [_HEADER]
    for shape, table in tables.items():
        lines.append(f"    {shape}: {{")
        for key, row in table.items():
            entry = f"{key}: {row.slices},  # " if row.slices else f"# {key} is left out: "
            lines.append(f"        {entry}{row.note}")
        lines.append("    },")
    text = "\n".join([*lines, "}", ""])
    if output:
        save(output, text, mark=MARK)
    else:
        click.echo(text, nl=False)
