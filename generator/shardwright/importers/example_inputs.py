"""Makes up the inputs of a model that is given by its config, from the names of `forward`'s parameters."""

import inspect
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import nn

from shardwright.errors import ShardwrightError
from shardwright.files.text import parse_json, read_bytes
from shardwright.importers.examples import Example, Sizes

LATENT_FACTOR = 8  # of the autoencoders of SD, SDXL, SD3 and FLUX.1
_CLIP_TOKENS = 77
_MEL_FRAMES = 501  # five seconds, in LTX
_TEXT_TOKENS = 512  # at most, where the config allows more
_T5_TOKENS = {"StableDiffusion3": 256, "PixArt": 120}  # the pipelines' `max_sequence_length`


class UnknownInputs(Exception):
    """The config does not say what the model takes."""


def examples(model: nn.Module, sizes: Sizes, factor: int | None = None) -> dict[str, list[Example]]:
    """`factor` is how many pixels a denoiser's latent stands for, along each side."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if hasattr(model, "encode") and hasattr(model, "decode") and _setting(model, "latent_channels"):
            return _autoencoder_examples(model, sizes)
        calls = []
        resolutions: Sequence[tuple[int, int] | None] = sizes.resolutions or [None]
        lengths: Sequence[int | None] = sizes.lengths or [None]
        for resolution, length in product(resolutions, lengths):
            inputs = _Inputs(model, resolution, length, sizes.batch, factor)
            calls.append(Example(model, (), inputs.arguments()))
            if resolution and not inputs.has_picture:
                raise ShardwrightError("this model takes no picture, so it has no --resolution.")
            if length and not inputs.has_tokens:
                raise ShardwrightError("this model takes no tokens, so it has no --length.")
        return {"Model": calls}


def latent_factor(autoencoder: nn.Module) -> int:
    blocks = _setting(autoencoder, "block_out_channels", "encoder_block_out_channels")
    return int(2 ** (len(blocks) - 1)) if blocks else LATENT_FACTOR


def usual_resolution(denoiser: nn.Module, factor: int) -> tuple[int, int]:
    height, width = _pair(_setting(denoiser, "sample_size") or 128)
    return height * factor, width * factor


def prompt_lengths(encoder: nn.Module, folder: Path, sizes: Sizes, pipeline: str) -> Sequence[int]:
    """CLIP's prompts are padded to its tokenizer's length. Only the others have a choice."""
    if "clip" not in _setting(encoder, "model_type"):
        usual = next((count for name, count in _T5_TOKENS.items() if pipeline.startswith(name)), _TEXT_TOKENS)
        return sizes.lengths or [usual]
    tokenizer = folder.with_name(folder.name.replace("text_encoder", "tokenizer")) / "tokenizer_config.json"
    positions = _setting(encoder, "max_position_embeddings")
    settings = parse_json(read_bytes(tokenizer), tokenizer) if tokenizer.exists() else {}
    return [min(settings.get("model_max_length", positions), positions)]


def prompt_examples(encoder: nn.Module, lengths: Sequence[int], batch: int, pipeline: str) -> list[Example]:
    reads_hidden_states = pipeline.startswith(("StableDiffusionXL", "StableDiffusion3"))
    calls = []
    for example in examples(encoder, Sizes(lengths=lengths, batch=batch))["Model"]:
        kwargs = {name: value for name, value in example.kwargs.items() if name != "attention_mask"}
        if reads_hidden_states and "clip" in _setting(encoder, "model_type"):
            kwargs["output_hidden_states"] = True
        calls.append(example._replace(kwargs=example.kwargs if pipeline.startswith("PixArt") else kwargs))
    return calls


def joined_lengths(lengths: Mapping[str, Sequence[int]], pipeline: str) -> Sequence[int]:
    """The denoiser's. SD3 puts T5's tokens after CLIP's, and the others take the last encoder's."""
    if not lengths:
        return ()
    first, last = next(iter(lengths.values())), list(lengths.values())[-1]
    if pipeline.startswith("StableDiffusion3"):
        return [first[0] + length for length in lengths.get("text_encoder_3", [_T5_TOKENS["StableDiffusion3"]])]
    return last


def _autoencoder_examples(model: nn.Module, sizes: Sizes) -> dict[str, list[Example]]:
    if sizes.lengths:
        raise ShardwrightError("this is an autoencoder, which has no --length. Use --resolution.")
    factor, found = latent_factor(model), {"Encoder": list[Example](), "Decoder": list[Example]()}
    for height, width in sizes.resolutions or [_pair(_setting(model, "sample_size") or 1024)]:
        _require_multiple(height, width, factor)
        picture = torch.randn(sizes.batch, _setting(model, "in_channels") or 3, height, width)
        latent = torch.randn(sizes.batch, _setting(model, "latent_channels"), height // factor, width // factor)
        found["Encoder"].append(Example(model, (picture,), {}, "encode"))
        found["Decoder"].append(Example(model, (latent,), {}, "decode"))
    return found


class _Inputs:
    def __init__(
        self, model: nn.Module, resolution: tuple[int, int] | None, length: int | None, batch: int, factor: int | None
    ) -> None:
        self._model, self._resolution, self._length, self._batch = model, resolution, length, batch
        self._factor = factor or (1 if _setting(model, "in_channels") in (1, 3) else LATENT_FACTOR)
        self._parameters = inspect.signature(model.forward).parameters
        self.has_picture = self.has_tokens = False

    def arguments(self) -> dict[str, Any]:
        if hasattr(self._model, "pretrained_cfg"):
            channels, *size = self._model.pretrained_cfg["input_size"]  # type: ignore[index]
            return {next(iter(self._parameters)): self._picture(channels, size)}
        if self._get("upsample_factors") and self._get("output_sampling_rate"):
            return {next(iter(self._parameters)): self._spectrogram()}
        found = self._of_transformers() if self._get("model_type") else self._of_denoiser()
        found = {name: found[name] for name in self._parameters if name in found}
        kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        needed = [name for name, its in self._parameters.items() if its.default is its.empty and its.kind not in kinds]
        if missing := [name for name in needed or list(self._parameters)[:1] if name not in found]:
            raise UnknownInputs(f"a config does not say what `{missing[0]}` is, which {self._name} takes.")
        return found

    @property
    def _name(self) -> str:
        return type(self._model).__name__

    def _get(self, *names: str) -> Any:
        return _setting(self._model, *names)

    def _picture(self, channels: int, usual: Any) -> torch.Tensor:
        self.has_picture = True
        return torch.randn(self._batch, channels, *(self._resolution or _pair(usual)))

    def _spectrogram(self) -> torch.Tensor:
        """A vocoder's: the mel bins of each frame, for each channel of the sound."""
        self.has_tokens, channels = True, self._get("out_channels")
        return torch.randn(self._batch, channels, self._length or _MEL_FRAMES, self._get("in_channels") // channels)

    def _of_transformers(self) -> dict[str, Any]:
        config: Any = self._model.config
        found: dict[str, Any] = {"use_cache": False} if getattr(config, "use_cache", False) else {}
        if "pixel_values" in self._parameters:
            vision = getattr(config, "vision_config", config)
            found["pixel_values"] = self._picture(
                getattr(vision, "num_channels", 3), getattr(vision, "image_size", 224)
            )
        if "input_features" in self._parameters and self._get("num_mel_bins") and self._get("max_source_positions"):
            frames = 2 * self._get("max_source_positions")
            found["input_features"] = torch.randn(self._batch, self._get("num_mel_bins"), frames)
        if {"input_ids", "decoder_input_ids"} & self._parameters.keys():
            self.has_tokens, text = True, getattr(config, "text_config", config)
            limit = getattr(text, "max_position_embeddings", None) or getattr(text, "max_target_positions", None)
            length = self._length or min(limit or _TEXT_TOKENS, _TEXT_TOKENS)
            if limit and length > limit:
                raise ShardwrightError(f"this model has {limit} positions. Give a --length of {limit} at most.")
            ids = torch.randint(text.vocab_size, (self._batch, length))
            found |= {"input_ids": ids, "decoder_input_ids": ids.clone()}
            if "input_ids" in self._parameters:
                found["attention_mask"] = torch.ones_like(ids)
            if getattr(text, "type_vocab_size", 0) > 1:
                found["token_type_ids"] = torch.zeros_like(ids)
        return found

    def _of_denoiser(self) -> dict[str, Any]:
        batch, channels, is_packed = self._batch, self._get("in_channels"), "img_ids" in self._parameters
        if not isinstance(channels, int):
            return {}
        self.has_picture = True
        height, width = self._resolution or usual_resolution(self._model, self._factor)
        step = self._factor * (2 if is_packed else 1)
        patch = self._get("patch_size")
        _require_multiple(height, width, step * (patch if isinstance(patch, int) else 1))
        rows, columns = height // step, width // step
        latent = torch.randn((batch, rows * columns, channels) if is_packed else (batch, channels, rows, columns))
        found: dict[str, Any] = {"sample": latent, "hidden_states": latent}
        found["timestep"] = torch.full((batch,), 0.5 if is_packed else 500.0)
        usual = _TEXT_TOKENS if is_packed else _CLIP_TOKENS
        if self._name.startswith("SD3"):
            usual += _T5_TOKENS["StableDiffusion3"]
        features = self._get("joint_attention_dim", "caption_channels", "encoder_hid_dim", "cross_attention_dim")
        if features and "encoder_hidden_states" in self._parameters:
            self.has_tokens = True
            found["encoder_hidden_states"] = torch.randn(batch, self._length or usual, _pair(features)[0])
        if features := self._get("pooled_projection_dim"):
            found["pooled_projections"] = torch.randn(batch, features)
        if self._get("guidance_embeds"):
            found["guidance"] = torch.full((batch,), 3.5)
        if is_packed:
            axes = len(self._get("axes_dims_rope") or range(3))
            places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).float()
            found["img_ids"] = torch.nn.functional.pad(places, (1, axes - 3))
            found["txt_ids"] = torch.zeros(self._length or usual, axes)
        if classes := self._get("num_class_embeds") or (
            self._name.startswith("DiT") and self._get("num_embeds_ada_norm")
        ):
            found["class_labels"] = torch.randint(classes, (batch,))
        if self._get("addition_embed_type") == "text_time":
            found["added_cond_kwargs"] = self._sdxl_conditions(height, width)
        return found

    def _sdxl_conditions(self, height: int, width: int) -> dict[str, torch.Tensor]:
        total, each = self._get("projection_class_embeddings_input_dim"), self._get("addition_time_embed_dim")
        # The refiner has one text encoder, and an aesthetic score in place of the target's size.
        is_refiner = total - 5 * each == self._get("cross_attention_dim")
        ids = [height, width, 0, 0, *([6] if is_refiner else [height, width])]
        return {
            "text_embeds": torch.randn(self._batch, total - len(ids) * each),
            "time_ids": torch.tensor([ids] * self._batch, dtype=torch.float32),
        }


def _setting(model: nn.Module, *names: str) -> Any:
    config = getattr(model, "config", None)
    return next((value for name in names if (value := getattr(config, name, None))), None)


def _pair(size: Any) -> tuple[int, int]:
    return (size[0], size[-1]) if isinstance(size, list | tuple) else (size, size)


def _require_multiple(height: int, width: int, step: int) -> None:
    if height % step or width % step:
        raise ShardwrightError(
            f"this model cannot take {height}x{width} pixels. Give --resolution a multiple of {step}."
        )
