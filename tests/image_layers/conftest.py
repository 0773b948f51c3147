from loading.conftest import device, seeded

__all__ = ["device", "seeded"]
