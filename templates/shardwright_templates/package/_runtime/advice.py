"""The manifest field that most likely explains why a state dict's names are not a layer's."""

import re
from collections.abc import Sequence

_FOR_MISSING = {
    r"post_quant_conv\.\w+": "Give the whole autoencoder and not its `decoder`, or drop `post_quant_conv`",
    r"(.*\.)?bias": "If the model has no such bias, set `bias: false`",
    r"(.*[._])?[qk]_norm\.weight": "If the model has no such norm, drop `qk_norm`",
    r"(.*\.)?gate_proj\.\w+": "If the MLP has no gate, drop `gated`",
    r"(.*\.)?mid_block\.attentions\..*": "If the model has none, set `mid_block_add_attention: false`",
}
_FOR_UNEXPECTED = {
    r"post_quant_conv\.\w+": "Give only the autoencoder's `decoder`, or set `post_quant_conv: true`",
    r"(.*\.)?bias": "If the model has such a bias, set `bias: true`",
    r"(.*[._])?([qk]_norm|norm_[qk])\.weight": "If the model normalises its heads, set `qk_norm: true`",
    r"(.*\.)?gate_proj\.\w+": "If the MLP is gated, set `gated: true`",
}


def for_keys(missing: Sequence[str], unexpected: Sequence[str]) -> str:
    """A field is blamed only if it accounts for every key."""
    if not (missing and unexpected):
        for pattern, advice in (_FOR_MISSING if missing else _FOR_UNEXPECTED).items():
            if all(re.fullmatch(pattern, key) for key in missing or unexpected):
                return f"{advice} in the manifest, and generate again."
    elif holder := next((key for key in unexpected if key.endswith(f".{missing[0]}")), None):
        part = holder.removesuffix(f".{missing[0]}")
        return f"Give only the part that this layer is, such as `{part}`, or name it in the manifest's `keys`."
    return "If the checkpoint uses other names, give them in the manifest's `keys`."
