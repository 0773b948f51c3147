"""The tensors that a graph holds itself: parameters from the checkpoint, and constants from the manifest."""

from math import prod
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from shardwright.manifest.fields import MAX_DIMENSION, MAX_RANK, Amount, Record, Size, as_list
from shardwright.manifest.layer import NamedShape

MAX_LISTED_VALUES = 4096


class _Tensor(Record):
    shape: NamedShape

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.shape.values() if isinstance(self.shape, dict) else self.shape)


class ParameterSpec(_Tensor):
    stored: Annotated[tuple[Size, ...], Field(max_length=MAX_RANK)] | None = Field(
        None, description="Its shape in the checkpoint. Default: `shape`."
    )
    permute: tuple[Amount, ...] | None = Field(None, description="Of the stored dims, before they are reshaped.")
    dtype: Literal["float32"] | None = None

    @property
    def stored_sizes(self) -> tuple[int, ...]:
        return self.sizes if self.stored is None else self.stored

    @model_validator(mode="after")
    def _check_stored(self) -> "ParameterSpec":
        stored = self.stored_sizes
        if prod(stored) != prod(self.sizes):
            raise ValueError(f"`stored` has {prod(stored)} values, and `shape` {prod(self.sizes)}. They must be equal.")
        if self.permute is not None and sorted(self.permute) != list(range(len(stored))):
            raise ValueError(f"`permute` must list each of the stored dims 0 to {len(stored) - 1} once.")
        return self


class ConstantSpec(_Tensor):
    values: Annotated[
        tuple[Annotated[float, Field(ge=-3e38, le=3e38)], ...],
        Field(min_length=1, max_length=MAX_LISTED_VALUES),
        BeforeValidator(as_list),
    ]
    dtype: Literal["ids", "float32"] | None = None

    @model_validator(mode="after")
    def _check_values(self) -> "ConstantSpec":
        if len(self.values) not in (1, prod(self.sizes)):
            raise ValueError(f"`values` lists {len(self.values)} numbers. Give one for all, or {prod(self.sizes)}.")
        if self.dtype == "ids" and not all(value.is_integer() and 0 <= value < MAX_DIMENSION for value in self.values):
            raise ValueError(f"ids are whole numbers from 0 to {MAX_DIMENSION - 1:,}.")
        return self


def _as_parameter(value: Any) -> Any:
    is_long_form = isinstance(value, ParameterSpec) or (isinstance(value, dict) and "shape" in value)
    return value if is_long_form else {"shape": value}


ParameterOrShape = Annotated[ParameterSpec, BeforeValidator(_as_parameter)]
