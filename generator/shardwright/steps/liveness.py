"""Frees each tensor after its last use, and finds what is then held at once."""

from collections.abc import Sequence
from dataclasses import replace

from shardwright.steps.records import Peaks, Step, Value, join_path
from shardwright.target.expressions import call, symbols
from shardwright.target.hardware import Architecture


def step_inputs(step: Step) -> list[Value]:
    return [symbol for symbol in symbols(step.expression) if isinstance(symbol, Value)]


def with_frees(steps: Sequence[Step], inputs: Sequence[Value], outputs: Sequence[Value]) -> tuple[Step, ...]:
    """A child that is the last to use its input frees it itself, which is sooner than we could."""
    kept = {None, *(value.buffer for value in (*inputs[1:], *outputs))}
    last_use: dict[int | None, tuple[int, Value]] = {}
    for index, step in enumerate(steps):
        last_use.update((value.buffer, (index, value)) for value in (*step_inputs(step), *step.results))
    dying: dict[int, list[Value]] = {}
    for buffer, (index, value) in last_use.items():
        if buffer not in kept:
            dying.setdefault(index, []).append(value)

    result = []
    for index, step in enumerate(steps):
        dead = dying.get(index, [])
        if step.child and (given := step_inputs(step)[0]) in dead:
            dead.remove(given)
            step = replace(step, frees=given)
        result.append(step)
        result.extend(Step("free", call("ttnn.deallocate", value), frees=value) for value in dead)
    return tuple(result)


def find_peaks(steps: Sequence[Step], inputs: Sequence[Value], arch: Architecture) -> Peaks:
    kept, dram_at = _dram_peak(steps, inputs, arch, input_is_freed=False)
    freed, _ = _dram_peak(steps, inputs, arch, input_is_freed=True)
    l1, l1_at = _l1_peak(steps, inputs)
    return Peaks(kept, freed, l1, dram_at, l1_at)


def _dram_peak(
    steps: Sequence[Step], inputs: Sequence[Value], arch: Architecture, *, input_is_freed: bool
) -> tuple[int, str]:
    live = {value.buffer: value.spec.dram_bytes(arch) for value in inputs}
    held = sum(live.values())
    peak = (held, "")
    for step in steps:
        is_freeing = step.frees is not None and (input_is_freed or step.frees.buffer != inputs[0].buffer)
        new = (value for value in step.results if value.buffer is not None and value.buffer not in live)
        made = {value.buffer: value.spec.dram_bytes(arch) for value in new}
        if step.child:
            child, plan = step.child
            inside = plan.peaks.dram_bytes_if_input_freed if is_freeing else plan.peaks.dram_bytes
            given = sum(value.spec.dram_bytes(arch) for value in plan.inputs)
            during = (held - given + inside, join_path(child.name, plan.peaks.dram_at))
        else:
            during = (held + sum(made.values()) + step.scratch_dram_bytes, "")
        peak = max(peak, during)
        live.update(made)
        held += sum(made.values())
        if step.frees and is_freeing:
            held -= live.pop(step.frees.buffer)
    return peak


def _l1_peak(steps: Sequence[Step], inputs: Sequence[Value]) -> tuple[int, str]:
    live = {value.buffer: value.spec.l1_bytes for value in inputs}
    held = sum(live.values())
    peak = (held, "")
    for step in steps:
        before = held
        for value in step.results:
            held += value.spec.l1_bytes - live.get(value.buffer, 0)
            live[value.buffer] = value.spec.l1_bytes
        if step.child:
            child, plan = step.child
            given = sum(value.spec.l1_bytes for value in plan.inputs)
            peak = max(peak, (before - given + plan.peaks.l1_bytes, join_path(child.name, plan.peaks.l1_at)))
        else:
            peak = max(peak, (held + step.l1_bytes, ""))
        if step.frees and step.frees.buffer != inputs[0].buffer:
            held -= live.pop(step.frees.buffer)
    return peak
