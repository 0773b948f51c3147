"""A helper of a generated package makes calls that no step names, so `test_form` does not judge them."""

import pytest

from real_kernels.catalogue import WITH_HELPERS
from real_kernels.test_mock_against_kernels import require_agreement, shadow
from shardwright.steps.pricing import op_name
from shardwright.target.costs.helpers import HELPERS


def test_every_helper_has_a_case():
    plans = (case.plan().meshes[0].modules[0].cases[0] for case in WITH_HELPERS.values())
    assert {op_name(step.expression) for plan in plans for _, step in plan.schedule() if step.programs} >= set(HELPERS)


@pytest.mark.slow_kernels
@pytest.mark.parametrize("name", WITH_HELPERS)
def test_every_call_of_a_helper_agrees(name, simulator, tmp_path):
    found = shadow([name], tmp_path)
    for op in found[name] if isinstance(found[name], dict) else [""]:
        require_agreement(op, found)
