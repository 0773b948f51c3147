"""The modules of catalogue.yaml and helpers.yaml, by name."""

from pathlib import Path

import yaml

from real_kernels.random_modules import Drawn


def _cases(file_name):
    file = yaml.safe_load(Path(__file__).with_name(file_name).read_text())
    return {
        name: Drawn(module, file["meshes"][mesh])
        for mesh, modules in file["modules"].items()
        for name, module in modules.items()
    }


WITH_HELPERS = _cases("helpers.yaml")
CASES = _cases("catalogue.yaml") | WITH_HELPERS
