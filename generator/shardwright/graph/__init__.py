"""Layers as graphs of typed tensors. Nothing here knows of a mesh."""
