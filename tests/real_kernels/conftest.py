import pytest

from shardwright.mock.tools import find_library, find_sfpi, find_simulator
from shardwright.testing import MissingTool


def _or_skip(find, *arguments):
    try:
        return find(*arguments)
    except MissingTool as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def sfpi():
    return _or_skip(find_sfpi)


@pytest.fixture(scope="session")
def simulator(sfpi):
    """Call it with the builds that a test needs."""
    folder = _or_skip(find_simulator)
    return lambda *builds: [_or_skip(find_library, folder, build) for build in builds]
