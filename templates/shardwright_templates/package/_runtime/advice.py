"""The manifest field that most likely explains why a state dict's names are not a layer's."""

import re
from collections.abc import Sequence

DEQUANTISE = "Dequantise the model, or use its unquantised checkpoint. `weight_dtype: bfloat8_b` then saves memory."

# What GPTQ, AWQ, bitsandbytes, compressed-tensors, float8 checkpoints and torch keep beside a weight or in its place.
_QUANTISED = r"(.*\.)?(qweight|qzeros|SCB|weight_packed|weight_scale\w*|scale_weight|absmax|_packed_params|zero_point)"
_WEIGHT_NORM = r"weight_[gv]$|parametrizations\.weight\.original[01]$"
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
    r"(.*\.)?to_qkv\.\w+": "Add `qkv_proj: to_qkv` to `keys`",
}
# What diffusers calls the parts of an attention.
_DIFFUSERS = {
    **{"q_proj": "to_q", "k_proj": "to_k", "v_proj": "to_v", "o_proj": "to_out.0"},
    **{"q_norm": "norm_q", "k_norm": "norm_k", "add_o_proj": "to_add_out"},
    **{"add_q_norm": "norm_added_q", "add_k_norm": "norm_added_k"},
}


def is_of_quantisation(key: str) -> bool:
    return bool(re.fullmatch(_QUANTISED, key))


def for_keys(missing: Sequence[str], unexpected: Sequence[str]) -> str:
    """A field is blamed only if it accounts for every key."""
    if any(map(is_of_quantisation, unexpected)):
        return f"These weights are quantised, and cannot be loaded. {DEQUANTISE}"
    if not (missing and unexpected):
        for pattern, advice in (_FOR_MISSING if missing else _FOR_UNEXPECTED).items():
            if all(re.fullmatch(pattern, key) for key in missing or unexpected):
                return f"{advice} in the manifest, and generate again."
    elif all(re.search(_WEIGHT_NORM, key) for key in unexpected):
        return "For a 1-D conv, set `weight_norm: true` in the manifest, and generate again. Or remove the model's."
    elif pairs := [
        f"{ours}: {theirs}" for ours, theirs in _DIFFUSERS.items() if _has(missing, ours) and _has(unexpected, theirs)
    ]:
        return f"Add `{{{', '.join(pairs)}}}` to the attention's `keys` in the manifest, and generate again."
    elif holder := next((key for key in unexpected if key.endswith(f".{missing[0]}")), None):
        part = holder.removesuffix(f".{missing[0]}")
        return f"Give only the part that this layer is, such as `{part}`, or name it in the manifest's `keys`."
    return "If the checkpoint uses other names, give them in the manifest's `keys`."


def _has(keys: Sequence[str], part: str) -> bool:
    return any(f".{key}".endswith(f".{part}.weight") for key in keys)
