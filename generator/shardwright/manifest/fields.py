"""The value types that manifest fields share."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from shardwright.manifest import names

MAX_DIMENSION = 2**26
MAX_RANK = 8


class Record(BaseModel):
    # Give a field a short form with a `BeforeValidator` that leaves the long form as it is, and check fields against
    # each other in an "after" model validator that raises ValueError. `validate` adds the spellings that all share.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def as_list(value: Any) -> Any:
    """One item may stand for a list of it."""
    return value if isinstance(value, list | tuple) else (value,)


def as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


Identifier = Annotated[str, AfterValidator(names.identifier)]
PackageName = Annotated[str, AfterValidator(names.package_name)]
MeshName = Annotated[str, AfterValidator(names.mesh_name)]
ModuleName = Annotated[str, AfterValidator(names.module_name)]
LayerName = Annotated[str, AfterValidator(names.layer_name)]  # an identifier, or a number as `nn.Sequential` gives
DottedName = Annotated[str, AfterValidator(names.dotted_name)]
InputName = Annotated[str, AfterValidator(names.input_name)]
KeyPrefix = Annotated[str, AfterValidator(names.key_prefix)]  # a dotted part of a checkpoint's tensor names
ImportPath = Annotated[str, AfterValidator(names.import_path)]
Flag = bool
Size = Annotated[int, Field(ge=1, le=MAX_DIMENSION)]
Amount = Annotated[int, Field(ge=0, le=MAX_DIMENSION)]
Count = Annotated[int, Field(ge=1, le=4096)]
PositiveNumber = Annotated[float, Field(gt=0)]
SizePair = Annotated[tuple[Size, Size], BeforeValidator(as_pair)]
Shape = Annotated[tuple[Size, ...], Field(min_length=1, max_length=MAX_RANK)]
