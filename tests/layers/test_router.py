import subprocess
import sys

import pytest

import routing
from shardwright.steps.router import find_route
from shardwright.target.placement import Partial, Replicate, Shard


@pytest.mark.parametrize(("shape", "pairs"), [((1, 2), 36), ((1, 8), 36), ((2, 4), 1296)])
def test_every_pair_of_placements_leaves_each_chip_the_right_data(shape, pairs):
    assert routing.check_every_pair("t3k", shape) == pairs


def test_every_pair_of_placements_on_a_galaxy(tmp_path):
    command = [sys.executable, routing.__file__, "galaxy", "4", "8"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=600)
    assert done.stdout.strip().endswith("1296 pairs"), done.stderr


def test_the_check_notices_a_sum_that_is_left_out():
    def without_scaling(line):
        return line.replace("0.5)", "1.0)")

    with pytest.raises(AssertionError):
        routing.check_every_pair("t3k", (1, 2), edit=without_scaling)


def test_a_dim_on_both_axes_is_gathered_from_the_finer_cut_first():
    source, target = (routing.spec_of((on, on), "row_major", (2, 4)) for on in (Shard(0), Replicate()))
    moves = find_route(routing.context_of("t3k", (2, 4)), source, target).moves
    assert [move.axis for move in moves if move.op == "all_gather"] == [1, 0]


def test_an_all_reduce_is_one_scatter_and_one_gather():
    source, target = (routing.spec_of((Replicate(), on), "tile", (1, 2)) for on in (Partial(), Replicate()))
    moves = find_route(routing.context_of("t3k", (1, 2)), source, target).moves
    assert [move.op for move in moves] == ["reduce_scatter", "all_gather"]
