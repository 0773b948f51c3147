"""Moves the runtime out of a package, for `runtime: shared`."""

import hashlib
import json
from collections.abc import Mapping

from shardwright.emit.environment import template
from shardwright.emit.package import COPY_HEADER, runtime_paths
from shardwright.files.output import RUNTIME_LINK, SHARED_PREFIX, Package


def share_runtime(files: Mapping[str, str]) -> tuple[dict[str, str], Package]:
    """The package with a link in its runtime's place, and the runtime as a package that is named for its contents."""
    shared = {path: files[path] for path in runtime_paths()}
    name = SHARED_PREFIX + hashlib.sha256(json.dumps(shared, sort_keys=True).encode()).hexdigest()[:12]
    rest = {path: text for path, text in files.items() if path not in shared}
    link = template("shared_runtime.py.j2").render(header=COPY_HEADER, name=name)
    init = f'{COPY_HEADER}\n"""The runtime of the packages beside this folder that have `runtime: shared`."""\n'
    return rest | {RUNTIME_LINK: link}, Package(name, shared | {"__init__.py": init})
