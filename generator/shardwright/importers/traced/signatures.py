"""A call's arguments by their paths, and its results in a row."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from shardwright.importers.examples import Example
from shardwright.importers.known import Unsupported


def parameters(example: Example) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(getattr(example.module, example.method)).parameters


def positional_names(example: Example) -> list[str]:
    """With names made up for what `*args` takes."""
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [name for name, its in parameters(example).items() if its.kind in kinds]
    return names + [f"argument{position}" for position in range(len(names), len(example.args))]


def arguments(example: Example) -> dict[str, Any]:
    """What is given, in the order of the parameters. Mappings, and lists that hold tensors, are taken apart."""
    given = dict(zip(positional_names(example), example.args, strict=False)) | dict(example.kwargs)
    order = [name for name in dict.fromkeys([*positional_names(example), *given]) if name in given]
    return dict(leaf for name in order for leaf in _leaves(name, given[name]))


def with_tensors(example: Example, tensors: Sequence[torch.Tensor | None]) -> Example:
    """`tensors` are in the order of `arguments`."""
    paths = [path for path, value in arguments(example).items() if isinstance(value, torch.Tensor)]
    by_path = dict(zip(paths, tensors, strict=True))

    def replaced(path: str, value: Any) -> Any:
        if (items := _items(value)) is None:
            return by_path.get(path, value)
        inner = {key: replaced(f"{path}.{key}", item) for key, item in items.items()}
        if isinstance(value, Mapping):
            return inner
        return type(value)(*inner.values()) if hasattr(value, "_fields") else type(value)(inner.values())

    return example._replace(
        args=tuple(map(replaced, positional_names(example), example.args)),
        kwargs={name: replaced(name, value) for name, value in example.kwargs.items()},
    )


def returned(value: Any, results: list[torch.Tensor], example: Example) -> Any:
    """The same lists and mappings, with each tensor's position in `results` in its place."""
    if value is None:
        return None
    if type(value).__name__ == "DiagonalGaussianDistribution":  # diffusers', which `as_torch` builds anew
        value = value.parameters
    if isinstance(value, torch.Tensor):
        results.append(value)
        return len(results) - 1
    if isinstance(value, list | tuple):
        return [returned(item, results, example) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {its.name: getattr(value, its.name) for its in dataclasses.fields(value)}
    if not isinstance(value, Mapping):
        advice = " Call it with `use_cache=False`." if "Cache" in type(value).__name__ else ""
        raise Unsupported(f"it returns a {type(value).__name__}, and a module returns only tensors.{advice}")
    if example.component and isinstance(value.get("hidden_states"), tuple):  # pipelines read only this one
        value = {**value, "hidden_states": {-2: value["hidden_states"][-2]}}
    return {key: returned(item, results, example) for key, item in value.items() if item is not None}


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if (items := _items(value)) is None:
        yield path, value
    for key, item in (items or {}).items():
        yield from _leaves(f"{path}.{key}", item)


def _items(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    is_nest = isinstance(value, list | tuple) and any(torch.is_tensor(its) or _items(its) for its in value)
    return dict(enumerate(value)) if is_nest else None
