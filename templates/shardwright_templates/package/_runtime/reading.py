"""Finds and checks a layer's tensors in a state dict, before any is converted."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import torch

from .._checkpoint import Shape, Source, Table, choose
from .advice import DEQUANTISE, is_of_quantisation
from .errors import LoadingError, some


@dataclass(frozen=True)
class Found:
    """One of our tensors. It is read only when it is converted, so that a checkpoint need not fit the host."""

    name: str  # in the checkpoint
    read: Callable[[], torch.Tensor]
    is_meta: bool = False

    def values(self) -> torch.Tensor:
        """A copy, since a weight that stays on the host may borrow this memory."""
        return self.read().detach().to("meta" if self.is_meta else "cpu", torch.float32, copy=True)


def require_mapping(state: object) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"a state dict maps names to tensors, and this is {type(state).__name__}. See `from_torch`.")


def locate(table: Table, state: Mapping[str, torch.Tensor]) -> tuple[dict[str, Source], list[str]]:
    """The source of each entry that `state` has, and the names that no entry uses."""
    sources, used = {}, set()
    for path, entry in table.entries.items():
        if present := [source for source in entry.sources if source.name in state]:
            sources[path] = choose(present)
            used |= {source.name for source in present if source.standing != "fallback" or source is sources[path]}
    return sources, [name for name in state if name not in used]


def read_state(table: Table, state: Mapping[str, torch.Tensor], owner: str) -> tuple[dict[str, Found], list[str]]:
    """As `locate`, and refuses a tensor that is quantised, misshapen or of unknown order."""
    sources, unused = locate(table, state)
    found = {}
    for path, source in sources.items():
        tensor = state[source.name]
        if not isinstance(tensor, torch.Tensor):
            raise LoadingError(f"`{source.name}` for {owner} must be a torch tensor, and is {type(tensor).__name__}.")
        if tensor.layout != torch.strided:
            raise LoadingError(f"`{source.name}` for {owner} is {tensor.layout}. Give its `to_dense()`.")
        # torchao and quanto wrap quantised values in a subclass that claims to be bfloat16.
        is_wrapped = hasattr(tensor, "__tensor_flatten__")
        if is_wrapped or not tensor.is_floating_point() or tensor.element_size() < 2:
            raise quantised(source.name, type(tensor).__name__ if is_wrapped else str(tensor.dtype), owner)
        if not source.fits(tensor.shape):
            raise misshapen(source.name, source, tuple(tensor.shape), owner)
        check_order(source, owner)
        found[path] = Found(source.name, partial(source.cut, tensor), tensor.is_meta)
    check_ties(([name for name in names if name in state] for names in table.ties), state.__getitem__, owner)
    check_unscaled([source.name for source in sources.values()], unused, owner)
    return found, unused


def check_ties(ties: Iterable[Iterable[str]], read: Callable[[str], object], owner: str) -> None:
    for names in ties:
        for one, other in pairwise(names):
            if not _are_equal(read(one), read(other)):
                differing = f"the `keys` of {owner} tie `{other}` to `{one}`, and their values differ"
                raise LoadingError(f"{differing}. Take the tie out of `keys`, and generate again.")


def _are_equal(one: object, other: object) -> bool:
    if not isinstance(one, torch.Tensor) or not isinstance(other, torch.Tensor):
        return False
    if one.is_meta or other.is_meta:
        return one.is_meta and other.is_meta
    return one.dtype == other.dtype and torch.equal(one.cpu(), other.cpu())


def check_order(source: Source, owner: str) -> None:
    if source.question:
        raise LoadingError(f"for {owner}, {source.question} Then generate again.")


def check_unscaled(used: Iterable[str], unused: Iterable[str], owner: str) -> None:
    """Quantised values that were cast to a float still need their scales."""
    holders = {name.rpartition(".")[0]: name for name in used if name.endswith("weight")}
    for name in filter(is_of_quantisation, unused):
        if weight := holders.get(name.rpartition(".")[0]):
            raise quantised(weight, f"scaled by `{name}`", owner)


def warn_of_meta(found: Mapping[str, Found], owner: str) -> None:
    if names := list(dict.fromkeys(tensor.name for tensor in found.values() if tensor.is_meta)):
        warnings.warn(
            f"Weights on torch's `meta` device have no values, so the results of {owner} will mean nothing: "
            f"{some(names, 3)}. Load the model onto the CPU, or use `from_checkpoint`.",
            stacklevel=2,
        )


def quantised(name: str, dtype: str, owner: str) -> LoadingError:
    return LoadingError(f"`{name}` for {owner} is {dtype}, and quantised weights cannot be loaded. {DEQUANTISE}")


def misshapen(name: str, source: Source, shape: Shape, owner: str) -> LoadingError:
    advice = "Check the manifest's sizes."
    for setting, form in (
        ("squeezed: true", replace(source.form, squeezed=True)),
        (
            f"transposed: {str(not source.form.transposed).lower()}",
            replace(source.form, transposed=not source.form.transposed),
        ),
    ):
        if replace(source, form=form).fits(shape):
            advice = f"Check the manifest's sizes, or give its entry of `keys` `{setting}`."
            break
    if name.endswith(("weight_g", "weight.original0")) and shape[:1] == (1,):  # `squeezed` would scale the wrong dim
        advice = "`weight_norm` is for norms with torch's `dim=0`. Remove the model's weight norm, and that field."
    if source.parts:
        advice = f"Its rows should be {', '.join(f'{rows} of {part}' for part, rows in source.stored_parts)}. {advice}"
    planned = f"{owner} was planned for a `{name}` of shape {list(source.shape)}"
    return LoadingError(f"{planned}, and this one is {list(shape)}. {advice}")
