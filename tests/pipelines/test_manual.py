"""Runs the examples of some pages as a reader would: save the manifests, generate, and run the code in order."""

import re
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["generated-api.md", "graphs.md", "pipelines.md", "verification.md"])
def test_examples(page, cli, mesh_device, monkeypatch):
    text = (DOCS / page).read_text()
    Path("shapes").mkdir()
    for name, manifest in re.findall(r"```yaml\n# (\S+)\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(manifest)
    assert cli("generate").exit_code == 0
    monkeypatch.syspath_prepend(Path.cwd())
    code, names = re.findall(r"```python\n(.*?)```", text, re.DOTALL), {"mesh_device": mesh_device}
    assert code
    try:
        exec("\n".join(code), names)
        for name in [name for name in names if name.startswith("test_")]:
            names[name]()
    finally:
        names.clear()
        for name in [name for name in sys.modules if name.partition(".")[0] == "generated"]:
            del sys.modules[name]
