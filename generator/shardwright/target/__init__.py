"""The hardware, how tensors are placed on it, and models of what ttnn's ops need and cost."""
