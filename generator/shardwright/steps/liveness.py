"""Frees each tensor after its last use, and finds what is then held at once."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from shardwright.steps.records import Peaks, Step, Value, join_path
from shardwright.target.expressions import call, symbols
from shardwright.target.hardware import Architecture


def step_inputs(step: Step) -> list[Value]:
    return [symbol for symbol in symbols(step.expression) if isinstance(symbol, Value)]


def with_frees(
    steps: Sequence[Step], inputs: Sequence[Value], outputs: Sequence[Value], given_up: Sequence[int] = (0,)
) -> tuple[Step, ...]:
    """A child that is the last to use its inputs frees them itself, which is sooner than we could.

    `given_up` lists the inputs that are freed if the caller says so. The others never are.
    """
    callers = {inputs[index].buffer for index in given_up}
    kept = {
        None,
        *(value.buffer for value in outputs),
        *(value.buffer for value in inputs if value.buffer not in callers),
    }
    last_use = {inputs[index].buffer: (0, inputs[index]) for index in given_up}
    for index, step in enumerate(steps):
        last_use.update((value.buffer, (index, value)) for value in (*step_inputs(step), *step.results))
    dying: dict[int, list[Value]] = {}
    for buffer, (index, value) in last_use.items():
        if buffer not in kept:
            dying.setdefault(index, []).append(value)

    result = []
    for index, step in enumerate(steps):
        dead = dying.get(index, [])
        if step.child and step.calls is None:
            arguments = step_inputs(step)
            given = tuple(arguments[place] for place in step.child[1].given_up)
            buffers = [value.buffer for value in arguments]
            is_last = all(value in dead and buffers.count(value.buffer) == 1 for value in given)
            if is_last and len({value.buffer in callers for value in given}) == 1:  # one flag speaks for them all
                step, dead = replace(step, frees=given), [value for value in dead if value not in given]
        result.append(step)
        result.extend(Step("free", call("ttnn.deallocate", value), frees=(value,)) for value in dead)
    return tuple(result)


def own_frees(step: Step, inputs: Collection[int | None]) -> list[Value]:
    """What the step frees whatever the caller says. `inputs` are the buffers of the layer's own inputs."""
    return [value for value in step.frees if value.buffer not in inputs]


def find_peaks(steps: Sequence[Step], inputs: Sequence[Value], arch: Architecture) -> Peaks:
    kept, dram_at = _dram_peak(steps, inputs, arch, input_is_freed=False)
    freed, _ = _dram_peak(steps, inputs, arch, input_is_freed=True)
    l1, l1_at = _l1_peak(steps, inputs)
    return Peaks(kept, freed, l1, dram_at, l1_at)


def _dram_peak(
    steps: Sequence[Step], inputs: Sequence[Value], arch: Architecture, *, input_is_freed: bool
) -> tuple[int, str]:
    live = {value.buffer: value.spec.dram_bytes(arch) for value in inputs}
    kept = set() if input_is_freed else set(live)
    held = sum(live.values())
    peak = (held, "")
    for step in steps:
        freed = own_frees(step, kept)
        new = (value for value in step.results if value.buffer is not None and value.buffer not in live)
        made = {value.buffer: value.spec.dram_bytes(arch) for value in new}
        if step.child and step.calls is not None:
            child, plan = step.child
            during = (held + plan.peaks.dram_bytes_if_input_freed, join_path(child.path, plan.peaks.dram_at))
        elif step.child:
            child, plan = step.child
            inside = plan.peaks.dram_bytes_if_input_freed if freed else plan.peaks.dram_bytes
            given = sum(value.spec.dram_bytes(arch) for value in plan.inputs)
            during = (held - given + inside, join_path(child.path, plan.peaks.dram_at))
        else:
            during = (held + sum(made.values()) + step.scratch_dram_bytes, "")
        peak = max(peak, during)
        live.update(made)
        held += sum(made.values()) - sum(live.pop(value.buffer) for value in freed)
    return peak


def _l1_peak(steps: Sequence[Step], inputs: Sequence[Value]) -> tuple[int, str]:
    live = {value.buffer: value.spec.l1_bytes for value in inputs}
    kept = set(live)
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
            peak = max(peak, (before - given + plan.peaks.l1_bytes, join_path(child.path, plan.peaks.l1_at)))
        else:
            peak = max(peak, (held + step.l1_bytes, ""))
        held -= sum(live.pop(value.buffer) for value in own_frees(step, kept))
    return peak
