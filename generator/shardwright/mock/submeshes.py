"""Lets a mock mesh be used beside its submeshes.

ttnn refuses to close a mesh whose command queue a parent or a child has used too, and then aborts in a destructor.
On a card `quiesce_devices` prevents that, but on the mock it crashes. So each submesh is made from a go-between of its
own shape, which is never used and is closed at once. That cuts the link that ttnn follows from child to parent.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import ttnn


@contextmanager
def closable_submeshes(device: Any) -> Iterator[None]:
    """Closes those that are left, so that `device` can be closed."""
    mesh_class = ttnn.MeshDevice
    create_one, create_many, children = mesh_class.create_submesh, mesh_class.create_submeshes, mesh_class.get_submeshes

    def detached(go_between: Any) -> Any:
        submesh = create_one(go_between, go_between.shape)
        ttnn.close_mesh_device(go_between)
        return submesh

    def create_submesh(mesh: Any, *args: Any, **kwargs: Any) -> Any:
        return detached(create_one(mesh, *args, **kwargs))

    def create_submeshes(mesh: Any, *args: Any, **kwargs: Any) -> list[Any]:
        return [detached(go_between) for go_between in create_many(mesh, *args, **kwargs)]

    def get_submeshes(mesh: Any) -> list[Any]:
        return [submesh for go_between in children(mesh) for submesh in children(go_between)]

    def close_submeshes(mesh: Any) -> None:
        for submesh in get_submeshes(mesh):
            close_submeshes(submesh)
            ttnn.close_mesh_device(submesh)

    def quiesce_devices(mesh: Any) -> None:
        """Nothing runs on the mock, so there is no queue to drain."""

    with ExitStack() as stack:
        for function in (create_submesh, create_submeshes, get_submeshes, quiesce_devices):
            stack.enter_context(patch.object(mesh_class, function.__name__, function))
        stack.callback(close_submeshes, device)
        yield
