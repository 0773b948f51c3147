"""What the class of a manifest's module adds: the inputs that it was planned for, and the way on and off the mesh."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import torch
import ttnn

from . import labels, members
from .calls import find_case
from .errors import Unplanned, explaining_memory
from .mesh import Mesh
from .part import Part
from .tensors import Shape, Spread, describe
from .torch_call import TorchCall
from .torch_module import TorchModule
from .torch_source import source_of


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


class Layer(Part):
    MESH: ClassVar[Mesh]
    CASES: ClassVar[tuple[Case, ...]]
    TORCH: ClassVar[TorchCall | None] = None

    def __init__(self, mesh_device: ttnn.MeshDevice, ccl_manager: Any = None) -> None:
        self.MESH.check(mesh_device, type(self).__name__)
        super().__init__(mesh_device, ccl_manager)
        self._mesh_id = mesh_device.id()

    def as_torch(self, *other_half: "Layer", like: Any = None, keep_on_mesh: bool = False) -> TorchModule:
        """A torch module that stands for the source. `decoder.as_torch(encoder)` stands for an autoencoder.

        `like` is the source, its config or the path of that, where the weights did not come with one.
        """
        for other in other_half:
            if not hasattr(other, "_torch_call"):
                raise TypeError(f"`as_torch` joins generated layers. Give a {type(other).__name__} as `like=...`.")
        layers = (self, *other_half)
        known = (layer._source for layer in layers if layer._source is not None)
        source = source_of(next(known, None) if like is None else like, self._table)
        return TorchModule(layers, source, keep_on_mesh=keep_on_mesh)

    def warm_up(self) -> None:
        """Calls every case once. Until the weights change, `forward` then uploads, creates and compiles nothing."""
        for case in self.CASES:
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
        planned = [(case.mode, *entry) for case in self.CASES for entry in case.inputs.items()]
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
        if name is not None and name not in self.CASES[0].outputs:
            names = " and ".join(map(repr, self.CASES[0].outputs))
            raise Unplanned(f"{self._title} has no result {name!r}, but {names}.")
        planned = [
            spread for case in self.CASES for its_name, spread in case.outputs.items() if name in (None, its_name)
        ]
        alike = [its for its in planned if its.local == tuple(its.view(tensor).shape) and its.agrees_with(tensor)]
        matches = [spread for spread in alike if spread.holds(spread.view(tensor))] or alike
        if not matches:
            raise Unplanned(f"{self._title} yields {'; or '.join(map(str, planned))}. This is {_describe(tensor)}.")
        if len({(spread.shape, spread.split) for spread in matches}) > 1:
            names = " or ".join(map(repr, self.CASES[0].outputs))
            raise Unplanned(f"the results of {self._title} look alike on the chips. Say which this is: {names}.")
        return matches[0].download(tensor, self.MESH.shape)

    def case_index(self, *tensors: ttnn.Tensor) -> int:
        """Which of `CASES` these arguments of `forward` are."""
        for tensor in tensors:
            self._require_on_mesh(tensor)
        if (index := find_case(self.CASES, tensors)) is not None:
            return index
        planned = "; or ".join(" with ".join(map(str, case.inputs.values())) for case in self.CASES)
        raise Unplanned(
            f"{self._title} was planned for {planned}. It got {' with '.join(map(_describe, tensors))}. "
            "Use `shard_input`, or change `input`, `dtype`, `input_layout` or `input_placement` in the manifest. "
            "Layers of one `sequential` always fit each other."
        )

    @property
    def _torch_call(self) -> TorchCall:
        spreads = {**self.CASES[0].outputs, **self.CASES[0].inputs}
        return self.TORCH or TorchCall(
            channels_first=tuple(name for name, its in spreads.items() if len(its.shape) > 3)
        )

    @property
    def _title(self) -> str:
        return f"{type(self).__name__} on mesh `{self.MESH.name}`"

    def _explain_memory(self, error: RuntimeError, arguments: list[Any]) -> None:
        """`checked` has done so, and knows the whole shape."""

    def _require_on_mesh(self, tensor: ttnn.Tensor) -> None:
        if not isinstance(tensor, ttnn.Tensor) or not ttnn.is_tensor_storage_on_device(tensor):
            raise Unplanned(f"{self._title} takes tensors on the mesh, as `shard_input` makes them.")
        if not tensor.is_allocated() or tensor.buffer_unique_id() is None:  # the latter: a view of a freed tensor
            raise Unplanned(f"{self._title} was given a tensor that has been deallocated.")
        if tensor.device().id() != self._mesh_id:
            raise Unplanned(f"{self._title} was given a tensor that is on another mesh device than the layer.")


# The base of mixins. Type checkers see a `Layer`, which at run time only the generated class brings.
if TYPE_CHECKING:
    LayerMixin = Layer
else:
    LayerMixin = object


class Stateful(LayerMixin):
    """A layer with tensors that keep their values from one call to the next."""

    def reset(self) -> None:
        """Sets the state to zero, as it is before the first call. Its addresses stay, and so do captured traces."""
        for _, layer in members.generated_layers(self):
            layer._residents.reset_state()

    def warm_up(self) -> None:
        """The state is zero afterwards."""
        super().warm_up()
        self.reset()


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
