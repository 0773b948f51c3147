"""The command line. Each command imports its own code when it runs, so that all of them start quickly."""

import io
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from shardwright.errors import ShardwrightError

BAD_INPUT = 2
INTERRUPTED = 130

# Commands report unreadable paths themselves, along with every other problem.
_PATH = click.Path(path_type=Path, readable=False)

_meshes = click.option("--mesh", "meshes", multiple=True, metavar="NAME", help="Only this mesh. Repeatable.")
_modules = click.option("--module", "modules", multiple=True, metavar="NAME", help="Only this module. Repeatable.")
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
    from shardwright.commands.generate import run_generate

    return run_generate(paths or [Path("shapes")], output, check=check)


@main.command()
@click.argument("paths", nargs=-1, required=True, type=_PATH, metavar="PATH...")
@_meshes
@_modules
@click.option("--checkpoint", type=_PATH, metavar="FILE", help="Use the weights of this safetensors file.")
@click.option("--checkpoint-prefix", "--prefix", metavar="KEY", help="Where the module is in it, such as `decoder`.")
@click.option("--device", is_flag=True, help="Run on a card, not on the mock cluster.")
@click.option("--fit-only", is_flag=True, help="Check that it runs, and compute no values.")
@_as_json
def verify(paths: tuple[Path, ...], **options: Any) -> int:
    """Run the generated code on ttnn and compare it with torch.

    No card is needed: real ttnn runs on a mock cluster.
    """
    if missing := [name for name in ("ttnn", "torch", "safetensors") if find_spec(name) is None]:
        raise ShardwrightError(
            f"`verify` needs {' and '.join(missing)}, which this Python ({sys.version.split()[0]}) does not have. "
            "In Shardwright's checkout, run `make verify`, or `pip install '.[verify]'` under Python 3.12 or 3.10 "
            "on Linux, which is all that ttnn supports."
        )
    from shardwright.testing.verify.command import run_verify

    return run_verify(paths, **options)


@main.command()
def schema() -> None:
    """Print the manifest's JSON Schema, for editors."""
    from shardwright.manifest.schema import schema_text

    click.echo(schema_text())
