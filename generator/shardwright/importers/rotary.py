"""A config's rotary embeddings. transformers 4 has `rope_theta` and `rope_scaling`, and 5 has `rope_parameters`.

Where a config has several, they rank as in transformers 5.
"""

import math
from collections.abc import Callable
from typing import Any

from shardwright.importers.config import Config
from shardwright.manifest.fields import PositiveNumber, Size
from shardwright.manifest.scalars import show


def shared_rope(config: Config, default_positions: int, phi3_head: int | None = None) -> dict[str, Any]:
    """Of a model whose layers all have the same. `phi3_head` is the head size of a Phi, which may turn a part of it."""
    rope, parameters = config.section("rope_scaling"), config.section("rope_parameters")
    theta = config.get("rope_theta", PositiveNumber, 1e4)
    if not rope.entries:
        rope = parameters
    fields = _fields(config, [rope], theta, default_positions, config, phi3_head)
    if rope is not parameters:
        parameters.ignore(*parameters.entries)
        if not parameters.entries.items() <= (rope.entries | {"rope_theta": fields["theta"]}).items():
            config.warn(
                f"`{config.prefix}rope_scaling` replaces all of `rope_parameters`, as in transformers, so `rope_theta` "
                f"is {fields['theta']:g}. If that is not meant, keep only `rope_parameters`, with the scaling in it."
            )
    return fields


def gemma3_rope(config: Config, layer_type: str, default_positions: int) -> dict[str, Any]:
    """Its sliding layers have a base of their own, and `rope_scaling` is not for them."""
    config.ignore("rope_theta", "rope_local_base_freq", "rope_scaling")
    by_type = config.section("rope_parameters")
    by_type.ignore("sliding_attention", "full_attention")
    own = by_type.section(layer_type)
    if layer_type == "sliding_attention":
        return _fields(config, [own], config.get("rope_local_base_freq", PositiveNumber, 1e4), default_positions)
    scaling = config.section("rope_scaling")
    if "type" in scaling.entries and "rope_type" not in scaling.entries:
        raise config.refusal(
            f"`{scaling.prefix}type` is read by transformers 4 and not by 5, so the model is one of two. "
            "Rename it `rope_type` to have the scaling, or remove `rope_scaling`."
        )
    return _fields(config, [scaling, own], config.get("rope_theta", PositiveNumber, 1e6), default_positions)


def _fields(
    config: Config,
    sources: list[Config],
    theta: float,
    default_positions: int,
    original: Config | None = None,
    phi3_head: int | None = None,
) -> dict[str, Any]:
    """Of `sources`, the first that has a field gives it. `original` may override the length of pretraining."""

    def get(key: str, annotation: Any, *default: Any) -> Any:
        for source in sources:
            source.ignore(key)
        giver = next((source for source in sources if key in source.entries), None)
        return (giver or max(sources, key=lambda source: len(source.entries))).get(key, annotation, *default)

    for source in () if phi3_head else (config, *sources):
        if source.get("partial_rotary_factor", float | None, None) not in (None, 1):
            message = "is not 1, and this family of models turns whole heads. Write `rope: {dims: N}` by hand."
            raise config.refusal(f"`{source.prefix}partial_rotary_factor` {message}")
    for source in sources:
        for key, value in source.entries.items():
            if isinstance(value, dict):
                message = "this model has one rotary embedding for all layers. Move its fields up a level."
                raise config.refusal(f"`{source.prefix[:-1]}` has a mapping under {show(key)}, but {message}")

    fields: dict[str, Any] = {"theta": get("rope_theta", PositiveNumber, theta)}
    rope_type = get("rope_type", str, get("type", str, "default")).lower()
    if phi3_head:
        part = get("partial_rotary_factor", PositiveNumber, config.get("partial_rotary_factor", PositiveNumber, 1))
        fields |= {"dims": int(phi3_head * part)} if part != 1 else {}
        rope_type = "longrope" if rope_type in ("su", "yarn") else rope_type  # its older names
    if rope_type not in ("default", "linear", "llama3", "yarn", "longrope"):
        message = f"has {show(rope_type)} scaling, and only linear, llama3, yarn and longrope are computed."
        raise config.refusal(
            f"its rotary embedding {message} Import a copy without the scaling, and pass tables: "
            "`rope: {tables: true}`."
        )
    if rope_type == "default":
        return fields
    if rope_type == "linear":
        return fields | {"scaling": {"rope_type": rope_type, "factor": get("factor", PositiveNumber)}}

    key, longest = "original_max_position_embeddings", config.get("max_position_embeddings", Size, default_positions)
    positions = get(key, Size, longest)
    if original:  # a Phi's config always has its own
        positions = original.get(key, Size, default_positions if phi3_head else positions)
    if rope_type == "llama3":
        scaling = {name: get(name, PositiveNumber) for name in ("factor", "low_freq_factor", "high_freq_factor")}
    else:
        scaling = {"factor": get("factor", PositiveNumber | None, None) or longest / positions}
        if (magnitude := get("attention_factor", PositiveNumber | None, None)) is not None:
            scaling["attention_factor"] = magnitude
        if rope_type == "yarn":
            scaling = _yarn(get, scaling["factor"], may_round_off=original is not None) | scaling
        else:
            scaling |= {name: list(get(name, tuple[PositiveNumber, ...])) for name in ("short_factor", "long_factor")}
    return fields | {"scaling": {"rope_type": rope_type, **scaling, key: positions}}


def _yarn(get: Callable[..., Any], factor: float, *, may_round_off: bool) -> dict[str, Any]:
    """transformers reads `truncate` only of a model that has one rotary embedding."""
    fields = {name: turns for name in ("beta_fast", "beta_slow") if (turns := get(name, float | None, None))}
    if may_round_off and not get("truncate", bool, True):
        fields["truncate"] = False
    scales = [get(name, float | None, None) for name in ("mscale", "mscale_all_dim")]
    if all(scales) and factor > 1:
        over, under = (0.1 * scale * math.log(factor) + 1 for scale in scales)
        fields["attention_factor"] = over / under
    return fields
