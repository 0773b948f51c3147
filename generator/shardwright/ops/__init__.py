"""The primitives: what each takes and yields, how it can be split, and the steps that it lowers to."""
