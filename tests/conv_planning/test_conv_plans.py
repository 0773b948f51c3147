"""The planner alone, against measured trials and its own promises."""

import csv
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shardwright.errors import DoesNotFit, PlanError
from shardwright.target.conv import ConvPins, ConvProblem, plan_conv
from shardwright.target.hardware import SYSTEMS

DATA = Path(__file__).parent.parent / "data"
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def rows_of(name):
    with (DATA / name).open(newline="") as file:
        return list(csv.DictReader(file))


def image(height, width, in_channels, out_channels, batch=1, **fields):
    sizes = map(int, (batch, height, width, in_channels, out_channels))
    return ConvProblem(*sizes, **{"padding": (1, 1, 1, 1), **fields})


def budget_of(system, reserve=0):
    return SYSTEMS[system].chip.arch.l1_bytes - 32768 - reserve


def plan(problem, system="n150", reserve=0, **pins):
    return plan_conv(problem, SYSTEMS[system].chip, budget_of(system, reserve), ConvPins(**pins))


@st.composite
def problems(draw):
    def pair(*choices):
        return draw(st.tuples(st.sampled_from(choices), st.sampled_from(choices)))

    dtype = draw(st.sampled_from(["bfloat16", "bfloat8_b", "float32"]))
    input_layout, output_layout = ("tile", "tile") if dtype == "bfloat8_b" else pair("tile", "row_major")
    problem = ConvProblem(
        draw(st.integers(1, 4)),
        *pair(1, 7, 96, 250, 512, 1001),
        *pair(3, 32, 100, 256, 640),
        kernel_size=pair(1, 2, 3, 5),
        stride=pair(1, 2, 3),
        padding=(*pair(0, 1, 4), *pair(0, 1, 4)),
        dilation=pair(1, 2),
        dtype=dtype,
        input_layout=input_layout,
        output_layout=output_layout,
    )
    assume(min(problem.output_size) > 0 and not problem.is_matmul)
    return problem


@pytest.mark.parametrize(("system", "fitting", "most"), [("n150", 39, 515), ("p150", 43, 974)])
@pytest.mark.parametrize("reserve", [0, 4096], ids=["alone", "beside semaphores"])
def test_the_hand_table_takes_few_slices(system, fitting, most, reserve):
    planned = total = 0
    for row in rows_of("hand_slice_table.csv"):
        problem = image(row["height"], row["width"], row["in_channels"], row["out_channels_per_chip"])
        if row[f"{system}_hand_result"] == "out_of_dram":
            with pytest.raises(DoesNotFit, match=r"GiB of DRAM.* short.*more chips"):
                plan(problem, system, reserve)
            continue
        count = plan(problem, system, reserve).slice_count
        planned += 1
        total += count if row[f"{system}_hand_result"] == "runs" else 0
    assert planned == fitting
    assert total <= most


def test_no_measured_trial_ran_in_fewer_slices_than_are_planned():
    fewest = {}
    for trial in rows_of("conv_trials.csv"):
        key = (trial["system"], image(trial["height"], trial["width"], trial["in_channels"], trial["out_channels"]))
        if trial["runs"] == "yes":
            fewest[key] = min(int(trial["slices"]), fewest.get(key, 10**6))
    assert len(fewest) > 100
    assert {key: count for key, count in fewest.items() if plan(key[1], key[0]).slice_count > count} == {}


@seeded
@given(problems(), st.sampled_from(["n150", "p150", "galaxy"]), st.sampled_from([0, 100_000, 700_000]))
def test_a_plan_is_the_fewest_that_fit_and_can_be_pinned(problem, system, reserve):
    try:
        planned = plan(problem, system, reserve)
    except DoesNotFit:
        assume(False)
    assert planned.l1_bytes <= budget_of(system, reserve)
    assert not (planned.slicing == "height" and planned.input_layout == "tile" and problem.width % 32)

    direction = None if planned.slicing == "l1_full" else planned.slicing
    pinned = plan(
        problem,
        system,
        reserve,
        slice_count=planned.slice_count,
        slice_direction=direction,
        shard_layout=planned.shard_layout,
    )
    assert (pinned.slicing, pinned.slice_count) == (planned.slicing, planned.slice_count)
    if planned.slice_count > 1:
        with pytest.raises(PlanError, match=f"the fewest that fit is {planned.slice_count}"):
            plan(problem, system, reserve, slice_count=planned.slice_count - 1)


def test_a_reserve_takes_buffers_first_and_then_slices():
    problem = image(256, 256, 256, 256)
    roomy, tight, tighter = (plan(problem, reserve=reserve) for reserve in (0, 200_000, 800_000))
    assert roomy.act_double_buffer and roomy.act_block_h > 32
    assert roomy.slice_count == tight.slice_count < tighter.slice_count
    assert tight.l1_bytes < roomy.l1_bytes


def test_thin_slices_are_not_mistaken_for_the_smallest():
    """With few outputs, few cores hold a slice's input, so the highest counts fit worst."""
    fields = {"kernel_size": (4, 9), "dilation": (12, 12), "padding": (18, 18, 48, 48), "dtype": "float32"}
    problem = image(928, 4, 512, 32, 6, input_layout="row_major", output_layout="row_major", **fields)
    assert plan(replace(problem, weight_dtype="bfloat8_b"), "p150").slice_count <= 58  # ttnn's own choice


def test_a_wide_dilation_is_not_sliced_by_height():
    assert plan(image(16, 44, 512, 512, 6, dilation=(12, 12), padding=(12,) * 4)).slicing != "height"


@pytest.mark.parametrize(
    ("problem", "pins", "path", "message"),
    [
        (image(1024, 1024, 128, 3), {"slice_count": 4}, ("slices", "count"), "bytes of L1.*fewest that fit is 8"),
        (image(128, 128, 16, 512), {"slice_count": 8}, ("slices", "count"), "width of 128 gives at most 4"),
        (image(1024, 1024, 128, 3), {"slice_count": 1}, ("slices", "count"), "cannot run in one piece"),
        (
            image(8, 64, 32, 32, padding=(9, 9, 1, 1)),
            {"slice_count": 12, "slice_direction": "height"},
            ("slices", "count"),
            "wholly in the padding",
        ),
        (image(1, 500_000, 256, 256), {"slice_direction": "height"}, ("slices", "direction"), "Remove the pin"),
        (image(64, 64, 1024, 2048), {"shard_layout": "height"}, ("shard_layout",), "bytes of L1.*Remove the pin"),
        (image(32, 32, 1536, 32), {"shard_layout": "height"}, ("shard_layout",), "9,216 bytes at once.*Remove the pin"),
        (image(64, 64, 64, 64), {"act_block_h": 100}, ("act_block_h",), "try 96"),
        (
            image(64, 64, 64, 64, kernel_size=(1, 1), padding=(0,) * 4),
            {"slice_count": 2},
            ("slices", "count"),
            "matmul",
        ),
        (image(64, 64, 64, 64, groups=5), {}, ("groups",), "5 groups do not divide"),
        (image(4, 4, 64, 64, kernel_size=(9, 9)), {}, ("kernel_size",), "spans 9x9"),
    ],
)
def test_a_refusal_names_its_field_and_a_remedy(problem, pins, path, message):
    with pytest.raises(PlanError, match=message) as refusal:
        plan(problem, **pins)
    assert refusal.value.path == path
    assert not isinstance(refusal.value, DoesNotFit)


def test_the_reserve_that_a_refusal_asks_for_is_enough():
    problem = image(64, 64, 512, 512)
    with pytest.raises(DoesNotFit, match="lower l1_reserve") as refusal:
        plan(problem, reserve=1_330_000)
    shortfall = int(refusal.value.message.split(" by ")[1].split(", or")[0].replace(",", ""))
    assert plan(problem, reserve=1_330_000 - shortfall).l1_bytes <= budget_of("n150", 1_330_000 - shortfall)


def test_weights_that_no_slice_shrinks_are_named():
    with pytest.raises(DoesNotFit, match=r"weights, which no slice makes smaller.*split the channels"):
        plan(image(64, 64, 4096, 4096, kernel_size=(11, 11)))


def test_decisions_say_what_was_pinned():
    decisions = plan(image(512, 512, 256, 64), slice_count=8, act_block_h=64).decisions
    assert {d.name: d.value for d in decisions if d.origin == "pinned"} == {"slices.count": 8, "act_block_h": 64}
    assert all(d.reason and "\n" not in d.reason for d in decisions)


def test_padding_that_no_slice_can_cross_is_refused_without_visiting_it():
    with pytest.raises(DoesNotFit, match="fits in no count of slices"):
        plan(image(1, 9, 32, 1, batch=2, padding=(2**20, 2, 2, 0)))
