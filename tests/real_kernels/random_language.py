"""Small random language models."""


def draw(rng, mesh):
    """A module and its mesh."""
    kv_heads, head_dim = rng.choice([1, 2, 3]), rng.choice([24, 32, 64, 96])
    context, dims = rng.choice([40, 100, 150]), rng.choice([head_dim, head_dim, 16])
    factors = {name: [rng.uniform(1, 4) for _ in range(dims // 2)] for name in ("short_factor", "long_factor")}
    scaling = rng.choice([None, {"rope_type": "yarn"}, {"rope_type": "longrope", **factors}])
    rope = {"theta": 100, "dims": dims, "pairs": rng.choice(["halves", "halves", "adjacent"])}
    if scaling:
        rope["scaling"] = {**scaling, "factor": 4, "original_max_position_embeddings": 32}
    module = {
        **{"kind": "language_model", "context": context, "users": rng.choice([1, 3, 8, 13, 32]), "buckets": [64]},
        **{"page_size": rng.choice([32, 64]), "vocabulary": rng.choice([50, 300, 2500]), "depth": rng.choice([1, 2])},
        **{"features": rng.choice([64, 72, 288, 512]), "hidden_features": rng.choice([64, 100, 352, 512])},
        **{"heads": kv_heads * rng.choice([1, 2, 5]), "kv_heads": kv_heads, "head_dim": head_dim},
        **{"eps": 1e-5, "rope": rope, "activation": rng.choice(["silu", "gelu_tanh"])},
    }
    flags = ("qk_norm", "attention_bias", "mlp_bias", "unit_offset", "post_norms", "tied")
    module |= {flag: True for flag in flags if rng.random() < 0.3}
    options = {"sliding": {"window": 20}, "cache_dtype": "bfloat8_b", "embedding_scale": 5.0}
    options["weight_dtype"] = rng.choice(["bfloat8_b", "bfloat4_b"])
    module |= {name: value for name, value in options.items() if rng.random() < 0.25}
    axes = [axis for axis, chips in enumerate(mesh["shape"]) if chips > 1]
    return module, {**mesh, "parallel": {"tensor": axes} if axes else "auto", "sync": rng.choice(["barrier", "buffer"])}


def serve(model_class, spec, device):
    """A prompt of two chunks, and a step of all users. The rows of an idle one would hold whatever was there."""
    import torch

    from shardwright.verify.conversations import own_reference

    state = {}
    own_reference(spec, state, seed=0)
    model = model_class.from_state_dict(state, device)
    tokens = torch.randint(spec.vocabulary, (70,), generator=torch.Generator().manual_seed(0))
    model.prefill(tokens, page_table=[[0, 1, 2]])
    table = [[0, 1, 2], *([0, 1, 2 + user] for user in range(1, spec.users))]
    model.decode(tokens[: spec.users], positions=[70, *[64] * (spec.users - 1)], page_table=table)
    model.deallocate_weights()
