"""The modules of catalogue.yaml, by name."""

from pathlib import Path

import yaml

from real_kernels.random_modules import Drawn

_FILE = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())

CASES = {
    name: Drawn(module, _FILE["meshes"][mesh])
    for mesh, modules in _FILE["modules"].items()
    for name, module in modules.items()
}
