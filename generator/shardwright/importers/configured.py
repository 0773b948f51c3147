"""Builds the model that a config.json describes, with the library that it names."""

import importlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from shardwright.errors import ShardwrightError, warn
from shardwright.importers import example_inputs
from shardwright.importers.config import Config, read_config
from shardwright.importers.examples import Example, Sizes
from shardwright.importers.known_fields import refuse_other_models
from shardwright.importers.pipelines import DENOISERS, pipeline_class, pipeline_parts
from shardwright.importers.source import require
from shardwright.importers.unread_fields import note_fields_read
from shardwright.importers.video import latent_channels
from shardwright.importers.weightless import without_weights
from shardwright.manifest.scalars import show

_UNGUIDED = ("Flux", "LatentConsistency")  # pipelines that do not double the batch for classifier-free guidance


def from_config(config: Config, sizes: Sizes, weights: bool) -> dict[str, list[Example]]:
    model = build_model(config, weights)
    if channels := latent_channels(config):  # it is not traced. `verify` draws latents of the planned size from this
        latent = torch.randn(1, channels, 2, 16, 16, generator=torch.Generator().manual_seed(0))
        return {"Decoder": [Example(model, (latent,), {}, "decode")]}
    try:
        return example_inputs.examples(model, sizes)
    except example_inputs.UnknownInputs as error:
        advice = "Import it from a function that returns (module, args, kwargs), as FILE.py:FUNCTION."
        raise config.refusal(f"{error} {advice}") from None


def from_pipeline(folder: Path, sizes: Sizes, weights: bool) -> dict[str, list[Example]]:
    """Each model is called as diffusers' text-to-image pipelines call it."""
    parts, name = pipeline_parts(folder), pipeline_class(folder)
    configs = {part: read_config(path) for part, path in parts.items()}
    models = {part: build_model(config, weights) for part, config in configs.items()}
    factor = example_inputs.latent_factor(models["vae"]) if "vae" in models else 1
    denoiser = next((models[part] for part in DENOISERS if part in models), None)
    if denoiser is not None and not sizes.resolutions:
        sizes = replace(sizes, resolutions=[example_inputs.usual_resolution(denoiser, factor)])
    lengths = {
        part: example_inputs.prompt_lengths(model, parts[part], sizes, name)
        for part, model in models.items()
        if part.startswith("text_encoder")
    }
    modules: dict[str, list[Example]] = {}
    for part, model in models.items():
        try:
            if part in lengths:
                found = {"Model": example_inputs.prompt_examples(model, lengths[part], sizes.batch, name)}
            elif part == "vae":
                found = example_inputs.examples(model, replace(sizes, lengths=()))
            else:
                batch = sizes.batch * (1 if name.startswith(_UNGUIDED) or not lengths else 2)
                joined = example_inputs.joined_lengths(lengths, name)
                found = example_inputs.examples(model, Sizes(sizes.resolutions, joined, batch), factor)
        except example_inputs.UnknownInputs as error:
            raise configs[part].refusal(f"{error} Import the pipeline's models one by one.") from None
        for module, examples in found.items():
            title = part.title().replace("_", "") if module == "Model" else module
            modules[title] = [its._replace(component=part) for its in examples]
    if "Decoder" in modules:
        modules["Decoder"] = modules.pop("Decoder")
        modules = {"Encoder": modules["Encoder"], **modules}
    return modules


def build_model(config: Config, weights: bool) -> nn.Module:
    refuse_other_models(config)
    model = _built(config, weights)
    if "model_type" in config.entries and "_class_name" not in config.entries:  # diffusers gives its own warning
        note_fields_read(config, model)
        warn(config.warnings())
    return model


def _built(config: Config, weights: bool) -> nn.Module:
    build, load = _constructors(config)
    try:
        if weights and any(config.path.parent.glob("*.safetensors")) and config.path.name == "config.json":
            return load(config.path.parent).float().eval()
        if weights:
            return _with_random_weights(build).eval()
        with torch.device("meta"):
            model = build()
        if _lacks_values(model):
            with without_weights():
                model = build()
        return model.eval()
    except ShardwrightError:
        raise
    except Exception as error:
        raise config.refusal(f"its library cannot build this model: {type(error).__name__}: {error}") from error


def _lacks_values(model: nn.Module) -> bool:
    """Whether it holds tensors that its constructor computes, and that no checkpoint has."""
    saved = model.state_dict().keys()
    attributes = (value for module in model.modules() for value in vars(module).values())
    return any(name not in saved for name, _ in model.named_buffers()) or any(map(torch.is_tensor, attributes))


def _with_random_weights(build: Callable[[], nn.Module]) -> nn.Module:
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = build()
        # Libraries start norms at one and biases at zero, where a missing one would not show.
        for parameter in model.parameters():
            if parameter.is_floating_point() and parameter.ndim and parameter.min() == parameter.max():
                parameter.add_(0.1 * torch.randn_like(parameter) / parameter[0].numel() ** 0.5)
        return model.float()


def _constructors(config: Config) -> tuple[Callable[[], nn.Module], Callable[[Path], nn.Module]]:
    """One that builds the model from the config, and one that loads it from its folder."""
    entries = config.entries
    if "_class_name" in entries:
        saved_as = entries["_class_name"]  # Flax's twin of a class has the same config
        cls = _model_class(
            config, "diffusers", saved_as.removeprefix("Flax") if isinstance(saved_as, str) else saved_as
        )
        return lambda: cls.from_config(entries), cls.from_pretrained
    if "model_type" in entries:
        return _transformers_constructors(config)
    if "architecture" in entries:
        timm = _library("timm")
        options = {name: entries[name] for name in ("num_classes", "pretrained_cfg") if name in entries}
        options |= entries.get("model_args", {})
        if not timm.is_model(name := str(entries["architecture"])):
            raise config.refusal(_unknown("timm", name))
        return (
            lambda: timm.create_model(name, **options),
            lambda folder: timm.create_model(name, checkpoint_path=folder / "model.safetensors", **options),
        )
    raise config.refusal("it has neither `model_type` nor `_class_name`. Name a model's own config.json.")


def _transformers_constructors(config: Config) -> tuple[Callable[[], nn.Module], Callable[[Path], nn.Module]]:
    transformers, model_type = _library("transformers"), config.get("model_type", str)
    if model_type not in transformers.CONFIG_MAPPING:
        raise config.refusal(_unknown("transformers", model_type))

    def settings() -> Any:
        return transformers.CONFIG_MAPPING[model_type].from_dict(dict(config.entries))

    if architectures := config.get("architectures", tuple[str, ...] | None, None):
        cls = _model_class(config, "transformers", architectures[0])
        return lambda: cls(settings()), cls.from_pretrained
    return lambda: transformers.AutoModel.from_config(settings()), transformers.AutoModel.from_pretrained


def _model_class(config: Config, library: str, name: object) -> Any:
    found = getattr(_library(library), name, None) if isinstance(name, str) else None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise config.refusal(_unknown(library, str(name)))
    return found


def _unknown(library: str, name: str) -> str:
    return (
        f"{show(name)} cannot be imported: {library} has no model {show(name)}. Update it, or name a FILE.py:FUNCTION."
    )


def _library(name: str) -> Any:
    require(name)
    return importlib.import_module(name)
