"""How the torch model that a module stands for is called. `as_torch` and `verify --against` follow it."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from shardwright.manifest.fields import MAX_RANK, Identifier, KeyPrefix, Record
from shardwright.manifest.scalars import show

_PATH = re.compile(r"[A-Za-z_]\w{0,99}(\.\w{1,100}){0,7}", re.ASCII)
_FIELD = re.compile(r"[A-Za-z]\w{0,99}", re.ASCII)
_POSITION = re.compile(r"0|-?[1-9][0-9]{0,5}")
# The parts of diffusers' autoencoders that a method does not use. `bn` is FLUX.2's, which its pipeline applies.
_OTHER_PARTS = {"encode": ("decoder", "post_quant_conv", "bn"), "decode": ("encoder", "quant_conv", "bn")}


def _path(path: str) -> str:
    if not _PATH.fullmatch(path):
        raise ValueError(f"{show(path)} names no argument. Write one such as `sample` or `added_cond_kwargs.time_ids`")
    return path


def _constant(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("a value here is no mapping. Give each entry its own path, as in `options.scale: 1`")
    return tuple(map(_constant, value)) if isinstance(value, list | tuple) else value


def is_by_position(entries: dict[str, Any]) -> bool:
    """Whether a mapping in `returns` stands for a tuple of which only some items are computed."""
    return all(_POSITION.fullmatch(key) for key in entries)


def returned_names(returns: Any) -> Iterator[str]:
    if isinstance(returns, dict | list | tuple):
        if isinstance(returns, dict) and not (is_by_position(returns) or all(map(_FIELD.fullmatch, returns))):
            raise ValueError("the keys of a mapping in `returns` are all names of fields, or all positions")
        for item in returns.values() if isinstance(returns, dict) else returns:
            yield from returned_names(item)
    elif isinstance(returns, str):
        yield returns
    elif returns is not None:
        raise ValueError(f"`returns` has the names of results, in lists and mappings, and not {show(returns)}")


def _structure(returns: Any) -> Any:
    if returns is not None and not list(returned_names(returns)):
        raise ValueError("`returns` names no result. Name one, or leave `returns` out")
    return returns


Path = Annotated[str, AfterValidator(_path)]
Constant = Annotated[Any, AfterValidator(_constant)]
Sizes = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(max_length=MAX_RANK)]
Order = Annotated[tuple[Annotated[int, Field(ge=0, lt=MAX_RANK)] | None, ...], Field(max_length=MAX_RANK)]


class TorchCall(Record):
    method: Literal["forward", "encode", "decode"] = "forward"
    component: Identifier | None = Field(None, description="Its name in a diffusers pipeline, such as `vae`.")
    arguments: tuple[Path, ...] = Field((), description="The positional parameters, in order. Default: the inputs.")
    inputs: dict[Identifier, Path] = Field({}, description="The argument of each input that is named otherwise.")
    channels_first: tuple[Identifier, ...] = Field((), description="Inputs and results that are NCHW in torch.")
    dims: dict[Identifier, Order] = Field({}, description="For each of torch's dims of a tensor, which of ours it is.")
    defaults: dict[Path, Constant] = Field({}, description="Of the arguments that a caller may leave out.")
    fixed: dict[Path, Constant] = Field({}, description="Arguments that a caller must give with this value.")
    unused: tuple[Path, ...] = Field((), description="Arguments that the model takes and does not read.")
    shapes: dict[Path, tuple[Sizes, ...]] = Field({}, description="Of the arguments whose shape alone the model reads.")
    bools: tuple[Path, ...] = Field((), description="Arguments other than masks that may be bools, read as 0 and 1.")
    unused_weights: tuple[KeyPrefix, ...] = Field((), description="Tensors or prefixes that the call does not read.")
    written_out: dict[str, dict[Identifier, Constant]] = Field(
        {}, description="By a pattern of modules' paths: their settings that `forward` accounts for."
    )
    returns: Annotated[Any, AfterValidator(_structure)] = Field(
        None, description="A result's name, a list for a tuple, or a mapping for an output class."
    )

    @property
    def other_parts(self) -> tuple[str, ...]:
        """Of the source, whose weights the module leaves alone."""
        return tuple(dict.fromkeys((*_OTHER_PARTS.get(self.method, ()), *self.unused_weights)))

    @model_validator(mode="after")
    def _check_each_is_said_once(self) -> "TorchCall":
        for names, fields in (
            (self.arguments, "`arguments`"),
            ((*self.channels_first, *self.dims), "`channels_first` and `dims`"),
            ((*self.defaults, *self.fixed, *self.unused, *self.shapes), "`defaults`, `fixed`, `unused` and `shapes`"),
        ):
            for name in names:
                if names.count(name) > 1:
                    raise ValueError(f"`{name}` is named twice in {fields}. Keep one.")
        for name in self.arguments:
            if "." in name:
                raise ValueError(
                    f"`arguments` lists whole parameters, and `{name}` is a part of one. Name it in `inputs`."
                )
        return self
