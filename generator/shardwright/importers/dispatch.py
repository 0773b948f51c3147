"""Whole models whose manifests are written from their configs alone. All others are traced."""

from collections.abc import Callable

from shardwright.importers.causal_lm import whole_language_model
from shardwright.importers.config import Config
from shardwright.importers.examples import Sizes
from shardwright.importers.video import video_decoder
from shardwright.importers.writing import ModuleOptions

# Each gives the manifest's lines from `blocks:` or `modules:` on, or None for a config that is not its own.
WHOLE_IMPORTERS: list[Callable[[Config, Sizes, ModuleOptions], list[str] | None]] = [
    video_decoder,
    whole_language_model,
]
