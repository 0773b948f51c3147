"""Files that are copied into generated packages: `_runtime` always, and the others where a layer uses them."""
