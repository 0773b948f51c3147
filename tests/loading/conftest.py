import pytest
import torch

from shardwright.testing import mock_mesh


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def device():
    """Values are exact, so that a small mistake shows."""
    with mock_mesh("t3k", (1, 2), rounding=False) as device:
        yield device
