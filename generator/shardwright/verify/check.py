"""Checks one generated class on a mesh that is open, in this process."""

import itertools
import math
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
import ttnn

from shardwright.mock import session as sessions
from shardwright.mock.measure import allocated_bytes, measure, warm
from shardwright.mock.patching import META_WEIGHTS
from shardwright.passes.plan import MeshPlan
from shardwright.target.sizes import size_text
from shardwright.verify.budget import CALLS
from shardwright.verify.comparison import Comparison, compare
from shardwright.verify.devices import occupied
from shardwright.verify.events import Began
from shardwright.verify.examples import Example, Examples, read_weights
from shardwright.verify.levels import DEVICE, MOCK, Level
from shardwright.verify.results import CaseResult, describe_error, unchecked
from shardwright.verify.subject import Subject, Trial, Values, subject_of
from shardwright.verify.tolerance import tolerance_of
from shardwright.verify.tracing import CallTracer

STAGES = ("the cold call", "a warm call with garbage in the input's padding", "another warm call")
GARBAGE_CALL, FAINT_CALL = 1, 2
TIMED_CALLS = 9


class CheckFailed(Exception):
    """A layer broke one of its promises."""


def check_module(
    layer_class: type,
    mesh: MeshPlan,
    mesh_device: ttnn.MeshDevice,
    *,
    state_dict: Mapping[str, torch.Tensor] | None = None,
    values: Values = "all",
    tolerance: float | None = None,
    seed: int = 0,
) -> list[CaseResult]:
    """All that `verify` does to a class, with a result for each case. `mesh` is the plan that it was rendered from.

    Weights that `state_dict` does not give are random. A mock that was opened with `values=False` checks fit only.
    """
    (module,) = (module for module in mesh.modules if module.name == layer_class.__name__)
    has_values = sessions.active is None or sessions.active.values
    without_wrappers = Level("simulator") if "TT_METAL_SIMULATOR" in os.environ else DEVICE
    subject = subject_of(mesh, module, values if has_values else "none", MOCK if sessions.active else without_wrappers)
    from shardwright.verify.language import check_for  # which builds on this module

    return check_for(subject.spec)(subject, mesh_device, dict(state_dict or {}), tolerance, seed).run(layer_class)


class ModuleCheck:
    def __init__(
        self,
        subject: Subject,
        device: ttnn.MeshDevice,
        state: dict[str, torch.Tensor],
        tolerance: float | None = None,
        seed: int = 0,
        progress: Callable[[Began], None] = lambda began: None,
    ) -> None:
        self._subject, self._device, self._progress, self._seed = subject, device, progress, seed
        self._level = subject.level.name
        self._is_watched = not subject.level.runs_kernels  # by the mock's wrappers
        self._tolerance = tolerance or tolerance_of(subject.spec, on_card=subject.level.runs_kernels)
        self._began = Began(None, "")
        self._tracer = CallTracer(self._announce, wait_for=device if self._level == "simulator" else None)
        self._examples = Examples(subject, state, seed)
        self._made_early: dict[int, Example] = {}
        self._results = unchecked(subject)
        self._layer: Any = None
        self._cases: list[Any] = []
        self._others = ExitStack()  # holds the DRAM of the module's other copies, and of the other modules

    def run(self, layer_class: Any) -> list[CaseResult]:
        with self._others, self._tracer.tracing() if self._level in ("compile", "simulator") else nullcontext():
            self._run_stages(layer_class)
        for result in (result for result in self._results if result.passed):
            checked = {
                "fit": True,
                "hazards": self._is_watched,
                "compilation": self._level != "mock",
                "values": result.error is not None,
            }
            result.checked = tuple(name for name, was_checked in checked.items() if was_checked)
        return self._results

    def _run_stages(self, layer_class: Any) -> None:
        """Every cold call comes first, so that the warm ones find all shapes' weights and programs resident."""
        self._device.clear_program_cache()
        with self._stage(None, "occupying the DRAM of other copies and modules"):
            self._occupy(self._subject.others_bytes)
        dram_before = allocated_bytes(self._device)
        with self._stage(None, "loading the weights"):
            self._cases = [_find_case(layer_class, trial) for trial in self._subject.trials]
            self._layer = self._load(layer_class)
            self._tracer.name_layers(self._layer)
        for calls in (range(1), range(1, CALLS)):
            for trial, call in itertools.product(range(len(self._results)), calls):
                if self._results[trial].passed and not (call and self._is_called_once(trial)):
                    with self._stage(trial, STAGES[call]):
                        self._call(trial, call)
            if 0 in calls and self._all_passed:
                dram_before += self._occupy_unplanned(allocated_bytes(self._device) - dram_before)
        for trial in (trial for trial, result in enumerate(self._results) if result.passed):
            with self._stage(trial, "the measured call"):
                if self._level == "device":
                    self._time(trial)
                if self._level != "simulator":  # there another call costs much, and counts the same as on the mock
                    self._measure(trial, dram_before)
        if self._layer is not None:
            with self._stage(None, "deallocate_weights"):
                self._layer.deallocate_weights()
                self._device.clear_program_cache()
                if (kept := allocated_bytes(self._device) - dram_before) > 0 and self._all_passed:
                    raise CheckFailed(f"{size_text(kept)} of DRAM stayed allocated")

    def _occupy(self, dram_bytes: int) -> None:
        self._others.enter_context(occupied(self._device, dram_bytes=dram_bytes))

    def _occupy_unplanned(self, kept_bytes: int) -> int:
        """What this copy keeps beyond the plan, the others would keep too. Gives the DRAM that was taken for them."""
        others, unplanned = self._subject.spec.copies - 1, kept_bytes - self._subject.planned_bytes
        before = allocated_bytes(self._device)
        if others and unplanned > 0:
            with self._stage(None, f"giving the other {others} copies the {size_text(unplanned)} that is not planned"):
                self._occupy(others * unplanned)
        return allocated_bytes(self._device) - before

    @property
    def _all_passed(self) -> bool:
        return all(result.passed for result in self._results)

    @contextmanager
    def _stage(self, trial: int | None, stage: str) -> Iterator[None]:
        self._began, self._tracer.call = Began(trial, stage), None
        self._progress(self._began)
        try:
            yield
        except Exception as error:  # whatever the layer or ttnn raises is a finding
            text = str(error) if isinstance(error, CheckFailed) else describe_error(error)
            for result in self._results if trial is None else [self._results[trial]]:
                result.failure = result.failure or f"in {Began(trial, stage, self._tracer.call)}, {text}"

    def _announce(self, call: str | None) -> None:
        self._progress(Began(self._began.trial, self._began.stage, call))

    def _is_called_once(self, trial: int) -> bool:
        """On the simulator, a call without values would cost as much as any other."""
        return self._level == "simulator" and self._subject.trials[trial].valued_calls < CALLS

    def _load(self, layer_class: Any) -> Any:
        state = {self._subject.load_as.get(key, key): its for key, its in self._weights(layer_class).items()}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", META_WEIGHTS)
            return layer_class.from_state_dict(state, self._device)

    def _weights(self, layer_class: Any) -> dict[str, torch.Tensor]:
        if not self._subject.has_values:
            # Our own parameters allocate a meta tensor and no more. A pipeline's need something to convert.
            is_ours = any(base.__module__.endswith("._runtime.module") for base in layer_class.__mro__)
            zero = torch.zeros((), dtype=torch.bfloat16, device="meta" if is_ours else "cpu")
            return {key: zero.expand(shape) for key, shape in self._subject.weight_shapes.items()}
        self._examples.state.update(read_weights(self._subject))
        return self._drawn_weights()

    def _drawn_weights(self) -> dict[str, torch.Tensor]:
        index, trial = next((index, trial) for index, trial in enumerate(self._subject.trials) if trial.valued_calls)
        self._made_early[index] = self._examples.make(trial)
        return self._examples.state

    def _call(self, trial: int, call: int) -> None:
        with_garbage = call == GARBAGE_CALL or self._is_called_once(trial)
        example, case = self._example(trial, call, with_garbage), self._cases[trial]
        before = self._allocated()
        inputs = self._upload(case, example, with_garbage) if example else self._blank_inputs(case)
        watched = inputs if example and with_garbage else []
        uploaded = self._read(case.inputs.values(), watched)
        if example and self._examples.has_state:  # the second call shows what the first has left
            self._layer.reset()
            _free(self._forward(case, inputs))
        with self._warm(trial) if call else nullcontext():
            outputs = self._forward(case, inputs)
        if not all(map(torch.equal, uploaded, self._read(case.inputs.values(), watched))):
            raise CheckFailed("the layer changed its caller's input")
        for (name, spread), output in zip(case.outputs.items(), outputs, strict=True):
            if example:
                self._judge(self._results[trial], name, spread, output, example)
        _free(outputs)
        if not all(map(_is_alive, inputs)):
            raise CheckFailed("the result shares the memory of its caller's input")
        _free(inputs)
        for memory, size in self._allocated().items():
            if call and size > before[memory]:
                raise CheckFailed(f"the layer leaked {size_text(size - before[memory])} of {memory}")

    def _has_values(self, trial: int, with_garbage: bool) -> bool:
        """Where only one call can have values, it is the one with garbage."""
        calls = self._subject.trials[trial].valued_calls
        return calls == CALLS or (calls > 0 and with_garbage)

    def _blank_inputs(self, case: Any) -> list[ttnn.Tensor]:
        inputs: list[ttnn.Tensor] = case.allocate_inputs(self._device)
        return inputs

    def _example(self, trial: int, call: int, with_garbage: bool) -> Example | None:
        if not self._has_values(trial, with_garbage):
            return None
        planned = self._subject.trials[trial]
        return self._made_early.pop(trial, None) or self._examples.make(planned, small=call == FAINT_CALL)

    def _upload(self, case: Any, example: Example, with_garbage: bool) -> list[ttnn.Tensor]:
        """A stream may come from another layer, whose padding is whatever that left there."""
        tensors, is_graph = [], self._subject.spec.kind == "graph"
        for name, spread in case.inputs.items():
            if with_garbage and (name in case.outputs or name == next(iter(case.inputs)) or is_graph):
                # Values of bfloat8_b share an exponent, so a large neighbour would wipe them out.
                garbage = 2.0 if spread.dtype == ttnn.bfloat8_b else 30.0
                tensors.append(spread.upload(example.inputs[name], self._device, filler=garbage))
            else:
                tensors.append(self._layer.shard_input(example.inputs[name], name, mode=case.mode))
        return tensors

    def _read(self, spreads: Any, tensors: Sequence[ttnn.Tensor]) -> list[torch.Tensor]:
        return [spread.download(tensor, self._device.shape) for spread, tensor in zip(spreads, tensors, strict=False)]

    def _warm(self, trial: int) -> AbstractContextManager[None]:
        return warm(allow_sync=self._subject.trials[trial].syncs_host) if self._is_watched else nullcontext()

    def _forward(self, case: Any, inputs: Sequence[ttnn.Tensor]) -> Sequence[ttnn.Tensor]:
        returned = self._layer.run_case(case, *inputs)
        outputs = returned if isinstance(returned, tuple) else (returned,)
        if not all(map(_is_alive, inputs)):
            raise CheckFailed("the layer freed its caller's input")
        for spread, output in zip(case.outputs.values(), outputs, strict=True):
            if not _is_alive(output):
                raise CheckFailed("the layer returned a tensor that it had freed")
            if not spread.holds(output):
                found = f"{list(output.shape)} {output.dtype.name.lower()} in {output.layout.name.lower()} layout"
                raise CheckFailed(f"the layer returned {found}, and promised {spread}")
        return outputs

    def _judge(self, result: CaseResult, name: str, spread: Any, output: ttnn.Tensor, example: Example) -> None:
        expected, usual_size = example.expected[name], example.usual_sizes.get(name, 0)
        what = "the result" if name == "x" else f"the result `{name}`"
        first = self._layer.gather_output(output, name)
        if first.shape != expected.shape:
            raise CheckFailed(f"{what} has the shape {list(first.shape)}, and torch's has {list(expected.shape)}")
        comparison = compare(first, expected, usual_size)
        if not math.isfinite(comparison.error) and not expected.isfinite().all():
            cause = "torch's own has a NaN or an infinity, as `log` gives for a random input's negative values"
            raise CheckFailed(f"{what} cannot be judged: {cause}. Use --against with a real input, or --fit-only")
        self._record(result, what, first, comparison)
        shape = self._subject.mesh.shape
        view = getattr(spread, "mesh_view", None) or shape  # packages of earlier releases have none
        copies = (chips if dim is None else 1 for chips, dim in zip(view, spread.split, strict=True))
        replicas = itertools.product(*map(range, copies))
        for replica in itertools.islice(replicas, 1, None):
            if not torch.equal(copy := spread.download(output, shape, replica), first):
                self._record(
                    result, f"the copy of {what} on chip {list(replica)}", copy, compare(copy, expected, usual_size)
                )

    def _record(self, result: CaseResult, what: str, actual: torch.Tensor, comparison: Comparison) -> None:
        if result.error is None or not comparison.error <= result.error:
            result.error, result.correlation = comparison.error, comparison.correlation
        result.tolerance = self._tolerance
        if fault := comparison.fault(self._tolerance):
            raise CheckFailed(f"{what} {'differs from torch' if actual.any() else 'is all zeros'}: {fault}")

    def _measure(self, trial: int, dram_before: int) -> None:
        case, result = self._cases[trial], self._results[trial]
        inputs = self._blank_inputs(case)
        with measure(self._device) as measured:
            outputs = self._forward(case, inputs)
        _free([*inputs, *outputs])
        result.programs, result.peak_l1_bytes = measured.programs, measured.peak_l1
        result.peak_dram_bytes = measured.peak_dram - dram_before
        result.received_bytes = measured.received_bytes if self._is_watched else None

    def _time(self, trial: int) -> None:
        """By the host's clock, so with the time that it takes to launch each program."""
        case, times = self._cases[trial], []
        inputs = self._blank_inputs(case)
        for _ in range(TIMED_CALLS):
            ttnn.synchronize_device(self._device)
            start = time.perf_counter()
            outputs = self._forward(case, inputs)
            ttnn.synchronize_device(self._device)
            times.append(time.perf_counter() - start)
            _free(outputs)
        _free(inputs)
        self._results[trial].measured_seconds = statistics.median(times)

    def _allocated(self) -> dict[str, int]:
        return {"DRAM": allocated_bytes(self._device), "L1": allocated_bytes(self._device, "l1")}


def _find_case(layer_class: Any, trial: Trial) -> Any:
    for case in layer_class.CASES:
        if (case.input.shape, tuple(spread.shape for spread in case.more_inputs.values()), case.mode) == trial.key:
            return case
    raise CheckFailed(f"the class has no case for {list(trial.shape)}. Run `shardwright generate`.")


def _is_alive(tensor: ttnn.Tensor) -> bool:
    """A view still says that it is allocated when its base has been freed."""
    return bool(tensor.is_allocated() and tensor.buffer_unique_id() is not None)


def _free(tensors: Sequence[ttnn.Tensor]) -> None:
    for tensor in tensors:
        ttnn.deallocate(tensor)
