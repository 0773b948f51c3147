"""Gives a layer that has been read other values for some of its fields."""

from collections.abc import Mapping
from typing import Any, cast

from shardwright.errors import PlanError
from shardwright.manifest.fields import Record
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.validation import validate


def overridden(layer: LayerSpec, fields: Mapping[str, Any]) -> LayerSpec:
    """`fields` are as a manifest writes them. A record, such as `compute`, keeps what they leave out of it."""
    given = layer.model_dump(exclude_unset=True)
    for name, value in fields.items():
        merges = isinstance(value, dict) and isinstance(getattr(layer, name), Record)
        given[name] = given.get(name, {}) | value if merges else value
    changed, faults = validate(type(layer), given)
    if faults:
        raise PlanError(faults[0].message, *faults[0].path)
    return cast(LayerSpec, changed)
