"""`shardwright import`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import click

from shardwright.cli.results import save
from shardwright.errors import Location, Problem, ShardwrightError, warn
from shardwright.files.text import file_error
from shardwright.importers.config import Config, read_config
from shardwright.importers.dispatch import WHOLE_IMPORTERS
from shardwright.importers.examples import Sizes
from shardwright.importers.known_fields import refuse_other_models
from shardwright.importers.language import FAMILIES, language_modules, text_model
from shardwright.importers.options import mesh_lines, module_options, read_option, read_options
from shardwright.importers.pipelines import is_pipeline
from shardwright.importers.source import load_source, names_code
from shardwright.importers.vae import VAE_CLASSES, vae_modules
from shardwright.importers.writing import ModuleOptions
from shardwright.manifest import names, parse_manifest
from shardwright.manifest.fields import PackageName, Size, SizePair
from shardwright.passes.plan import Plan
from shardwright.passes.planner import plan_manifest

_SETTABLE = ("copies", "parallel", "dtype", "weight_dtype", "fabric", "dram_reserve", "system")  # each has an option


def run_import(
    path: Path,
    *,
    systems: Sequence[str],
    resolutions: Sequence[str],
    lengths: Sequence[str],
    batch: int | None,
    name: str | None,
    output: Path | None,
    force: bool,
    whole: bool = False,
    parallel: str | None = None,
    fabric: str | None = None,
    dram_reserve: int | None = None,
    dtype: str | None = None,
    weight_dtype: str | None = None,
    copies: str | None = None,
) -> None:
    sizes = Sizes(
        tuple(read_options("--resolution", SizePair, resolutions)),
        tuple(read_options("--length", Size, lengths)),
        batch or 1,
        has_batch=batch is not None,
    )
    options, meshes = module_options(copies, dtype, weight_dtype), mesh_lines(systems, parallel, fabric, dram_reserve)
    package = None if name is None else read_option("--name", PackageName, name)
    origin, model, body = _imported(path, whole, sizes, options)
    lines = [
        f"# Imported from {origin.description}. It is yours to edit.",
        "version: 1",
        f"name: {package or _default_name(output, model)}  # of the generated package",
        "meshes:  # one generated file each; `shardwright explain` shows how each is laid out",
        *(f"  {line}" for line in meshes),
        *body,
    ]
    text = "\n".join(lines) + "\n"
    warn(Problem(warning.message, Location(str(origin.path))) for warning in _plan(text, origin.path).warnings)
    if output:
        save(output, text, force=force)
        click.echo(f"Next: shardwright generate {output}", err=True)
    else:
        click.echo(text, nl=False)


class _Origin(NamedTuple):
    path: Path
    description: str


def _imported(path: Path, whole: bool, sizes: Sizes, options: ModuleOptions) -> tuple[_Origin, str, list[str]]:
    """Also gives a name for the package, and the manifest's blocks and modules."""
    if names_code(path) or (is_pipeline(path) and (whole or not _has_plain_vae(path))):
        return _traced(path, sizes, options)
    config = read_config(path)
    model = _model_name(config)
    refuse_other_models(config)
    if model.endswith("Pipeline"):
        raise config.refusal("this is no model's config. Name the pipeline's folder, or its vae/config.json.")
    if whole or model.lower() not in (*VAE_CLASSES, *FAMILIES, "gemma3"):
        body = next((lines for importer in WHOLE_IMPORTERS if (lines := importer(config, sizes, options))), None)
        if body is None:
            return _traced(config.path, sizes, options)
        model = re.sub(r"\W", "_", model.lower(), flags=re.ASCII)
    else:
        model, modules = _modules(config, model, sizes, options)
        body = ["modules:", *(f"  {line}" for line in modules)]
    warn(config.warnings())
    return _Origin(config.path, f"a config.json ({model})"), model, body


def _model_name(config: Config) -> str:
    model = config.get("model_type", str, None) or config.get("_class_name", str, None)
    if model is None and {"block_out_channels", "latent_channels"} <= config.entries.keys():
        model = "AutoencoderKL"
    if (model := model or config.get("architecture", str, None)) is None:
        raise config.refusal("it has neither `model_type` nor `_class_name`. Name a model's own config.json.")
    return str(model)


def _has_plain_vae(pipeline: Path) -> bool:
    """Without --whole, a pipeline's folder stands for its VAE's decoder."""
    return (pipeline / "vae/config.json").is_file() and _model_name(read_config(pipeline)).lower() in VAE_CLASSES


def _traced(source: Path, sizes: Sizes, options: ModuleOptions) -> tuple[_Origin, str, list[str]]:
    examples = load_source(source, sizes)
    from shardwright.importers.whole import import_modules  # it needs torch, which `load_source` has looked for

    classes = ", ".join(dict.fromkeys(type(its[0].module).__name__ for its in examples.values()))
    return _Origin(source, classes), "model", import_modules(examples).lines(options)


def _modules(config: Config, model: str, sizes: Sizes, options: ModuleOptions) -> tuple[str, list[str]]:
    if model.lower() in VAE_CLASSES:
        if sizes.lengths:
            raise config.refusal("this is a VAE, which has no --length. Use --resolution.")
        return "vae", vae_modules(config, sizes.resolutions, sizes.batch, options)
    model_type = model.lower()
    if model_type == "gemma3":
        config, model_type = text_model(config), "gemma3_text"
    if sizes.resolutions:
        raise config.refusal("this is a language model, which has no --resolution. Use --length.")
    return model_type.removesuffix("_text"), language_modules(config, model_type, sizes.lengths, sizes.batch, options)


def _default_name(output: Path | None, model: str) -> str:
    with suppress(ValueError):
        return names.package_name(re.sub(r"[-. ]", "_", output.stem)) if output else model
    return model


def _plan(text: str, source: Path) -> Plan:
    """The manifest has no file yet, so its problems are told as the source's."""
    try:
        return plan_manifest(parse_manifest(text))
    except ShardwrightError as error:
        message = error.problems[0].message
        options = [
            f"--{field.replace('_', '-')}" for field in _SETTABLE if re.search(rf"`{field}\b| {field} of ", message)
        ]
        advice = f" The options for that: {', '.join(options)}." if options else ""
        raise file_error(source, f"its manifest would not generate: {message}{advice}") from None
