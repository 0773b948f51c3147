"""Seeded layers that make tokens from ids, times and positions."""

KINDS = ("embedding", "timesteps", "rotary_tables", "position_table", "relative_bias")


def random_embedding(rng, kind):
    batch, tokens = rng.choice([1, 2, 3]), rng.choice([1, 7, 45, 64])
    if kind == "embedding":
        sizes = {"num_embeddings": rng.choice([2, 300]), "embedding_dim": rng.choice([8, 64, 100])}
        return {"kind": kind, "input": [batch, tokens], **sizes}
    if kind == "timesteps":
        order = {"flip_sin_to_cos": rng.random() < 0.5, "downscale_freq_shift": rng.choice([0, 1])}
        return {"kind": kind, "input": [batch, rng.choice([1, 3])], "channels": rng.choice([9, 64]), **order}
    if kind == "position_table":
        forms = [{"size": [9, 12], "crop": "centre"}, {"sincos": {"base_size": 4}}]
        of_images = {"input": [batch, rng.choice([1, 5]), 6, 40], **rng.choice(forms)}
        return {"kind": kind, **rng.choice([of_images, {"input": [batch, tokens, 40], "size": 70, "offset": 2}])}
    if kind == "relative_bias":
        return {"kind": kind, "input": [batch, tokens, 64], "heads": 3, "bidirectional": rng.random() < 0.5}
    axes = rng.choice([[32], [4, 6, 6]])
    return {
        "kind": kind,
        "input": [1, tokens, len(axes)],
        "axes_dims": axes,
        "pairs": rng.choice(["halves", "adjacent"]),
    }
