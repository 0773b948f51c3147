"""What a convolution can take in: the batch norm after it, and the padding before it."""

from shardwright.graph.nodes import FunctionCall
from shardwright.manifest.keys import KeyForm
from shardwright.manifest.kinds.conv import Conv1dSpec, Conv2dSpec
from shardwright.manifest.kinds.per_channel import BatchNormSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.ops.conv2d.variants import FOLDED, AnyConv, Fused, fused_with, norm_of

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
    if not isinstance(conv, Conv2dSpec | Conv1dSpec) or conv.padding == "same" or conv.input:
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
