"""Writes manifests from the configs of models, and from torch modules."""

from shardwright.importers.known import Layer, Unsupported, register

__all__ = ["Layer", "Unsupported", "register"]
