"""How a generated layer loads, updates and saves its weights."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import torch
import ttnn

from .._checkpoint import Checkpoint, Shape, Table, covering
from . import cache, members
from .checkpoint_files import read_checkpoint
from .comparing import compare
from .errors import LoadingError, explaining_memory, some
from .module import IncompatibleKeys, Module
from .reading import Found, read_state, require_mapping, warn_of_meta
from .resident import Residents
from .slots import Conversion, fitting, own_slots, slots
from .torch_source import Source, config_beside, source_of

AnyLayer = TypeVar("AnyLayer", bound="Weights")
State = dict[str, Any]

# The outermost generated layer reads the state dict. Under this key, the host then hands each layer its own tensors.
_FOUND = "<found>"

# This is mixed into whichever `Module` the pipeline uses, and so must not bring one of its own.
if TYPE_CHECKING:
    _HostModule = Module
else:
    _HostModule = object


class Weights(_HostModule):
    CHECKPOINT: ClassVar[Checkpoint] = Checkpoint()
    SETTINGS: ClassVar[Mapping[str, Any]] = {}  # of the manifest, which `from_torch` compares with the module's
    LAYOUT_HASH: ClassVar[str]  # changes whenever saved weights would no longer fit

    _residents: Residents
    _fitted_to: Mapping[str, Shape | None] = {}  # parameters that are the checkpoint's tensors of the same names
    _source: Source | Path | None = None  # what `as_torch` can show of where the weights came from
    _request: tuple[bool, IncompatibleKeys] | None = None  # while a state dict loads: `strict`, and what to report

    if TYPE_CHECKING:

        def __init__(self, mesh_device: Any = None, ccl_manager: Any = None) -> None: ...

        @property
        def _title(self) -> str: ...

    @classmethod
    def from_torch(
        cls: type[AnyLayer], module: torch.nn.Module, mesh_device: ttnn.MeshDevice, ccl_manager: Any = None
    ) -> AnyLayer:
        """Refuses a module that computes something else than the manifest says, as far as its attributes show."""
        if not hasattr(module, "state_dict"):
            raise TypeError(f"`from_torch` takes a torch module, not {type(module).__name__}. See `from_state_dict`.")
        layer, state_dict = cls._without_weights(mesh_device, ccl_manager), module.state_dict()
        if isinstance(module, torch.nn.Module):
            buffers = module.named_buffers(remove_duplicate=False)  # a state dict lacks those that are not persistent
            state_dict.update(
                {name: its for name, its in buffers if name in layer._table.listed and name not in state_dict}
            )
            compare(layer, module, state_dict)
            layer._source = source_of(module, layer._table)
        layer.load_torch_state_dict(state_dict)
        return layer

    @classmethod
    def from_state_dict(
        cls: type[AnyLayer],
        state_dict: Mapping[str, torch.Tensor],
        mesh_device: ttnn.MeshDevice,
        ccl_manager: Any = None,
    ) -> AnyLayer:
        layer = cls._without_weights(mesh_device, ccl_manager)
        layer.load_torch_state_dict(state_dict)
        return layer

    @classmethod
    def from_checkpoint(
        cls: type[AnyLayer],
        path: str | Path,
        mesh_device: ttnn.MeshDevice,
        ccl_manager: Any = None,
        *,
        prefix: str | None = None,
        allow_extra: bool = False,
    ) -> AnyLayer:
        """`path` is a safetensors file, an index of shards, or their folder. Tensors are read layer by layer."""
        layer = cls._without_weights(mesh_device, ccl_manager)
        found = read_checkpoint(layer._table, Path(path), prefix, allow_extra, cls.__name__)
        layer._load_found(found | layer._zero_biases(found))
        layer._source = config_beside(Path(path))
        return layer

    def load_torch_state_dict(self, state_dict: Mapping[str, torch.Tensor], *, strict: bool = True) -> IncompatibleKeys:
        """A state dict that is refused leaves the layer as it was. Whatever is not loaded is reported as unexpected."""
        require_mapping(state_dict)
        with self._loading(strict) as report, explaining_memory(f"{self._title}, loading its weights,"):
            of_host = super().load_torch_state_dict(state_dict, **({} if strict else {"strict": False}))
        self._report_hand_written(of_host, "", report)
        return report

    def update_weights(self, state_dict: Mapping[str, torch.Tensor]) -> None:
        """Overwrites the given weights at their addresses, so that captured traces stay valid. The others stay."""
        owner, table = type(self).__name__, self._table
        require_mapping(state_dict)
        found, unused = read_state(table, state_dict, owner)
        IncompatibleKeys([], [name for name in unused if not table.ignores(name)]).raise_if_any(owner)
        touched = [slot for slot in slots(self) if slot.shapes.keys() & found.keys()]
        if not all(slot.is_loaded for slot in touched):
            raise LoadingError(f"{owner} has no weights to update. Call `load_torch_state_dict` or `load` first.")
        if on_meta := _names(tensor for tensor in found.values() if tensor.is_meta):
            raise LoadingError(f"{some(on_meta)} for {owner} is on torch's `meta` device, and so has no values.")
        if stuck := [slot for slot in touched if not slot.can_take(found)]:
            paths = dict.fromkeys(path for slot in stuck for path in slot.shapes)
            given = some(_names(found[path] for path in paths if path in found))
            others = some(self._listed_names(path for path in paths if path not in found))
            raise LoadingError(f"{owner} stores {given} multiplied with {others}. Update them together.")
        with explaining_memory(f"{self._title}, updating its weights,"):
            for slot in touched:
                slot.overwrite(found)
            for layer in {id(slot.layer): slot.layer for slot in touched}.values():
                layer._residents.refresh_derived()

    def save(self, directory: str | Path, prefix: str = "", *, tag: str | None = None) -> None:
        """Writes the converted weights, whole or not at all. `tag` says which checkpoint they are from."""
        cache.save(self, Path(directory), prefix, super().save, tag)

    def load(self, directory: str | Path, prefix: str = "", *, tag: str | None = None) -> None:
        """Reads what `save` wrote. Another layout or tag, or a damaged file, is refused, and changes nothing."""
        with explaining_memory(f"{self._title}, loading its weights,"):
            cache.load(self, Path(directory), prefix, super().load, tag)
        self._residents.release_derived()

    def take(self, state: State, shapes: Mapping[str, Shape]) -> State:
        """For a subclass: removes these tensors from `state`. Gives float32 copies if all are there, and else none."""
        taken = {key: state.pop(key) for key in shapes if key in state}
        for key, tensor in taken.items():
            if tuple(tensor.shape) != tuple(shapes[key]):
                planned = f"{type(self).__name__} was planned for a `{key}` of shape {list(shapes[key])}"
                raise LoadingError(f"{planned}, and this one is {list(tensor.shape)}. Check the manifest's sizes.")
        if len(taken) < len(shapes):
            return {}
        return {key: tensor.detach().to(torch.float32, copy=True) for key, tensor in taken.items()}

    @classmethod
    def _without_weights(cls: type[AnyLayer], mesh_device: ttnn.MeshDevice, ccl_manager: Any) -> AnyLayer:
        return cls(mesh_device, ccl_manager)

    def _conversions(self) -> dict[str, Conversion]:
        """What makes each of this layer's own parameters."""
        return {name: fitting(name, shape) for name, shape in self._fitted_to.items()}

    @cached_property
    def _table(self) -> Table:
        return self.CHECKPOINT.table({name: child._table for name, child in members.generated_children(self).items()})

    def _read(self, state_dict: Mapping[str, torch.Tensor], strict: bool) -> tuple[dict[str, Found], IncompatibleKeys]:
        """What can be loaded, and what is missing or left over, by the checkpoint's names."""
        owner, table = type(self).__name__, self._table
        found, unused = read_state(table, state_dict, owner)
        found |= self._zero_biases(found)
        absent = [path for path in table.entries if path not in found]
        if strict:
            missing = self._listed_names(path for path in absent if not table.entries[path].optional)
            IncompatibleKeys(missing, [name for name in unused if not table.ignores(name)]).raise_if_any(owner)
            unused = []
        while absent and (stuck := [slot for slot in slots(self) if not slot.can_take(found)]):
            # A tensor that several layers read goes to all of them or to none.
            dropped = _names(found[path] for slot in stuck for path in slot.shapes if path in found)
            dropped += [name for names in table.ties if not set(names).isdisjoint(dropped) for name in names]
            found = {path: tensor for path, tensor in found.items() if tensor.name not in dropped}
            unused += (name for name in dropped if name in state_dict and name not in unused)
        warn_of_meta(found, owner)
        return found, IncompatibleKeys(self._listed_names(absent), unused)

    def _zero_biases(self, found: Mapping[str, Found]) -> dict[str, Found]:
        """A state dict that has only some of the weights says nothing of the biases that are already loaded."""
        absent = {path: entry for path, entry in self._table.entries.items() if path not in found}
        is_partial = not all(entry.optional for entry in absent.values())
        kept = {path for slot in slots(self) if slot.is_loaded for path in slot.shapes} if is_partial else set()
        zeros = {}
        for path, entry in absent.items():
            weight = found.get(f"{path.removesuffix('bias')}weight")
            if entry.optional and weight and path not in kept:
                make = partial(torch.zeros, entry.shape, device="meta" if weight.is_meta else "cpu")
                zeros[path] = Found(entry.listed.name, make, weight.is_meta)
        return zeros

    def _listed_names(self, paths: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(self._table.entries[path].listed.name for path in paths))

    def _load_found(self, found: Mapping[str, Found]) -> None:
        with explaining_memory(f"{self._title}, loading its weights,"):
            super().load_torch_state_dict(self._handed_out(found))

    def _handed_out(self, found: Mapping[str, Found]) -> State:
        return {
            prefix + _FOUND: {key: found[prefix + key] for key in layer.CHECKPOINT.tensors if prefix + key in found}
            for prefix, layer in members.generated_layers(self)
        }

    @contextmanager
    def _loading(self, strict: bool) -> Iterator[IncompatibleKeys]:
        """The state dict goes through the host to `_prepare_torch_state`, where a subclass may edit it first."""
        report = IncompatibleKeys([], [])
        self._request = strict, report
        try:
            yield report
        finally:
            self._request = None

    def _hand_out(self, state: State) -> None:
        strict, report = self._request or (_pipeline_is_strict(), None)
        hand_written = members.hand_written(self)  # the host loads these as it would under any parent
        left_over = {name: state.pop(name) for name in list(state) if covering(name, hand_written)}
        found, (missing, unexpected) = self._read(state, strict)
        if report is None:  # the pipeline's parent reports what stays in `state`, unless it takes it for a parameter
            taken = {prefix + name for prefix, part in members.walk(self) for name in members.parameters(part)}
            left_over |= {name: state[name] for name in unexpected if name not in taken}
        else:
            report.missing_keys.extend(missing)
            report.unexpected_keys.extend(unexpected)
        state.clear()
        state.update(self._handed_out(found) | left_over)

    def _prepare_torch_state(self, state: State) -> None:
        if _FOUND not in state:
            self._hand_out(state)
        own: dict[str, Found] = state.pop(_FOUND)
        if own:
            self._residents.release_derived()
        filled = [slot for slot in own_slots(self) if slot.shapes.keys() & own.keys()]
        state.update({slot.name: slot.value(own) for slot in filled})

    def _load_state(self, state: State, prefix: str, result: IncompatibleKeys) -> None:
        """Under the runtime's own `Module`, which then reports the checkpoint's names."""
        if _FOUND in state:
            super()._load_state(state, prefix, result)
            return
        of_host = IncompatibleKeys([], [])
        with nullcontext(IncompatibleKeys([], [])) if self._request else self._loading(strict=False) as report:
            super()._load_state(state, prefix, of_host)
        self._report_hand_written(of_host, prefix, result)
        result.missing_keys.extend(prefix + name for name in report.missing_keys)
        result.unexpected_keys.extend(prefix + name for name in report.unexpected_keys if not self._table.ignores(name))

    def _report_hand_written(self, of_host: IncompatibleKeys | None, prefix: str, report: IncompatibleKeys) -> None:
        """The rest of the host's report names our parameters, and not the checkpoint's tensors."""
        hand_written = members.hand_written(self)
        for keys, reported in zip(of_host or (), report, strict=False):
            reported.extend(key for key in keys if covering(key.removeprefix(prefix), hand_written))


def _names(tensors: Iterable[Found]) -> list[str]:
    return list(dict.fromkeys(tensor.name for tensor in tensors))


def _pipeline_is_strict() -> bool:
    """tt_dit does not tell a child. Left to itself, it would name the parameters and not the checkpoint's tensors."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "load_torch_state_dict":
        frame = frame.f_back
    return frame is not None and bool(frame.f_locals.get("strict", True))
