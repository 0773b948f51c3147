import pytest

DEMO = """\
version: 1
name: demo
meshes:
  one: {system: n150}
  rows: {system: t3k, shape: [1, 4], parallel: {height: 1}}
modules:
  Smooth: {kind: conv2d, input: [1, 62, 64, 32], out_channels: 64, kernel_size: 3, padding: 1}
"""


@pytest.fixture
def demo(tmp_path):
    """A small manifest, as shapes/demo.yaml in the folder that `cli` runs in."""
    path = tmp_path / "shapes" / "demo.yaml"
    path.parent.mkdir()
    path.write_text(DEMO)
    return path


@pytest.fixture
def edit():
    def replace_in(path, old, new):
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return replace_in


@pytest.fixture
def contents():
    """The text of every file under a folder."""
    return lambda folder: {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}
