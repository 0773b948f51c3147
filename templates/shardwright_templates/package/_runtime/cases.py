"""The inputs that a layer was planned for, and the way on and off the mesh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
import ttnn

from . import labels
from .calls import find_case
from .errors import Unplanned, explaining_memory
from .mesh import Mesh
from .tensors import Shape, Spread, describe
from .weights import Weights


@dataclass(frozen=True)
class Case:
    """One input that a layer was planned for."""

    input: Spread
    output: Spread
    more_inputs: Mapping[str, Spread] = field(default_factory=dict)
    more_outputs: Mapping[str, Spread] = field(default_factory=dict)
    mode: str | None = None
    input_name: str = "x"
    output_name: str = "x"
    also_freed: tuple[str, ...] = ()  # by `free_input`, beside the first input

    @property
    def inputs(self) -> dict[str, Spread]:
        return {self.input_name: self.input, **self.more_inputs}

    @property
    def outputs(self) -> dict[str, Spread]:
        return {self.output_name: self.output, **self.more_outputs}

    def views(self, tensors: Sequence[ttnn.Tensor]) -> list[ttnn.Tensor]:
        """The arguments of `forward`, with tokens in the planned shape."""
        return [spread.view(tensor) for spread, tensor in zip(self.inputs.values(), tensors, strict=True)]

    def allocate_inputs(self, device: ttnn.MeshDevice) -> list[ttnn.Tensor]:
        return [spread.allocate(device) for spread in self.inputs.values()]


class Planned(Weights):
    MESH: ClassVar[Mesh]
    CASES: ClassVar[tuple[Case, ...]] = ()

    mesh_device: ttnn.MeshDevice
    _mesh_id: int

    def warm_up(self) -> None:
        """Calls every case once. Until the weights change, `forward` then uploads, creates and compiles nothing."""
        for case in self._cases:
            inputs = case.allocate_inputs(self.mesh_device)
            results = self.run_case(case, *inputs)
            for tensor in (*inputs, *(results if isinstance(results, tuple) else [results])):
                ttnn.deallocate(tensor)

    def run_case(self, case: Case, *tensors: ttnn.Tensor) -> Any:
        """Calls the layer, with whatever else its host's `forward` wants to be told."""
        return self(*tensors)

    def shard_input(self, tensor: torch.Tensor, name: str | None = None, *, mode: str | None = None) -> ttnn.Tensor:
        """Pads and splits a whole tensor onto the mesh. One on torch's `meta` device is only allocated.

        `name` picks an argument of `forward`, and `mode` a case, where the shape alone does not.
        """
        if not isinstance(tensor, torch.Tensor):
            raise Unplanned(f"`shard_input` takes a torch tensor, and got {type(tensor).__name__}.")
        planned = [(case.mode, *entry) for case in self._cases for entry in case.inputs.items()]
        for its_mode, its_name, spread in planned:
            if spread.shape == tuple(tensor.shape) and name in (None, its_name) and mode in (None, its_mode):
                with explaining_memory(f"{self._title}, uploading an input of {list(spread.shape)},"):
                    return spread.upload(tensor, self.mesh_device)
        listed = (
            f"{its_name} of {list(spread.shape)}{f' in {its_mode}' if its_mode else ''}"
            for its_mode, its_name, spread in planned
        )
        advice = _advice_on_shape(tuple(tensor.shape), [spread.shape for *_, spread in planned])
        raise Unplanned(
            f"{self._title} was planned for {', '.join(dict.fromkeys(listed))}, and not for {name or 'an input'} of "
            f"{list(tensor.shape)}{f' in {mode}' if mode else ''}. {advice}"
        )

    def gather_output(self, tensor: ttnn.Tensor, name: str | None = None) -> torch.Tensor:
        """A result of `forward`, whole and without padding. `name` picks one of several results."""
        self._require_on_mesh(tensor)
        if name is not None and name not in self._cases[0].outputs:
            names = " and ".join(map(repr, self._cases[0].outputs))
            raise Unplanned(f"{self._title} has no result {name!r}, but {names}.")
        planned = [
            spread for case in self._cases for its_name, spread in case.outputs.items() if name in (None, its_name)
        ]
        alike = [its for its in planned if its.local == tuple(its.view(tensor).shape) and its.agrees_with(tensor)]
        matches = [spread for spread in alike if spread.holds(spread.view(tensor))] or alike
        if not matches:
            raise Unplanned(f"{self._title} yields {'; or '.join(map(str, planned))}. This is {_describe(tensor)}.")
        if len({(spread.shape, spread.split) for spread in matches}) > 1:
            names = " or ".join(map(repr, self._cases[0].outputs))
            raise Unplanned(f"the results of {self._title} look alike on the chips. Say which this is: {names}.")
        return matches[0].download(tensor, self.MESH.shape)

    def case_index(self, *tensors: ttnn.Tensor) -> int:
        """Which of `CASES` these arguments of `forward` are."""
        for tensor in tensors:
            self._require_on_mesh(tensor)
        if (index := find_case(self._cases, tensors)) is not None:
            return index
        planned = "; or ".join(" with ".join(map(str, case.inputs.values())) for case in self._cases)
        raise Unplanned(
            f"{self._title} was planned for {planned}. It got {' with '.join(map(_describe, tensors))}. "
            "Use `shard_input`, or change `input`, `dtype`, `input_layout` or `input_placement` in the manifest. "
            "Layers of one `sequential` always fit each other."
        )

    @property
    def _cases(self) -> tuple[Case, ...]:
        if not self.CASES:
            raise Unplanned(f"{self._title} runs only within its module. Make it a module of the manifest.")
        return self.CASES

    def _require_on_mesh(self, tensor: ttnn.Tensor) -> None:
        if not isinstance(tensor, ttnn.Tensor) or not ttnn.is_tensor_storage_on_device(tensor):
            raise Unplanned(f"{self._title} takes tensors on the mesh, as `shard_input` makes them.")
        if not tensor.is_allocated() or tensor.buffer_unique_id() is None:  # the latter: a view of a freed tensor
            raise Unplanned(f"{self._title} was given a tensor that has been deallocated.")
        if tensor.device().id() != self._mesh_id:
            raise Unplanned(f"{self._title} was given a tensor that is on another mesh device than the layer.")


def _advice_on_shape(shape: Shape, planned: list[Shape]) -> str:
    if shape in planned:
        return "Check `name` and `mode`."
    if len(shape) > 3 and (shape[0], *shape[2:], shape[1]) in planned:
        return f"Channels come last here: pass `tensor.permute{(0, *range(2, len(shape)), 1)}`."
    for other in planned:
        if [size for size in other if size > 1] == [size for size in shape if size > 1]:
            return f"Pass `tensor.reshape{other}`."
    return "Add the shape to its `input` in the manifest."


def _describe(tensor: ttnn.Tensor) -> str:
    share = describe(tensor.shape, tensor.dtype, tensor.layout, tensor.memory_config())
    label = labels.of(tensor)
    return f"{share}, a shard of {list(label.shape)} {labels.describe_split(label.split)}" if label else share
