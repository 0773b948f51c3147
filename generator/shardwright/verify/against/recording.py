"""Keeps a sample of every tensor that the source computes, so that a generated layer's result can be looked up."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from shardwright.importers.source import Example

SAMPLED_VALUES = 1024


@dataclass(frozen=True)
class Sample:
    size: int  # of the whole tensor
    values: torch.Tensor  # a row for each order of dims that it might have on the mesh


def sample_of(tensor: torch.Tensor, *, in_any_order: bool = False) -> Sample:
    """Tensors of one size are sampled at the same places."""
    tensor, size = tensor.float(), tensor.numel()
    places = torch.randint(size, (SAMPLED_VALUES,), generator=torch.Generator().manual_seed(size))
    orders = [tensor, tensor.movedim(1, -1)] if in_any_order and tensor.ndim > 2 else [tensor]
    return Sample(size, torch.stack([its.take(places) for its in orders]))


def least_error(ours: Sample, theirs: Iterable[Sample]) -> float | None:
    """Relative to the nearest of those that are as large. None if none is."""
    if not (rows := [its.values for its in theirs if its.size == ours.size]):
        return None
    expected = torch.cat(rows)
    errors = (expected - ours.values).norm(dim=1) / expected.norm(dim=1).clamp_min(1e-30)
    return float(errors.nan_to_num(torch.inf, torch.inf).min())


@dataclass
class ModuleRecord:
    class_name: str
    inputs: list[Sample] = field(default_factory=list)
    results: list[Sample] = field(default_factory=list)
    began_at: list[int] = field(default_factory=list)  # how many tensors had been computed before each call


class Recording(TorchFunctionMode):
    def __init__(self, example: Example) -> None:
        super().__init__()
        self.modules: dict[str, ModuleRecord] = {}
        self._computed: dict[int, list[tuple[int, Sample]]] = defaultdict(list)  # by size, each with its number
        self._count = 0
        self._is_sampling = False
        with ExitStack() as hooks, torch.no_grad():
            for name, module in example.module.named_modules(remove_duplicate=False):
                self.modules[name] = record = ModuleRecord(type(module).__name__)
                hooks.enter_context(module.register_forward_pre_hook(partial(self._began, record), with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(partial(self._ended, record)))
            with self:
                example.call()

    def error_of(self, result: Sample, module: ModuleRecord) -> float | None:
        """A layer may end before its module does, as before a residual, or take over the activation after it."""
        if all(its.size != result.size for its in module.results):
            return None
        later = (sample for number, sample in self._computed[result.size] if number >= module.began_at[0])
        return least_error(result, (*module.results, *later))

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        for sample in () if self._is_sampling else self._samples(result):
            self._computed[sample.size].append((self._count, sample))
            self._count += 1
        return result

    def _began(self, record: ModuleRecord, module: Any, args: Any, kwargs: Any) -> None:
        record.began_at.append(self._count)
        record.inputs += self._samples((args, kwargs))

    def _ended(self, record: ModuleRecord, module: Any, args: Any, result: Any) -> None:
        # A layer may also begin inside its module, as after an attention's own norm.
        for size in {its.size for its in record.inputs}:
            record.inputs += (sample for number, sample in self._computed[size] if number >= record.began_at[-1])
        record.results += self._samples(result)

    def _samples(self, tree: Any) -> list[Sample]:
        self._is_sampling = True
        try:
            tensors = (its for its in tree_leaves(tree) if isinstance(its, torch.Tensor))
            return [sample_of(its, in_any_order=True) for its in tensors if its.is_floating_point() and its.numel()]
        finally:
            self._is_sampling = False
