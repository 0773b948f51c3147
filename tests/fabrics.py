"""Opens the mock on a fabric that `mock_mesh` does not offer."""

from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def fabric_2d():
    """A mesh that is opened inside gets ttnn's real 2-D fabric in place of the 1-D one."""
    import ttnn

    real, configs = ttnn.set_fabric_config, ttnn.FabricConfig
    with patch.object(ttnn, "set_fabric_config", lambda c: real(configs.FABRIC_2D if c == configs.FABRIC_1D else c)):
        yield
