"""The command line. Each command imports its own code when it runs, so that all of them start quickly."""

import io
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from shardwright.errors import DISK_FULL, ShardwrightError

BAD_INPUT = 2
INTERRUPTED = 130

# Commands report unreadable paths themselves, along with every other problem.
_PATH = click.Path(path_type=Path, readable=False)

_meshes = click.option("--mesh", "meshes", multiple=True, metavar="NAME", help="Only this mesh. Repeatable.")
_modules = click.option("--module", "modules", multiple=True, metavar="NAME", help="Only this module. Repeatable.")
_prefix = click.option(
    "--checkpoint-prefix", "--prefix", metavar="KEY", help="Where the module is in the checkpoint, such as `decoder`."
)
_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for other programs.")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            ctx.exit(super().invoke(ctx) or 0)
        except ShardwrightError as error:
            for problem in error.problems:
                place = f"{problem.location}: " if problem.location else ""
                click.echo(f"{place}{click.style('error:', fg='red', bold=True)} {problem.message}", err=True)
            ctx.exit(BAD_INPUT)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            click.echo("error: the disk is full. Free some space, and run again.", err=True)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="shardwright", message="shardwright %(version)s")
def main() -> None:
    """Plan and generate ttnn layers for Tenstorrent meshes from a YAML manifest.

    Exit status: 0 fine, 1 stale output or a failed check, 2 bad input or no possible plan.
    """


@main.command()
@click.argument("paths", nargs=-1, type=_PATH, metavar="[PATH]...")
@click.option("-o", "--output", type=_PATH, default="generated", show_default=True, metavar="DIR", help="Write here.")
@click.option("--check", is_flag=True, help="Write nothing. Show a diff and exit with 1 if the output is out of date.")
def generate(paths: tuple[Path, ...], output: Path, check: bool) -> int:
    """Write a Python package for each manifest.

    PATH is a manifest or a folder of them (default: shapes). Each becomes DIR/<name>/.
    """
    from shardwright.cli.generate import run_generate

    return run_generate(paths or [Path("shapes")], output, check=check)


@main.command()
@click.argument("path", type=_PATH)
@_meshes
@_modules
@_as_json
@click.option("--html", type=_PATH, metavar="FILE", help="Write one self-contained page.")
def explain(path: Path, **options: Any) -> None:
    """Show each decision with its reason, and memory and traffic."""
    from shardwright.cli.explain import run_explain

    run_explain(path, **options)


@main.command()
@click.argument("paths", nargs=-1, required=True, type=_PATH, metavar="PATH...")
@_meshes
@_modules
@click.option("--checkpoint", type=_PATH, metavar="FILE", help="Use the weights of this safetensors file.")
@_prefix
@click.option("--against", metavar="SOURCE", help="Compare with your torch model, given as for `import`.")
@click.option("--compile", "compile_kernels", is_flag=True, help="Also compile every kernel, with SFPI.")
@click.option(
    "--simulator",
    is_flag=False,
    flag_value="",
    metavar="[DIR]",
    help="Run the real kernels on ttsim, whose libraries are in DIR. Default: $SHARDWRIGHT_SIMULATOR.",
)
@click.option("--device", is_flag=True, help="Run on a card, not on the mock cluster.")
@click.option("--generated", type=_PATH, metavar="DIR", help="Check the packages in DIR as they are, not fresh code.")
@click.option("--all-values", is_flag=True, help="Compute values however long that takes.")
@click.option("--fit-only", is_flag=True, help="Check that it runs, and compute no values.")
@_as_json
def verify(paths: tuple[Path, ...], simulator: str | None, **options: Any) -> int:
    """Run the generated code on ttnn and compare it with torch.

    No card is needed: real ttnn runs on a mock cluster.
    """
    if missing := [name for name in ("ttnn", "torch", "safetensors") if find_spec(name) is None]:
        raise ShardwrightError(
            f"`verify` needs {', '.join(missing)}, which this Python ({sys.version.split()[0]}) does not have. "
            "In Shardwright's checkout, run `make verify`, or `pip install '.[verify]'` under Python 3.12 or 3.10 "
            "on Linux, which is all that ttnn supports."
        )
    from shardwright.verify.command import run_verify

    return run_verify(paths, simulator=simulator or simulator is not None, **options)


@main.command("import")
@click.argument("source", type=_PATH)
@click.option("--whole", is_flag=True, help="Import the whole model, where the default is its decoder or one layer.")
@click.option(
    "--system",
    "systems",
    multiple=True,
    required=True,
    metavar="S",
    help="Such as t3k, or t3k:1x4 for a part. Repeatable.",
)
@click.option(
    "--resolution",
    "--resolutions",
    "resolutions",
    multiple=True,
    metavar="SIZE",
    help="Of the picture: 1024, or 768x1024 (height first). Repeatable. Default: the config's.",
)
@click.option(
    "--length",
    "--frames",
    "lengths",
    multiple=True,
    metavar="N",
    help="Tokens of a text or a prompt, or frames of a video. Repeatable.",
)
@click.option(
    "--batch",
    type=click.IntRange(min=1),
    metavar="N",
    help="Pictures or sequences per call. Default: 1; for a whole language model, 32 users who share a cache.",
)
@click.option("--parallel", metavar="ROLES", help="Pins the roles, such as batch=0,tensor=1. Default: auto.")
@click.option("--fabric", metavar="line|ring", help="As the pipeline opens the device. Default: line.")
@click.option("--dtype", metavar="DTYPE", help="Of activations: bfloat16 (the default), bfloat8_b or float32.")
@click.option("--weight-dtype", metavar="DTYPE", help="Of weights: the same, or bfloat4_b.")
@click.option("--copies", metavar="N", help="Of each module, loaded at once. Default: as many as the model has.")
@click.option("--dram-reserve", type=click.IntRange(min=0), metavar="BYTES", help="Per chip, left to the pipeline.")
@click.option("--name", metavar="NAME", help="Of the generated package. Default: from the output file, or the model.")
@click.option("-o", "--output", type=_PATH, metavar="FILE", help="Write here, and not to standard output.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def import_config(source: Path, **options: Any) -> None:
    """Write a manifest from a torch model or a Hugging Face config.

    SOURCE is FILE.py:FUNCTION, which returns (module, args, kwargs), or a config.json, or the folder of a model or of
    a diffusers pipeline.
    """
    from shardwright.cli.import_config import run_import

    run_import(source, **options)


@main.command("check-weights")
@click.argument("manifest", type=_PATH)
@click.argument("checkpoint", type=_PATH)
@_modules
@_prefix
def check_weights(manifest: Path, checkpoint: Path, **options: Any) -> int:
    """Name a checkpoint's missing, extra and misshapen tensors.

    CHECKPOINT is a safetensors file, an index of shards, or their folder. Only headers are read.
    """
    from shardwright.cli.check_weights import run_check_weights

    return run_check_weights(manifest, checkpoint, **options)


@main.command("slice-table")
@click.argument("paths", nargs=-1, required=True, type=_PATH, metavar="PATH...")
@_meshes
@_modules
@click.option("-o", "--output", type=_PATH, metavar="FILE", help="Write here, and not to standard output.")
def slice_table(paths: tuple[Path, ...], **options: Any) -> None:
    """Print slice counts for tt_dit's hand-written Conv2d."""
    from shardwright.cli.slice_table import run_slice_table

    run_slice_table(paths, **options)


@main.command()
def schema() -> None:
    """Print the manifest's JSON Schema, for editors."""
    from shardwright.manifest.schema import schema_text

    click.echo(schema_text())
