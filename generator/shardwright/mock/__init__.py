"""The mock cluster, and the wrappers that give it values and hazards. They know ttnn, and nothing of plans."""
