"""Writes manifests from the configs of models, and from torch modules."""

from shardwright.importers.known import Layer, Unsupported, register
from shardwright.importers.weightless import without_weights

__all__ = ["Layer", "Unsupported", "register", "without_weights"]
