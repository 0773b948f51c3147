"""What the tests ask of a run on the simulator."""

import pytest


def require_right_values(cases):
    """Skips where the only failures are things that this ttsim does not implement."""
    assert cases
    assert not [str(case) for case in cases if not case.passed and not case.simulator_lacks]
    for case in (case for case in cases if case.simulator_lacks):
        pytest.skip(str(case))
    assert all(case.level == "simulator" and "values" in case.checked for case in cases)
