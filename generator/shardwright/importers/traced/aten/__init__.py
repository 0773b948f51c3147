"""The rule for each of torch's ops. Importing this fills the translator's table."""

from shardwright.importers.traced.aten import (
    arithmetic,
    attention,
    complex_turns,
    composites,
    cutting,
    ids,
    images,
    layers,
    logic,
    products,
    sampling,
    shapes,
    writes,
)

__all__ = [
    "arithmetic",
    "attention",
    "complex_turns",
    "composites",
    "cutting",
    "ids",
    "images",
    "layers",
    "logic",
    "products",
    "sampling",
    "shapes",
    "writes",
]
