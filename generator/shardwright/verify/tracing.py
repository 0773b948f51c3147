"""Follows which ttnn call is running and in which layer, so that a compile error, a stop or a hang can name them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import ttnn

from shardwright.mock.patching import OP_CLASSES
from shardwright.steps.records import join_path


class CallTracer:
    """It changes no argument and no result."""

    def __init__(self, announce: Callable[[str | None], None], wait_for: Any = None) -> None:
        """
        Args:
            announce: is told of each call before it begins, and None as it ends well.
            wait_for: a mesh device that must finish each call. Its programs would else run during a later one.
        """
        self.call: str | None = None  # stays if the call raises
        self._announce, self._device = announce, wait_for
        self._paths: dict[int, str] = {}
        self._is_inside = False

    def name_layers(self, layer: Any, path: str = "") -> None:
        self._paths[id(layer)] = path
        for name, child in layer.named_children():
            self.name_layers(child, join_path(path, name))

    @contextmanager
    def tracing(self) -> Iterator[None]:
        with ExitStack() as stack:
            for op_class in OP_CLASSES:
                stack.callback(setattr, op_class, "__call__", op_class.__call__)
                op_class.__call__ = self._traced(op_class.__call__)
            yield

    def _traced(self, real: Callable[..., Any]) -> Callable[..., Any]:
        def traced(op: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._is_inside:
                return real(op, *args, **kwargs)
            path = self._innermost_layer(sys._getframe())
            self.call = op.python_fully_qualified_name + (f" of layer `{path}`" if path else "")
            self._announce(self.call)
            self._is_inside = True
            try:
                result = real(op, *args, **kwargs)
                if self._device is not None:
                    ttnn.synchronize_device(self._device)
            finally:
                self._is_inside = False
            self.call = None
            self._announce(None)
            return result

        return traced

    def _innermost_layer(self, frame: FrameType | None) -> str | None:
        while frame is not None:
            if (path := self._paths.get(id(frame.f_locals.get("self")))) is not None:
                return path
            frame = frame.f_back
        return None
