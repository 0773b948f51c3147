"""`shardwright import`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from shardwright.commands.results import save
from shardwright.errors import ShardwrightError
from shardwright.importing.config import Config, flow, read_config
from shardwright.importing.language import FAMILIES, language_modules
from shardwright.importing.vae import VAE_CLASSES, vae_modules
from shardwright.manifest import names, parse_manifest
from shardwright.manifest.conform import Conformer
from shardwright.manifest.fields import Count, PackageName, Size, SizePair
from shardwright.manifest.mesh import SystemName
from shardwright.manifest.scalars import show
from shardwright.planning.planner import plan_manifest


def run_import(
    path: Path,
    *,
    systems: Sequence[str],
    resolutions: Sequence[str],
    lengths: Sequence[str],
    batch: int,
    name: str | None,
    output: Path | None,
    force: bool,
) -> None:
    config = read_config(path)
    model, modules = _modules(
        config, _options("--resolution", SizePair, resolutions), _options("--length", Size, lengths), batch
    )
    package = _default_name(output, model) if name is None else _option("--name", PackageName, name)
    lines = [
        f"# Imported from a config.json ({model}). It is yours to edit.",
        "version: 1",
        f"name: {package}  # of the generated package",
        "meshes:  # one generated file each; `shardwright explain` shows how each is laid out",
        *(f"  {line}" for line in dict.fromkeys(map(_mesh, _items(systems)))),
        "modules:",
        *(f"  {line}" for line in modules),
    ]
    text = "\n".join(lines) + "\n"
    _require_a_plan(text, config)
    if output:
        save(output, text, force=force)
        click.echo(f"Next: shardwright generate {output}", err=True)
    else:
        click.echo(text, nl=False)


def _modules(
    config: Config, resolutions: Sequence[tuple[int, int]], lengths: Sequence[int], batch: int
) -> tuple[str, list[str]]:
    model = config.get("model_type", str, None) or config.get("_class_name", str, None)
    if model is None and {"block_out_channels", "latent_channels"} <= config.entries.keys():
        model = "AutoencoderKL"
    if model is None:
        raise config.refusal("it has neither `model_type` nor `_class_name`. Name a model's own config.json.")
    if model.lower() in VAE_CLASSES:
        if lengths:
            raise config.refusal("this is a VAE, which has no --length. Use --resolution.")
        return "vae", vae_modules(config, resolutions, batch)
    model_type = model.lower()
    if model_type == "gemma3":
        config, model_type = config.section("text_config"), "gemma3_text"
    if model_type not in FAMILIES:
        advice = "Name its vae/config.json." if model.endswith("Pipeline") else "Write its manifest by hand."
        known = "diffusers' AutoencoderKL and transformers' Llama, Qwen2 and Gemma"
        raise config.refusal(f"{show(model)} cannot be imported, only {known}. {advice}")
    if resolutions:
        raise config.refusal("this is a language model, which has no --resolution. Use --length.")
    return model_type.removesuffix("_text"), language_modules(config, model_type, lengths, batch)


def _items(values: Sequence[str]) -> list[str]:
    """An option may be repeated, or hold a list with commas."""
    return [item.strip() for value in values for item in value.split(",")]


def _option(option: str, annotation: Any, text: str) -> Any:
    conformer = Conformer()
    value = conformer.value(annotation, text, (option,))
    if conformer.faults:
        raise ShardwrightError(conformer.faults[0].message)
    return value


def _options(option: str, annotation: Any, values: Sequence[str]) -> list[Any]:
    return list(dict.fromkeys(_option(option, annotation, item) for item in _items(values)))


def _mesh(text: str) -> str:
    written, _, part = text.partition(":")
    system = _option("--system", SystemName, written)
    if not part:
        return f"{system}: {flow({'system': system})}"
    rows, columns = _option("the shape after --system's colon", tuple[Count, Count], part)
    return f"{system}_{rows}x{columns}: {flow({'system': system, 'shape': [rows, columns]})}"


def _default_name(output: Path | None, model: str) -> str:
    with suppress(ValueError):
        return names.package_name(re.sub(r"[-. ]", "_", output.stem)) if output else model
    return model


def _require_a_plan(text: str, config: Config) -> None:
    """The manifest has no file yet, so its problems are told as the config's."""
    try:
        plan_manifest(parse_manifest(text))
    except ShardwrightError as error:
        raise config.refusal(f"its manifest would not generate: {error.problems[0].message}") from None
