"""Finds the source's calls for a module, and reads their arguments and results as the manifest describes them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from shardwright.errors import ShardwrightError
from shardwright.importers.source import Example, load_source
from shardwright.verify.against.request import Against

Tensors = dict[str, torch.Tensor]

_OF_THE_ADAPTER = ("return_dict", "output_hidden_states")


@cache
def _loaded(source: str) -> dict[str, list[Example]]:
    """In float32, so that the source's own rounding does not count against the generated code."""

    def in_float32(example: Example) -> Example:
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: x.float() if x.is_floating_point() else x, (example.args, dict(example.kwargs))
        )
        tensors = (*example.module.parameters(), *tree_leaves((args, kwargs)))
        if any(isinstance(tensor, torch.Tensor) and tensor.is_meta for tensor in tensors):
            raise ShardwrightError(
                f"{source} has tensors on torch's `meta` device, and so gives no values to compare with. "
                "Build the model and its inputs on the CPU, or leave --against out."
            )
        return example._replace(module=example.module.float(), args=args, kwargs=kwargs)

    return {name: list(map(in_float32, calls)) for name, calls in load_source(source, weights=True).items()}


def calls_for(layer_class: Any, against: Against) -> list[Example]:
    """Those of the source's model with the module's component and method, or else with its name."""
    models, name, call = _loaded(against.source), layer_class.__name__, layer_class.TORCH
    wanted = (call.component, call.method) if call else (None, "forward")
    alike = [calls for calls in models.values() if (calls[0].component, calls[0].method) == wanted]
    if alike and wanted != (None, "forward"):
        return alike[0]
    if name in models:
        return models[name]
    if against.is_alone and len(models) == 1:
        return next(iter(models.values()))
    raise ShardwrightError(
        f"{against.source} has {', '.join(f'`{its}`' for its in models)}, and nothing says which `{name}` stands for. "
        "Choose one module with --module, or give it the source's name."
    )


def arguments_of(layer: Any, example: Example) -> dict[str, Any]:
    """The argument that feeds each input. A module that describes no call takes the call's tensors in order."""
    names, call = layer.CASES[0].inputs, layer._torch_call
    given = (*example.args, *example.kwargs.values())
    tensors = [value for value in tree_leaves(given) if isinstance(value, torch.Tensor)]
    is_described = call.arguments or call.inputs or call.defaults or call.fixed or call.unused
    if not is_described and len(tensors) == len(names) and not names.keys() & example.kwargs.keys():
        return dict(zip(names, tensors, strict=True))
    by_name = call.by_name(names, example.args, example.kwargs, layer._title)
    by_name = {name: value for name, value in by_name.items() if name not in _OF_THE_ADAPTER}
    return dict(call.values(names, by_name, layer._title))


def inputs_of(layer: Any, case: Any, example: Example) -> Tensors | None:
    """None if the call has other shapes than this case."""
    arguments = arguments_of(layer, example)
    inputs = {name: layer._torch_call.from_torch(name, arguments[name], its.shape) for name, its in case.inputs.items()}
    return None if any(tensor is None for tensor in inputs.values()) else inputs


def resized(layer: Any, case: Any, example: Example) -> Example:
    """The call at the shapes of `case`. Values are drawn from its own, so ids, masks and timesteps stay valid."""
    generator, call, new = torch.Generator().manual_seed(0), layer._torch_call, {}
    for name, old in arguments_of(layer, example).items():
        shape = case.inputs[name].shape
        if isinstance(old, torch.Tensor) and call.from_torch(name, old, shape) is None:
            sizes = call.torch_shape(name, shape)
            sizes = sizes[:-1] if len(sizes) == old.ndim + 1 and sizes[-1] == 1 else sizes
            new[id(old)] = old.flatten()[torch.randint(old.numel(), sizes, generator=generator)]
    args, kwargs = tree_map_only(torch.Tensor, lambda old: new.get(id(old), old), (example.args, example.kwargs))
    return example._replace(args=args, kwargs=kwargs)


def results_of(layer: Any, case: Any, returned: Any) -> Tensors:
    """Those of the module's results that the source returns too, with their dims in our order."""
    call = layer._torch_call
    if call.returns is None:
        found = dict(zip(case.outputs, _tensors_in(returned), strict=False))
    else:
        found = dict(_paired(call.returns, returned))
    if not found:
        raise ValueError("the source returns none of the module's results. Check `torch.returns`.")
    results = {name: call.from_torch(name, tensor, case.outputs[name].shape) for name, tensor in found.items()}
    for name, tensor in results.items():
        if tensor is None:
            ours = list(call.torch_shape(name, case.outputs[name].shape))
            raise ValueError(f"the source returns {list(found[name].shape)} as `{name}`, and the module gives {ours}.")
    return results


def _tensors_in(returned: Any) -> Iterator[torch.Tensor]:
    if isinstance(returned, Mapping | list | tuple):
        for item in returned.values() if isinstance(returned, Mapping) else returned:
            yield from _tensors_in(item)
    elif isinstance(returned, torch.Tensor):
        yield returned
    elif isinstance(moments := getattr(returned, "parameters", None), torch.Tensor):  # a `latent_dist`
        yield moments


def _paired(returns: Any, returned: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """The source may give an output class's fields as a tuple, or its only one by itself."""
    if isinstance(returns, str):
        yield from zip([returns], _tensors_in(returned), strict=False)
    elif returns is not None and returned is not None:
        items: Sequence[Any] = [returned] if isinstance(returned, torch.Tensor) else returned
        for place, (key, inner) in enumerate(returns.items() if isinstance(returns, Mapping) else enumerate(returns)):
            if isinstance(key, str) and not isinstance(items, list | tuple):
                yield from _paired(inner, items.get(key) if isinstance(items, Mapping) else getattr(items, key, None))
            elif -len(items) <= (index := place if isinstance(key, str) else key) < len(items):
                yield from _paired(inner, items[index])
