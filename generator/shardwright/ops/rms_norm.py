"""`rms_norm`, in prefill and in decode mode, and as a stand-in for tt_transformers' own."""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

from shardwright.errors import PlanError
from shardwright.graph.nodes import Types
from shardwright.manifest.kinds.norms import Mode, RmsNormSpec
from shardwright.manifest.layer import Compute
from shardwright.ops.kind import ALL_DIMS, Kind
from shardwright.ops.row_norm import RowNorm, decode, modulated, normalise, tiled, vector
from shardwright.steps import collectives, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, SEQUENCE, Context
from shardwright.steps.records import Facade, Parameter, Value
from shardwright.target.expressions import Attribute, DictOf, Expression, Name, call
from shardwright.target.hardware import TILE, DType
from shardwright.target.placement import REPLICATED, Shape, Shard, TensorSpec, with_axes

TT_TRANSFORMERS = Compute(fidelity="hifi2", fp32_accumulation=True, packer_accumulation=True, approximate=False)
TT_TRANSFORMERS_AXIS = 1  # that it splits features over


class ModulatedRmsNormSpec(RmsNormSpec):
    """`norm(x) * scale + shift`, with one of each for all rows, or for each item of the batch."""


class RmsNorm(Kind[RmsNormSpec]):
    purpose = "RMS norm over the features."
    compared = ("eps", "unit_offset")

    def further_inputs(self, spec: RmsNormSpec, given: Types) -> Types:
        return {name: its for name, its in given.items() if name != "x"}

    def modes(self, spec: RmsNormSpec, shapes: Sequence[Shape]) -> list[list[RmsNormSpec]]:
        if "decode" in spec.mode and not any("decode" in _modes(spec, shape) for shape in shapes):
            message = f"no input has at most {TILE} tokens, so none would be decoded. Add one, as [1, {TILE}, "
            raise PlanError(f"{message}{shapes[0][FEATURES]}].", "mode")
        return [[spec.model_copy(update={"mode": (mode,)}) for mode in _modes(spec, shape)] for shape in shapes]

    def wanted_input(self, spec: RmsNormSpec, shape: Shape, context: Context) -> TensorSpec:
        wanted = context.split(context.whole(shape), () if spec.input_placement == "replicated" else ALL_DIMS)
        is_decoding = _modes(spec, shape)[0] == "decode"
        return replace(wanted, l1=decode.shards_for(spec, wanted, context)) if is_decoding else wanted

    def lower(self, b: Builder, spec: RmsNormSpec, x: Value) -> Value:
        if not spec.affine:
            return _without_weight(b, spec, tiled(b, x))
        features = x.spec.shape[FEATURES]
        mode, scale = _modes(spec, x.spec.shape)[0], "1 + its weight" if spec.unit_offset else "its weight"
        b.describe("RmsNorm", f"RMS norm of {features} features, which scales by {scale}.", mode=mode)
        b.mix_in("norms.Updatable")
        x = tiled(b, x)
        if b.is_module and b.context.host == "tt_transformers":
            weight = _stand_in(b, spec, x.spec)
        else:
            weight = _gamma(b, "weight", spec, x.spec)
        norm = RowNorm(
            "rms_norm", spec.eps * _real_share(x.spec), weight, dtype=self.result_dtype(spec, x.spec, b.context)
        )
        y = decode.normalise(b, spec, norm, x) if mode == "decode" else normalise(b, norm, x, spec.form)
        return on_chip.typecast(b, y, norm.dtype) if norm.dtype else y

    def result_dtype(self, spec: RmsNormSpec, x: TensorSpec, context: Context) -> DType | None:
        """None: the layer's own."""
        return None


def _without_weight(b: Builder, spec: RmsNormSpec, x: Value) -> Value:
    features, share = x.spec.shape[FEATURES], _real_share(x.spec)
    norm = RowNorm("rms_norm", spec.eps * share, None)
    if isinstance(spec, ModulatedRmsNormSpec):
        b.describe("ModulatedRmsNorm", f"RMS norm of {features} features, times `scale` and plus `shift`.")
        if x.spec.dtype == "bfloat8_b" and on_chip.shares_exponent_with_padding(x.spec):
            x = on_chip.typecast(b, x, "bfloat16")  # the shift's padding may be anything. The cast back clears it
        return on_chip.typecast(b, modulated(b, norm, x, spec.form, sqrt(share)), b.context.dtype)
    b.describe("RmsNorm", f"RMS norm of {features} features, without a weight.")
    y, why = normalise(b, norm, x, spec.form), "The mean was taken over the padding too, and this makes up for it."
    return y if share == 1 else on_chip.elementwise(b, "multiply", y, sqrt(share), name="y", spec=y.spec, comment=why)


def _modes(spec: RmsNormSpec, shape: Shape) -> tuple[Mode, ...]:
    """Where a layer serves both modes, decode is for inputs of one tile of tokens, and comes first."""
    if len(set(spec.mode)) == 1:
        return spec.mode[:1]
    return ("decode", "prefill") if shape[SEQUENCE] <= TILE else ("prefill",)


def _real_share(x: TensorSpec) -> float:
    return x.shape[FEATURES] / x.padded[FEATURES]


def _gamma(b: Builder, name: str, spec: RmsNormSpec, x: TensorSpec) -> Parameter:
    gamma: Expression = b.checkpoint_tensor("weight", (x.shape[FEATURES],))
    if spec.unit_offset:
        gamma = call(Attribute(gamma, "add"), 1)
    if FEATURES not in x.filled_dims:
        return vector(b, name, gamma, x)
    why = f"The mean is taken over {x.padded[FEATURES]} features, so this and epsilon make up for the padding."
    return vector(b, name, call(Attribute(gamma, "mul"), sqrt(_real_share(x))), x, why)


def _stand_in(b: Builder, spec: RmsNormSpec, x: TensorSpec) -> Parameter:
    """The pipeline may give whole rows in one mode and split rows in the other, so both copies of gamma are kept."""
    features, axes = x.shape[FEATURES], b.context.axes(FEATURES)
    if b.context.roles_are_auto and axes not in ((), (TT_TRANSFORMERS_AXIS,)):
        raise PlanError(f"tt_transformers splits features over axis {TT_TRANSFORMERS_AXIS} only.")
    if not axes and b.mesh.shape[TT_TRANSFORMERS_AXIS] > 1:
        axes = (TT_TRANSFORMERS_AXIS,)
    whole = replace(x.resized(FEATURES, features), placement=REPLICATED)
    split = replace(whole, placement=with_axes(REPLICATED, axes, Shard(FEATURES)))
    if features % split.chips(FEATURES):
        axes = ()
    b.context = replace(b.context, compute=b.compute(TT_TRANSFORMERS))
    topologies = tuple((axis, collectives.topology_name(collectives.topology(b.context, axis))) for axis in axes[::-1])
    settings: dict[str, Expression] = {
        "DIM": features,
        "EPS": spec.eps,
        "UNIT_OFFSET": spec.unit_offset,
        "AXES": DictOf(topologies),
    }
    b.note(Facade(Name("tt_transformers.RMSNorm"), settings))

    copies: dict[tuple[int, ...], Parameter] = {(): _gamma(b, "gamma", spec, whole)}
    if axes:
        copies[axes] = _gamma(b, "gamma_distributed", spec, split)
    return _gamma(b, "gamma_padded", spec, x) if FEATURES in x.filled_dims else copies[x.axes(FEATURES)]
