"""Reading and validating manifests."""

from shardwright.files.manifest_paths import find_manifests
from shardwright.manifest.document import Manifest
from shardwright.manifest.loader import load_manifest, parse_manifest

__all__ = ["Manifest", "find_manifests", "load_manifest", "parse_manifest"]
