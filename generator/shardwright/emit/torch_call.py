"""What a module's class says of the torch model that it stands for."""

from typing import Any

from shardwright.manifest.torch_call import TorchCall, is_by_position
from shardwright.passes.plan import ModulePlan
from shardwright.passes.torch_calls import torch_call
from shardwright.target.expressions import DictOf, Expression, call, dict_of


def torch_record(module: ModulePlan) -> Expression:
    """None where the runtime would assume the same."""
    case, its_call = module.cases[0], torch_call(module)
    images = {name for name, its in (*case.input_types.items(), *case.output_types.items()) if len(its.shape) > 3}
    fields = {name: value for name, value in its_call if value != TorchCall.model_fields[name].default}
    fields.pop("unused_weights", None)  # they are in `CHECKPOINT`
    if fields.keys() <= {"channels_first"} and set(its_call.channels_first) == images:
        return None
    return call("runtime.TorchCall", **{name: _literal(value, name == "returns") for name, value in fields.items()})


def _literal(value: Any, is_result: bool) -> Expression:
    if isinstance(value, dict):
        items = {key: _literal(item, is_result) for key, item in value.items()}
        if is_result and is_by_position(value):
            return DictOf(tuple((int(key), item) for key, item in items.items()))
        return dict_of(items)
    return tuple(_literal(item, is_result) for item in value) if isinstance(value, list | tuple) else value
