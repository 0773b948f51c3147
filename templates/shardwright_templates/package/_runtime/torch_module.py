"""The torch module that `as_torch` gives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
import ttnn
from torch import nn

from .errors import Unplanned, explaining_memory
from .tensors import Spread
from .torch_call import Filled
from .torch_results import Gaussian, Output, assembled
from .torch_source import Source

if TYPE_CHECKING:
    from .layer import Case, Layer


class TorchModule(nn.Module):
    """Takes the arguments of the torch model and gives its results. The work is done on the mesh, by `layers`.

    An argument may also be a tensor on the mesh. With `keep_on_mesh`, results stay there, and are the caller's to free.
    """

    def __init__(self, layers: Sequence["Layer"], source: Source, *, keep_on_mesh: bool = False) -> None:
        super().__init__()
        self._source = source
        self.generated = {layer._torch_call.method: layer for layer in layers}  # by the method that each computes
        if len(self.generated) < len(layers) or (len(layers) > 1 and "forward" in self.generated):
            raise Unplanned("only an encoder and a decoder make one torch module. See `torch.method` in the manifest.")
        self.keep_on_mesh = keep_on_mesh
        self.before_call: Callable[[Layer], None] = lambda layer: None
        # It has no values. Pipelines learn a model's dtype and device from its first parameter, and `to` changes them.
        self.marker = nn.Parameter(torch.empty(0, dtype=source.dtype), requires_grad=False)
        self.eval()

    @property
    def dtype(self) -> torch.dtype:
        """Of the results. What the chips compute in is the manifest's `dtype`."""
        return self.marker.dtype

    @property
    def device(self) -> torch.device:
        return self.marker.device

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "marker":
            return super().__getattr__(name)
        config = self._source.config
        if name == "config" and config is not None:
            return config
        if name in vars(self._source.outline):
            return vars(self._source.outline)[name]
        if isinstance(config, Mapping) and name in config:  # as diffusers' models do
            return config[name]
        raise AttributeError(f"{self.extra_repr()} has no `{name}` of the torch model. {self._source.missing}")

    def extra_repr(self) -> str:
        return " and ".join(layer._title for layer in self.generated.values())

    @contextmanager
    def cache_context(self, name: str, **settings: Any) -> Iterator[None]:
        """diffusers' pipelines name each call for its caches of activations. There are none here."""
        yield

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if len(self.generated) > 1:
            raise Unplanned(f"{self.extra_repr()} are called apart. Use `encode` and `decode`.")
        (method,) = self.generated
        result = self._call(method, args, kwargs)
        model_class = self._source.model_class
        is_inner_module = method != "forward" and model_class is not None and not hasattr(model_class, method)
        return result[0] if is_inner_module and isinstance(result, dict) else result  # as `vae.decoder` gives it

    def encode(self, *args: Any, **kwargs: Any) -> Any:
        return self._autoencode("encode", "quant_conv", args, kwargs)

    def decode(self, *args: Any, generator: Any = None, **kwargs: Any) -> Any:
        """Pipelines pass `generator` for the decoders that sample. A generated one never does."""
        return self._autoencode("decode", "post_quant_conv", args, kwargs)

    def _autoencode(self, method: str, conv: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if method not in self.generated:
            advice = "Generate both halves of the autoencoder, and join them with `decoder.as_torch(encoder)`."
            raise Unplanned(f"{self.extra_repr()} cannot `{method}`. {advice}")
        layer, config = self.generated[method], self._source.config
        has_conv = vars(self._source.outline).get(conv) is not None or getattr(config, f"use_{conv}", False)
        if has_conv and not any(name.startswith(f"{conv}.") for name in layer._table.listed):
            raise Unplanned(f"the autoencoder has a `{conv}`, and {layer._title} has none. Add it in the manifest.")
        return self._call(method, args, kwargs)

    def _call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        layer = self.generated[method]
        call, first = layer._torch_call, layer.CASES[0]
        given, returns = call.by_name(first.inputs, args, kwargs, layer._title), call.returns
        as_class = True
        if isinstance(returns, Mapping):
            as_class = self._switch(given, "return_dict", True)
            by_default = call.defaults.get("output_hidden_states", False)
            if "hidden_states" in returns and not self._switch(given, "output_hidden_states", by_default):
                returns = {name: item for name, item in returns.items() if name != "hidden_states"}
        results = self._run(layer, call.values(first.inputs, given, layer._title))
        if returns is None:
            returns = tuple(results) if len(results) > 1 else first.output_name
        result = assembled(returns, results, self._source.gaussian_class or Gaussian)
        if not isinstance(result, Output):
            return result
        if not as_class:
            return result.to_tuple()
        output_class = None if self.keep_on_mesh else self._source.output_class(method, result)
        return output_class(**result) if output_class else result

    def _switch(self, given: dict[str, Any], name: str, default: bool) -> bool:
        value = given.pop(name, None)
        return bool(getattr(self._source.config, name, default) if value is None else value)

    def _run(self, layer: "Layer", values: Mapping[str, Any]) -> dict[str, Any]:
        case, inputs = planned_inputs(layer, values)
        self.before_call(layer)
        ours: list[ttnn.Tensor] = []  # to free, even if the call fails
        try:
            for name, spread in case.inputs.items():
                if isinstance(inputs[name], torch.Tensor):
                    with explaining_memory(f"{layer._title}, uploading `{name}`,"):
                        inputs[name] = spread.upload(inputs[name], layer.mesh_device)
                    ours.append(inputs[name])
            made = layer.run_case(case, *inputs.values())
            results = dict(zip(case.outputs, made if isinstance(made, tuple) else [made], strict=True))
            if self.keep_on_mesh:
                return results
            ours += results.values()
            wholes = {name: case.outputs[name].download(y, layer.MESH.shape) for name, y in results.items()}
        finally:
            for tensor in ours:
                ttnn.deallocate(tensor)
        return {
            name: layer._torch_call.to_torch(name, y).to(
                self.device, self.dtype if y.is_floating_point() else torch.long
            )
            for name, y in wholes.items()
        }


def planned_inputs(layer: "Layer", values: Mapping[str, Any]) -> tuple["Case", dict[str, Any]]:
    """The case that takes these arguments, and each as that case's input."""
    call = layer._torch_call
    for name, value in values.items():
        if not isinstance(value, torch.Tensor | ttnn.Tensor | int | float | Filled):
            raise TypeError(f"{layer._title} takes a tensor as `{call.path(name)}`, not {type(value).__name__}.")
        is_bool = isinstance(value, torch.Tensor) and value.dtype == torch.bool
        if is_bool and not layer.CASES[0].inputs[name].limit and call.path(name) not in call.bools:
            # Attention takes bools as the keys to see, and floats as a bias.
            was = f"with numbers as `{call.path(name)}`"
            raise Unplanned(f"{layer._title} was planned {was}, and got bools. Convert them.")

    def as_input(name: str, spread: Spread) -> Any:
        value = values[name]
        if isinstance(value, ttnn.Tensor):
            layer._require_on_mesh(value)
            return value if spread.holds(spread.view(value)) and spread.agrees_with(value) else None
        tensor = call.from_torch(name, value, spread.shape)
        return tensor if tensor is None or spread.dtype in (ttnn.int32, ttnn.uint32) else tensor.float()

    misfits = []
    for case in layer.CASES:
        inputs = {name: as_input(name, spread) for name, spread in case.inputs.items()}
        misfits.append([name for name, tensor in inputs.items() if tensor is None])
        if not misfits[-1]:
            return case, inputs
    names = [name for name in values if any(name in its for its in misfits)]

    def planned(case: "Case") -> str:
        shapes = (f"`{call.path(name)}` of {list(call.torch_shape(name, case.inputs[name].shape))}" for name in names)
        return " with ".join(shapes)

    raise Unplanned(
        f"{layer._title} was planned for {'; or '.join(dict.fromkeys(map(planned, layer.CASES)))}. "
        f"It got {' with '.join(_describe(values[name]) for name in names)}. "
        "Add those shapes to the module's inputs in the manifest, or import at that size, and generate again."
    )


def _describe(value: Any) -> str:
    if isinstance(value, ttnn.Tensor):
        return f"{list(value.shape)} on each chip, where `shard_input` shows how it must be placed"
    return str(list(value.shape)) if isinstance(value, torch.Tensor) else "a number"
