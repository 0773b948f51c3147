"""What the mock raises, beside ttnn's own errors.

No error is a RuntimeError, so code that handles ttnn's refusals does not swallow them.
"""


class MockError(Exception):
    """The mock cannot do what was asked."""


class Hazard(MockError):
    """ttnn accepts this call, but silicon would hang, race or give wrong values."""


class HazardWarning(UserWarning):
    """Tenstorrent advises against this call, though it nearly always gives the right values."""


class UnwrappedOp(MockError):
    """The mock does not know what this op, or this argument of it, does to values."""


class UnknownValues(MockError):
    """A tensor was downloaded whose values were never computed."""


class FreedTensor(MockError):
    """A tensor was used after its memory was freed, which would crash ttnn."""
