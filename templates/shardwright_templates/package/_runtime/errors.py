"""What generated layers raise."""


class Unplanned(ValueError):
    """A mesh or a tensor is not one that the layer was planned for."""


class LoadingError(ValueError):
    """Weights are not those that the layer takes."""


class OutOfMemory(RuntimeError):
    """A chip had less memory free than the plan counted on."""
