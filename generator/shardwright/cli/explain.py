"""`shardwright explain`."""

import json
from collections.abc import Sequence
from pathlib import Path

import click

from shardwright.cli.results import save
from shardwright.cli.selection import plan_selected
from shardwright.explain import build_report
from shardwright.explain.page import MARK, render_page
from shardwright.explain.text import render_text
from shardwright.manifest import find_manifests


def run_explain(path: Path, *, meshes: Sequence[str], modules: Sequence[str], as_json: bool, html: Path | None) -> None:
    reports = [build_report(plan_selected(manifest, meshes, modules)) for manifest in find_manifests([path])]
    if html:
        save(html, render_page(reports), mark=MARK)
    if as_json:
        click.echo(json.dumps(reports if path.is_dir() else reports[0], default=vars, indent=2))
    elif not html:
        click.echo("\n\n".join(map(render_text, reports)))
