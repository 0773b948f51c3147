"""The planner's closed forms, against counting one pixel at a time."""

from collections import Counter

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shardwright.target.conv import ConvProblem
from shardwright.target.conv.shards import split_pixels
from shardwright.target.conv.slices import Cutter, whole

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
small = st.integers(1, 4)
problems = st.builds(
    ConvProblem,
    batch=small,
    height=st.integers(1, 40),
    width=st.integers(1, 90),
    in_channels=st.just(32),
    out_channels=st.just(32),
    kernel_size=st.tuples(small, small),
    stride=st.tuples(small, small),
    padding=st.tuples(*[st.integers(0, 5)] * 4),
    dilation=st.tuples(small, small),
).filter(lambda problem: min(problem.output_size) > 0)


@seeded
@given(problems, st.integers(2, 20))
def test_slices_read_what_their_rows_need(problem, count):
    outputs, (top, bottom, _, _) = problem.output_size[0], problem.padding
    assume(count <= outputs)
    expected, start = Counter(), 0
    for index in range(count):
        end = start + outputs // count + (index < outputs % count)
        last = (end - 1) * problem.stride[0] + problem.window[0] if end < outputs else top + problem.height + bottom
        rows = [row for row in range(start * problem.stride[0], last) if top <= row < top + problem.height]
        expected[len(rows), end - start] += 1
        start = end

    found = Counter()
    for piece, times in Cutter(problem, "height", "row_major").cut(count).items():
        found[max(piece.height.reads, 0), piece.height.writes] += times
    assert found == expected
    has_empty = any(reads == 0 for reads, _ in expected)
    assert bool(Cutter(problem, "height", "row_major").in_padding(count)) == has_empty


@seeded
@given(problems, st.sampled_from([1, 8, 64, 110]))
def test_a_halo_spans_all_that_a_core_reads(problem, cores):
    top, bottom, left, right = problem.padding
    height, width = top + problem.height + bottom, left + problem.width + right
    corners = [
        (image * height + row * problem.stride[0]) * width + column * problem.stride[1]
        for image in range(problem.batch)
        for row in range(problem.output_size[0])
        for column in range(problem.output_size[1])
    ]
    rows = split_pixels(problem, whole(problem), cores)
    shares = [corners[start : start + 32 * rows.out_tiles] for start in range(0, len(corners), 32 * rows.out_tiles)]
    reach = (problem.window[0] - 1) * width + problem.window[1]
    assert len(shares) == rows.cores
    assert rows.halo_pixels == max(share[-1] - share[0] + reach for share in shares)
