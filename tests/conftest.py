"""What all tests share."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from click.testing import CliRunner, Result

from shardwright.cli import main
from shardwright.mock.kernel_cache import kernel_cache


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--accept", action="store_true", help="Rewrite the golden files with what is produced now.")
    parser.addoption("--kernels", action="store_true", help="Also run the long tests on real kernels.")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # hypothesis parses every module that has been imported, and later there are thousands of generated ones.
    items.sort(key=lambda item: not getattr(item.obj, "is_hypothesis_test", False))
    if not config.getoption("--kernels"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow_kernels")])
        items[:] = [item for item in items if not item.get_closest_marker("slow_kernels")]


@pytest.fixture
def accept(request: pytest.FixtureRequest) -> bool:
    return bool(request.config.getoption("--accept"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Tests neither read nor fill the user's cache, but for compiled kernels, which take too long to make anew."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARDWRIGHT_KERNEL_CACHE", str(kernel_cache()))
        patch.setenv("SHARDWRIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cli(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Callable[..., Result]:
    """Runs the command line in this process, in `tmp_path`. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
