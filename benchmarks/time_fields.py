"""The columns of a table of device times, and each op's parameters. docs/estimate.md describes them."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, Json, NonNegativeInt, PositiveInt, model_validator

from shardwright.target.hardware import DType, Fidelity, Layout, Topology

# These say how a time was measured, or have no part in its op's model.
NOTES = frozenset(
    """
    batched_weights bytes_moved calls card clock_ghz fidelity_inferred groups k_chunk kv_heads
    mean_of_unknown_number_of_slices memory packet_bytes rows run samples size_inferred statistic
    time_derived_from_cycles time_derived_from_utilisation timing two_pass untuned with_n
    """.split()  # noqa: SIM905
)

Size = Annotated[PositiveInt, Field(strict=True)]
Shape = Annotated[list[Size], Field(min_length=1)]
Flag = Annotated[bool, Field(strict=True)]
Memory = Annotated[str, Field(pattern=r"^(dram|l1)_(interleaved|\w+_sharded)$")]


class Columns(BaseModel):
    op: str
    arch: Literal["wormhole_b0", "blackhole"]
    chips: PositiveInt
    parameters: Json[dict[str, object]]
    dtype: DType = "bfloat16"
    fidelity: Fidelity = "hifi2"
    cores: PositiveInt | None = None
    microseconds: float = Field(gt=0, allow_inf_nan=False)
    source: str = ""


class Tensor(BaseModel):
    shape: Shape
    layout: Layout
    dtype: DType
    memory: Memory


class Parameters(BaseModel):
    """These only check a row. Its price reads the JSON itself, and has its own defaults."""

    model_config = ConfigDict(extra="allow")

    inputs: list[Tensor] = Field([], min_length=1)
    output: Tensor | None = None
    grid_cores: Size = 1

    @model_validator(mode="after")
    def _has_output(self) -> "Parameters":
        if self.inputs and not self.output:
            raise ValueError("`inputs` needs `output`")
        return self


class Pass(Parameters):
    bytes_moved: Size | None = None

    @model_validator(mode="after")
    def _has_a_size(self) -> "Pass":
        if not self.inputs and not self.bytes_moved:
            raise ValueError("this op is priced as one pass, and so needs `inputs` and `output`, or `bytes_moved`")
        return self


class OnLinks(Parameters):
    topology: Topology = "ring"
    links: Size = 1


class Collective(OnLinks):
    whole_bytes: Size


class Product(Parameters):
    m: Size
    k: Size
    n: Size
    weight_dtype: DType = "bfloat16"
    epilogue: str = ""


class GatheringProduct(Product, OnLinks): ...


class Attention(Parameters):
    heads: Size | None = None
    queries: Size | None = None
    head_dim: Size | None = None
    keys: Size
    causal: Flag
    q_chunk: Size = 256
    fp32_acc: Flag = False

    @model_validator(mode="after")
    def _has_queries(self) -> "Attention":
        if len(self.inputs) < 3 and not (self.heads and self.queries and self.head_dim):
            raise ValueError("attention needs `heads`, `queries` and `head_dim`, or three `inputs`")
        if self.causal and (self.queries or 0) > self.keys:
            raise ValueError("causal attention has no more `queries` than `keys`")
        return self


class RingAttention(Attention, OnLinks): ...


class Conv2d(Parameters):
    input: tuple[Size, Size, Size, Size]
    cout: Size
    kernel: tuple[Size, Size]
    stride: tuple[Size, Size]
    dilation: tuple[Size, Size]
    padding: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]
    weight_dtype: DType


class Conv3d(Parameters):
    cin: Size
    cout: Size
    kernel: tuple[Size, Size, Size]
    t_in: Size
    h_out: Size
    w_out: Size
    blocks_cin_cout_t_h_w: tuple[Size, Size, Size, Size, Size] | None
    swept: str = ""


class GroupNorm(Parameters):
    input: Shape
    memory: Literal["dram", "l1"]
    groups: Size = 32
