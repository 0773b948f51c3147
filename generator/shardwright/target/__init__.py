"""The hardware, how tensors lie on it, and models of what ttnn's ops need and cost."""
