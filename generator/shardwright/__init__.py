"""Shardwright plans and generates ttnn layers for Tenstorrent meshes."""
