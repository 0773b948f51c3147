"""What a convolution can take in: the batch norm after it, and the padding or the upsampling before it."""

from shardwright.graph.nodes import FunctionCall, Graph, Primitive
from shardwright.manifest.keys import KeyForm
from shardwright.manifest.kinds.conv import Conv1dSpec, Conv2dSpec
from shardwright.manifest.kinds.movement import UpsampleSpec
from shardwright.manifest.kinds.per_channel import BatchNormSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.ops.conv2d.doubled import SCALE
from shardwright.ops.conv2d.forms import tuning_pins
from shardwright.ops.conv2d.variants import FOLDED, AnyConv, Fused, fused_with, norm_of, upsamples

# Any other field of a norm says how that layer is to run, and so keeps it a layer.
_FOLDABLE = {"kind", "eps", "affine", "activation", "keys", "fuse", "input", "per_mesh"}


def with_batch_norm(conv: LayerSpec, norm: LayerSpec) -> LayerSpec | None:
    if not (isinstance(conv, AnyConv) and isinstance(norm, BatchNormSpec)) or norm.model_fields_set - _FOLDABLE:
        return None
    if conv.activation or conv.dtype or norm_of(conv):
        return None

    def inside(ours: str, theirs: str | KeyForm) -> str | KeyForm:
        if isinstance(theirs, str):
            return f"{FOLDED}.{theirs}"
        return theirs.model_copy(update={"name": f"{FOLDED}.{theirs.name or ours}"})

    keys = {f"{FOLDED}.{ours}": inside(ours, theirs) for ours, theirs in norm.keys.items()}
    return fused_with(conv, norm=norm, activation=norm.activation, keys={**conv.keys, **keys})


def with_padding(conv: LayerSpec, pad: FunctionCall) -> LayerSpec | None:
    """A conv has one mode, and only zeros can be added to more of their kind."""
    if not isinstance(conv, Conv2dSpec | Conv1dSpec) or conv.padding == "same" or conv.input or upsamples(conv):
        return None
    (x,), dim, mode = pad.operands, pad["dim"], pad["mode"]
    assert isinstance(dim, int | str)
    dims = 2 if isinstance(conv, Conv2dSpec) else 1
    sides = [0] * 2 * dims if isinstance(conv.padding, str) else list(conv.padding)
    first = 2 * (x.index(dim) - 1)
    if len(x.shape) != dims + 2 or not 0 <= first < len(sides):
        return None
    if (any(sides) and mode != conv.padding_mode) or (any(sides[first : first + 2]) and mode != "zeros"):
        return None
    sides[first : first + 2] = sides[first] + pad.integer("before"), sides[first + 1] + pad.integer("after")
    own = (conv.own_padding if isinstance(conv, Fused) else None) or (conv.padding, conv.padding_mode)
    return fused_with(conv, padding=tuple(sides), padding_mode=mode, own_padding=own)


def with_upsample(conv: LayerSpec, before: Primitive | Graph | FunctionCall) -> LayerSpec | None:
    """For a 3x3 conv that keeps the size, and is free to run as conv3d."""
    if not (isinstance(conv, Conv2dSpec) and _doubles(before)):
        return None
    if conv.op not in ("auto", "conv3d") and (conv.op, conv.upsample) != (None, "folded"):
        return None
    if tuning_pins(conv) or conv.config_tensors or conv.input_placement or conv.input_layout or conv.parallel:
        return None
    geometry = (conv.kernel_size, conv.stride, conv.dilation, conv.groups, conv.padding_mode)
    if geometry != ((3, 3), (1, 1), (1, 1), 1, "zeros") or conv.padding not in ("same", (1, 1, 1, 1)):
        return None
    return fused_with(conv, upsamples=True)


def _doubles(op: Primitive | Graph | FunctionCall) -> bool:
    if isinstance(op, FunctionCall):
        return op.name == "upsample" and (op["factor"], op["mode"]) == (SCALE, "nearest")
    spec = op.spec
    if not isinstance(spec, UpsampleSpec) or spec.model_fields_set - {"kind", "scale_factor", "mode", "fuse"}:
        return False
    return (spec.scale_factor, spec.mode) == ((SCALE, SCALE), "nearest")
