"""The two sides of the benchmark against upstream's Llama layer."""

import pytest

from baselines import generated_llama_block, llama_block
from shardwright.testing import measure, mock_mesh


def counted(make):
    with mock_mesh("t3k", (1, 8), fabric="ring", values=False) as device:
        forward = make(device)
        with measure(device) as measured:
            forward()
    return measured


@pytest.mark.filterwarnings("ignore:.*HiFi4")
@pytest.mark.parametrize(("mode", "programs", "mebibytes"), [("prefill", 24, 42.875), ("decode", 23, 0.875)])
def test_a_generated_layer_against_upstreams(mode, programs, mebibytes):
    theirs, ours = (counted(getattr(side, mode)) for side in (llama_block, generated_llama_block))
    assert (theirs.programs, theirs.received_bytes) == (programs, mebibytes * 2**20)
    assert ours.uploads == ours.created == 0 < ours.programs
