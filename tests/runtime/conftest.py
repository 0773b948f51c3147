from runtime.samples import mesh_device

__all__ = ["mesh_device"]
