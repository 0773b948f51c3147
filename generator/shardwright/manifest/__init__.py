"""Reading and validating manifests."""

from shardwright.manifest.document import Manifest
from shardwright.manifest.loader import load_manifest, parse_manifest

__all__ = ["Manifest", "load_manifest", "parse_manifest"]
