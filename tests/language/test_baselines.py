"""The two sides of the benchmark against upstream's Llama layer."""

from functools import partial

import pytest

from baselines import generated_llama_block, llama_block
from shardwright.testing import measure, mock_mesh


def counted(make):
    with mock_mesh("t3k", (1, 8), fabric="ring", values=False) as device:
        forward = make(device)
        with measure(device) as measured:
            forward()
    return measured


@pytest.mark.filterwarnings("ignore:.*HiFi4", "ignore:.*meta")
def test_a_generated_prefill_receives_less_than_upstreams():
    theirs = counted(llama_block.prefill)
    ours = counted(partial(generated_llama_block.prefill, precision="fast", cache_tokens=llama_block.TOKENS))
    assert (theirs.programs, theirs.received_bytes) == (24, 42.875 * 2**20)
    assert ours.received_bytes < 30 * 2**20
    # Its weights are sharded over DRAM's banks, and only decode multiplies beside the banks.
    assert all(kernel.cost.is_backed for kernel in theirs.kernels if kernel.op == "linear")
