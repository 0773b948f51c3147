"""The types of attention's inputs beside `x`."""

from shardwright.errors import PlanError
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.transformer import AttentionSpec


def key_inputs(spec: AttentionSpec, given: Types, head_dim: int) -> Types:
    """Where the keys come from, if not from `x`, and what is added to their scores."""
    batch, tokens, features = given["x"].shape
    inputs = {}
    if cross := spec.cross:
        passed = given["context"].device_shape[-2:] if "context" in given else (0, features)
        if not (keys := cross.tokens or passed[0]):
            raise PlanError("`cross` needs the number of `tokens`, unless a graph passes it a context.", "cross")
        inputs["context"] = TensorType.of((batch, keys, cross.features or passed[1]))
    elif not spec.projections:
        if features != spec.heads * head_dim:
            message = (
                f"without projections, `x` holds {spec.heads} heads of {head_dim}, and it has {features} features."
            )
            raise PlanError(message, "input")
        keys = given["k"].device_shape[-2] if "k" in given else tokens
        inputs["k"] = inputs["v"] = TensorType.of((batch, keys, (spec.kv_heads or spec.heads) * head_dim))
    else:
        keys = tokens
    for field in ("causal", "rope"):
        if keys != tokens and getattr(spec, field):
            raise PlanError(f"`{field}` needs a key for each query, and here are {keys} for {tokens}.", field)
    if spec.mask:
        inputs["mask"] = _broadcasting(given.get("mask"), TensorType.of((batch, keys)))
    if spec.score_bias:
        scores = TensorType(("batch", "heads", "sequence", "features"), (batch, spec.heads, tokens, keys))
        inputs["score_bias"] = _broadcasting(given.get("score_bias", scores.resized("batch", 1)), scores)
    return inputs


def _broadcasting(given: TensorType | None, full: TensorType) -> TensorType:
    """`given` if it lacks no more than leading sizes. Else the caller reports that it is not `full`."""
    if given is None or len(given.device_shape) != len(full.device_shape) or given.shape[-1] != full.shape[-1]:
        return full
    fits = all(size in (1, whole) for size, whole in zip(given.device_shape, full.device_shape, strict=True))
    return given if fits else full
