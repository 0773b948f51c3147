"""Shardwright plans and generates ttnn layers for Tenstorrent meshes."""

import sys

from shardwright.released_paths import ReleasedPaths

sys.meta_path.insert(0, ReleasedPaths())
