import subprocess
import sys

import pytest
import torch

import routing
from shardwright.planning.placement import Partial, Replicate, Shard
from shardwright.planning.router import find_route


def simulate(parts, spec, move):
    """What one move does to the chips' tensors, by the documented meaning of ttnn's ops."""
    if move.op in ("relayout", "typecast"):
        return parts
    if move.op == "repad":
        size = move.result.local[move.dim]
        return [torch.cat([part] * size, move.dim).narrow(move.dim, 0, size) for part in parts]
    columns, chips = spec.mesh[1], spec.mesh[move.axis]
    result = []
    for index, own in enumerate(parts):
        row, column = divmod(index, columns)
        line = parts[column::columns] if move.axis == 0 else parts[row * columns : (row + 1) * columns]
        if move.op == "all_gather":
            result.append(torch.cat(line, move.dim))
        elif move.op == "divide":
            result.append(own / chips)
        else:
            whole = sum(line) if move.op == "reduce_scatter" else own
            assert whole.shape[move.dim] % chips == 0
            result.append(whole.chunk(chips, move.dim)[(row, column)[move.axis]])
    return result


@pytest.mark.parametrize(("system", "shape"), [("t3k", (2, 4)), ("galaxy", (4, 8))])
def test_every_pair_of_placements_is_routed_right_in_a_model_of_the_ops(system, shape):
    context, whole = routing.context_of(system, shape), torch.randn(routing.SHAPE)
    specs = [routing.spec_of(placement, "row_major", shape) for placement in routing.placements(shape, range(4))]
    assert len(specs) == 36
    for source in specs:
        start = routing.shares(whole, source)
        for target in specs:
            parts, spec = start, source
            for move in find_route(context, source, target).moves:
                parts, spec = simulate(parts, spec, move), move.result
            assert torch.allclose(torch.stack(routing.wholes(parts, target)), whole, atol=1e-4), (source, target)


@pytest.mark.parametrize(
    ("shape", "dims", "pairs"), [((1, 2), range(4), 36), ((1, 8), range(4), 36), ((2, 4), [1], 81)]
)
def test_pairs_of_placements_on_the_mock(shape, dims, pairs):
    assert routing.check_every_pair("t3k", shape, dims) == pairs


def test_pairs_of_placements_on_a_mock_galaxy(tmp_path):
    command = [sys.executable, routing.__file__, "galaxy", "4", "8", "0"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.strip().endswith("81 pairs"), done.stderr


def test_the_check_notices_a_sum_that_is_left_out():
    def without_scaling(line):
        return line.replace("0.5)", "1.0)")

    with pytest.raises(AssertionError):
        routing.check_every_pair("t3k", (1, 2), [3], edit=without_scaling)


def test_a_dim_on_both_axes_is_gathered_from_the_finer_cut_first():
    source, target = (routing.spec_of((on, on), "row_major", (2, 4)) for on in (Shard(0), Replicate()))
    moves = find_route(routing.context_of("t3k", (2, 4)), source, target).moves
    assert [move.axis for move in moves if move.op == "all_gather"] == [1, 0]


def test_an_all_reduce_is_one_scatter_and_one_gather():
    source, target = (routing.spec_of((Replicate(), on), "tile", (1, 2)) for on in (Partial(), Replicate()))
    moves = find_route(routing.context_of("t3k", (1, 2)), source, target).moves
    assert [move.op for move in moves] == ["reduce_scatter", "all_gather"]
