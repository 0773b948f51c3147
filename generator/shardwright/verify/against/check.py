"""The checks of `verify`, with the source's weights, inputs and results in place of our reference's."""

from collections.abc import Callable
from typing import Any

import torch
import ttnn

from shardwright.importers import source
from shardwright.verify.against.calls import arguments_of, calls_for, inputs_of, resized, results_of
from shardwright.verify.against.first_difference import first_difference
from shardwright.verify.check import STAGES, CheckFailed, ModuleCheck
from shardwright.verify.events import Began, Note
from shardwright.verify.examples import Example
from shardwright.verify.results import CaseResult, describe_error
from shardwright.verify.subject import Subject

# The layers' tolerances add up to more than this in a deep model, where a wrong layer could then hide.
WHOLE_MODEL_TOLERANCE = 0.05


class SourceCheck(ModuleCheck):
    def __init__(
        self, subject: Subject, device: ttnn.MeshDevice, layer_class: Any, tell: Callable[[Began | Note], None]
    ) -> None:
        """Raises ShardwrightError if the source cannot be loaded, or has no model for this module."""
        super().__init__(subject, device, {}, progress=tell)
        assert subject.against
        self._against, self._tell = subject.against, tell
        self._calls = calls_for(layer_class, self._against)
        self._made: dict[int, tuple[source.Example, Example]] = {}
        self._examples.has_state = False  # the source is called once, and so the module's state starts at zero
        if not self._against.is_coarse and not subject.level.runs_kernels:
            self._tolerance = min(self._tolerance, WHOLE_MODEL_TOLERANCE)

    def _load(self, layer_class: Any) -> Any:
        return layer_class.from_torch(self._calls[0].module, self._device)

    def _example(self, trial: int, call: int, with_garbage: bool) -> Example | None:
        if not self._has_values(trial, with_garbage):
            return None
        if hasattr(self._layer, "reset"):
            self._layer.reset()
        if trial not in self._made:
            self._made[trial] = self._from_source(self._cases[trial])
        return self._made[trial][1]

    def _from_source(self, case: Any) -> tuple[source.Example, Example]:
        layer = self._layer
        call = next((call for call in self._calls if inputs_of(layer, case, call)), None) or self._resized(case)
        inputs = inputs_of(layer, case, call)
        if inputs is None:
            raise CheckFailed(self._misfit(case))
        inputs = {name: tensor.clone() for name, tensor in inputs.items()}  # the source may write to its arguments
        try:
            with torch.no_grad():
                returned = call.call()
        except Exception as error:
            raise CheckFailed(f"the source itself failed at these shapes, with {describe_error(error)}") from error
        return call, Example(inputs, results_of(layer, case, returned), {})

    def _resized(self, case: Any) -> source.Example:
        """A config has no shapes of its own. A function has, and one of its calls must be a planned one."""
        if source.names_code(self._against.source):
            if not any(inputs_of(self._layer, other, call) for other in self._layer.CASES for call in self._calls):
                raise CheckFailed(self._misfit(case))
            shape = list(case.input.shape)
            self._tell(Note(f"The source has no call with {shape}, so those inputs were drawn from its first call's."))
        return resized(self._layer, case, self._calls[0])

    def _misfit(self, case: Any) -> str:
        given, call = arguments_of(self._layer, self._calls[0]), self._layer._torch_call
        faults = (
            f"`{call.path(name)}` is {list(getattr(given[name], 'shape', ()))} in the source's call, and was planned "
            f"as {list(call.torch_shape(name, spread.shape))}"
            for name, spread in case.inputs.items()
            if call.from_torch(name, given[name], spread.shape) is None
        )
        return f"{'; '.join(faults)}. Check the module's shapes, and the order of their dims in its `torch` field"

    def _judge(self, result: CaseResult, name: str, spread: Any, output: ttnn.Tensor, example: Example) -> None:
        if name not in example.expected:
            self._tell(Note(f"The source does not return `{name}` of {self._subject.module}, so it was not compared."))
            return
        try:
            super()._judge(result, name, spread, output, example)
        except CheckFailed as mismatch:
            trial = next(index for index, its in enumerate(self._results) if its is result)
            raise CheckFailed(f"{mismatch}. {self._first_difference(trial)}".rstrip()) from None

    def _first_difference(self, trial: int) -> str:
        (call, example), case = self._made[trial], self._cases[trial]

        def run() -> None:
            if hasattr(self._layer, "reset"):
                self._layer.reset()
            inputs = self._upload(case, example, with_garbage=self._began.stage != STAGES[0])
            for tensor in (*self._forward(case, inputs), *inputs):
                ttnn.deallocate(tensor)

        inner = self._against.layers[self._subject.trials[trial].key]
        return first_difference(self._layer, inner, run, call, self._tolerance)
