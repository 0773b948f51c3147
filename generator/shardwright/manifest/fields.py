"""The value types that manifest fields share."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

MAX_DIMENSION = 2**26


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def _as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


Identifier = str  # a package, mesh or class name
LayerName = str  # an identifier, or a whole number as `nn.Sequential` gives
KeyPrefix = str  # a dotted part of a checkpoint's tensor names
ImportPath = str
Flag = bool
Size = Annotated[int, Field(ge=1, le=MAX_DIMENSION)]
Amount = Annotated[int, Field(ge=0, le=MAX_DIMENSION)]
Count = Annotated[int, Field(ge=1, le=4096)]
PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False)]
SizePair = Annotated[tuple[Size, Size], BeforeValidator(_as_pair)]
Shape = tuple[Size, ...]
