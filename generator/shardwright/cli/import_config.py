"""`shardwright import`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from shardwright.cli.results import save
from shardwright.errors import Location, Problem, ShardwrightError, warn
from shardwright.importers.config import Config, read_config
from shardwright.importers.known_fields import refuse_other_models
from shardwright.importers.language import FAMILIES, language_modules, text_model
from shardwright.importers.options import mesh_lines, module_options, read_option, read_options
from shardwright.importers.vae import VAE_CLASSES, vae_modules
from shardwright.importers.writing import ModuleOptions
from shardwright.manifest import names, parse_manifest
from shardwright.manifest.fields import PackageName, Size, SizePair
from shardwright.manifest.scalars import show
from shardwright.passes.plan import Plan
from shardwright.passes.planner import plan_manifest

_SETTABLE = ("copies", "parallel", "dtype", "weight_dtype", "fabric", "dram_reserve", "system")  # each has an option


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
    parallel: str | None = None,
    fabric: str | None = None,
    dram_reserve: int | None = None,
    dtype: str | None = None,
    weight_dtype: str | None = None,
    copies: str | None = None,
) -> None:
    config = read_config(path)
    model, modules = _modules(
        config,
        read_options("--resolution", SizePair, resolutions),
        read_options("--length", Size, lengths),
        batch,
        module_options(copies, dtype, weight_dtype),
    )
    warn(config.warnings())
    package = _default_name(output, model) if name is None else read_option("--name", PackageName, name)
    lines = [
        f"# Imported from a config.json ({model}). It is yours to edit.",
        "version: 1",
        f"name: {package}  # of the generated package",
        "meshes:  # one generated file each; `shardwright explain` shows how each is laid out",
        *(f"  {line}" for line in mesh_lines(systems, parallel, fabric, dram_reserve)),
        "modules:",
        *(f"  {line}" for line in modules),
    ]
    text = "\n".join(lines) + "\n"
    warn(Problem(warning.message, Location(str(config.path))) for warning in _plan(text, config).warnings)
    if output:
        save(output, text, force=force)
        click.echo(f"Next: shardwright generate {output}", err=True)
    else:
        click.echo(text, nl=False)


def _modules(
    config: Config, resolutions: Sequence[tuple[int, int]], lengths: Sequence[int], batch: int, options: ModuleOptions
) -> tuple[str, list[str]]:
    model = config.get("model_type", str, None) or config.get("_class_name", str, None)
    if model is None and {"block_out_channels", "latent_channels"} <= config.entries.keys():
        model = "AutoencoderKL"
    if model is None:
        raise config.refusal("it has neither `model_type` nor `_class_name`. Name a model's own config.json.")
    refuse_other_models(config)
    if model.lower() in VAE_CLASSES:
        if lengths:
            raise config.refusal("this is a VAE, which has no --length. Use --resolution.")
        return "vae", vae_modules(config, resolutions, batch, options)
    model_type = model.lower()
    if model_type == "gemma3":
        config, model_type = text_model(config), "gemma3_text"
    if model_type not in FAMILIES:
        advice = "Name its vae/config.json." if model.endswith("Pipeline") else "Write its manifest by hand."
        known = "diffusers' AutoencoderKL and transformers' Llama, Qwen2 and Gemma"
        raise config.refusal(f"{show(model)} cannot be imported, only {known}. {advice}")
    if resolutions:
        raise config.refusal("this is a language model, which has no --resolution. Use --length.")
    return model_type.removesuffix("_text"), language_modules(config, model_type, lengths, batch, options)


def _default_name(output: Path | None, model: str) -> str:
    with suppress(ValueError):
        return names.package_name(re.sub(r"[-. ]", "_", output.stem)) if output else model
    return model


def _plan(text: str, config: Config) -> Plan:
    """The manifest has no file yet, so its problems are told as the config's."""
    try:
        return plan_manifest(parse_manifest(text))
    except ShardwrightError as error:
        message = error.problems[0].message
        options = [
            f"--{field.replace('_', '-')}" for field in _SETTABLE if re.search(rf"`{field}\b| {field} of ", message)
        ]
        advice = f" The options for that: {', '.join(options)}." if options else ""
        raise config.refusal(f"its manifest would not generate: {message}{advice}") from None
