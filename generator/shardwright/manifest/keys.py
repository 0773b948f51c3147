"""An entry of `keys` that says how a tensor is stored, beside its name."""

from pydantic import Field, model_validator

from shardwright.manifest.fields import Amount, Flag, Identifier, KeyPrefix, Record, Size


class KeyForm(Record):
    name: KeyPrefix | None = Field(None, description="The checkpoint's. Default: ours.")
    transposed: Flag = Field(False, description="Weights are [inputs, outputs], as in GPT-2.")
    squeezed: Flag = Field(False, description="Dims of size 1 may differ, as between a linear layer and a 1x1 conv.")
    rows: tuple[Amount, Size] | None = Field(None, description="Ours are the outputs [start, stop) of a larger tensor.")
    columns: tuple[Amount, Size] | None = Field(None, description="Ours are the inputs [start, stop) of a larger one.")
    order: tuple[Identifier, ...] | None = Field(None, description="Of the parts of a fused projection.")
    interleave: Size = Field(1, description="So many times the parts follow each other, as once for each head.")

    @model_validator(mode="after")
    def _check_slices(self) -> "KeyForm":
        if self.rows and self.columns:
            raise ValueError("a slice has `rows` or `columns`, and not both. Leave one out.")
        return self
