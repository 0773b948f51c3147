import random
import subprocess
import sys
from dataclasses import replace

import pytest

import routing
from shardwright.manifest.mesh import CollectivePins
from shardwright.steps import collectives, route_search
from shardwright.steps.router import find_route
from shardwright.target.costs.links import exchange
from shardwright.target.placement import Partial, Replicate, Shard
from support import verified


@pytest.mark.parametrize(("shape", "pairs"), [((1, 2), 36), ((1, 8), 36), ((2, 4), 1296)])
def test_every_pair_of_placements_leaves_each_chip_the_right_data(shape, pairs):
    counts = routing.check_every_pair("t3k", shape)
    assert counts["pairs"] == pairs and counts["all_to_all"]


@pytest.mark.parametrize("shape", [(2, 3, 50, 70), (2, 3, 3, 5, 7), (3, 2, 2, 3, 50, 70)])
def test_every_pair_in_uneven_shards_of_whole_tiles_and_higher_ranks(shape):
    counts = routing.check_every_pair("t3k", (1, 2), shape, whole_tiles=True)
    assert counts["pairs"] == (len(shape) + 2) ** 2
    assert all(counts[kind] for kind in ("all_to_all", "all_gather", "reduce_scatter", "partition", "pad", "slice"))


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


def rows_to_columns(context, shape=(1, 1, 1024, 1024)):
    source, target = (routing.spec_of((Replicate(), Shard(dim)), "tile", context.mesh.shape, shape) for dim in (2, 3))
    return find_route(context, source, target)


def test_a_split_moves_to_another_dim_in_one_all_to_all():
    assert [move.op for move in rows_to_columns(routing.context_of("t3k", (2, 4))).moves] == ["all_to_all"]


@pytest.mark.parametrize(
    ("mesh", "settings"),
    [
        ({}, {"sync": "buffer"}),
        ({}, {"sync": "host"}),
        *(({}, {"collectives": CollectivePins(**{pin: 2})}) for pin in ("workers", "chunks", "buffers")),
        ({"l1_small_size": 0}, {}),
    ],
)
def test_no_all_to_all_is_taken_against_the_settings(mesh, settings):
    context = routing.context_of("t3k", (2, 4), **mesh)
    without = rows_to_columns(replace(context, **settings))
    assert [move.op for move in without.moves] == ["all_gather", "partition"]


def test_a_split_waits_on_another_dim_while_its_own_is_repadded():
    source = routing.spec_of((Replicate(), Shard(1)), "tile", (1, 4), (4, 21, 256, 256))
    route = find_route(routing.context_of("t3k", (1, 4)), source, source.resized(1, 21, 32))
    assert [move.op for move in route.moves] == ["all_to_all", "repad", "all_to_all"]


@pytest.mark.parametrize(
    "mesh",
    [
        {"shape": [1, 8], "fabric": "ring", "parallel": {"height": 1}},
        {"shape": [2, 4], "parallel": {"height": 1, "width": 0}},
    ],
)
def test_a_layer_with_all_to_alls_has_the_values_and_the_costs_of_its_plan(mesh):
    layers = {
        "a": {"kind": "upsample", "output_layout": "tile"},
        "b": {"kind": "halo", "dim": "height", "left": 1, "right": 2},
    }
    _, steps = verified({"kind": "sequential", "input": [8, 9, 32, 128], "layers": layers}, mesh)
    assert steps.count("all_to_all") == 2


def test_no_all_to_all_cuts_a_tile():
    moves = rows_to_columns(routing.context_of("t3k", (1, 2)), (1, 1, 96, 96)).moves
    assert moves and "all_to_all" not in [move.op for move in moves]


@pytest.mark.parametrize(("fabric", "shape"), [("line", (4, 8)), ("line", (2, 3)), ("ring", (4, 8))])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_all_to_all_takes_as_long_as_its_busiest_link(fabric, shape, axis):
    chips, piece = shape[axis], 1e9
    crossings = [0] * chips  # of the link from each chip to the next
    for sender in range(chips):
        for receiver in range(chips):
            hops = receiver - sender
            if fabric == "ring" and abs(hops) > chips // 2:
                hops -= chips if hops > 0 else -chips
            for hop in range(hops):
                crossings[(sender + hop) % chips] += 1
    links = collectives.links_of(routing.context_of("galaxy", shape, fabric=fabric))
    one_piece = piece / links.per_hop / links.chip.arch.link_bytes_per_second
    cost = exchange(links.chip, "all_to_all", chips * piece, links.along(axis, chips))
    assert cost.roofline == pytest.approx(max(crossings) * one_piece)


def test_the_bound_of_the_search_loses_no_cheaper_route(monkeypatch):
    rng, cases = random.Random(0), []
    for _ in range(200):
        system, mesh = rng.choice([("t3k", (1, 8)), ("t3k", (2, 4)), ("galaxy", (4, 8))])
        context = routing.context_of(system, mesh, fabric=rng.choice(["line", "ring"]))
        shape = (*rng.choices([1, 3, 8], k=rng.randint(2, 4)), *rng.choices([7, 333, 4096], k=2))
        specs = [
            replace(
                routing.spec_of(placement, "tile", mesh, shape, whole_tiles=rng.random() < 0.7),
                dtype=rng.choice(["bfloat16", "bfloat16", "bfloat8_b", "float32"]),
            ).in_layout(rng.choice(["tile", "row_major"]))
            for placement in rng.choices(routing.placements(mesh, len(shape)), k=2)
        ]
        cases.append((replace(context, sync=rng.choice(["barrier", "barrier", "host"])), *specs))
    bounded = [find_route(*case).seconds for case in cases]
    monkeypatch.setattr(route_search._Search, "at_least", lambda *_: 0.0)
    monkeypatch.setattr("shardwright.steps.router.cheapest_route", route_search.cheapest_route.__wrapped__)
    assert bounded == pytest.approx([find_route(*case).seconds for case in cases], rel=1e-9)


def test_layers_that_differ_in_roles_or_dtypes_share_their_routes():
    context = routing.context_of("t3k", (2, 4))
    other = replace(context, roles=("batch", "tensor"), weight_dtype="bfloat8_b")
    assert rows_to_columns(context) is rows_to_columns(other)
