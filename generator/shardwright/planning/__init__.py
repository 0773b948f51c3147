"""Pure functions from layers and meshes to steps, with a reason for each choice."""
