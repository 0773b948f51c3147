"""Routes ttnn's calls through their rules while a mock mesh is open."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce, wraps
from typing import Any

import torch
import ttnn

from shardwright.mock import ops as _ops  # noqa: F401 (importing them fills RULES)
from shardwright.mock import pricing
from shardwright.mock import session as sessions
from shardwright.mock.call import Call, tensors_in
from shardwright.mock.cautions import warn_of_risks
from shardwright.mock.errors import MockError, UnwrappedOp
from shardwright.mock.rules import RULES
from shardwright.mock.session import Session
from shardwright.mock.signatures import bind, overloads
from shardwright.mock.store import on_device

OP_CLASSES = (ttnn.decorators.FastOperation, ttnn.decorators.Operation)

# Written in Python, out of calls that have rules.
COMPOSITES = frozenset(
    f"ttnn.{op}" for op in ("Tensor.__getitem__", "as_tensor", "dump_tensor", "load_tensor", "to_torch")
)
META_WEIGHTS = "Weights on torch's `meta` device"  # how a generated layer's warning begins
FREES = ("ttnn.deallocate", "ttnn.Tensor.deallocate")
QUEUE_ARGUMENTS = ("cq_id", "queue_id")  # any op takes these


@contextmanager
def wrapped_ttnn(session: Session) -> Iterator[None]:
    """Ops are patched in their class, so that a reference taken before the mesh was opened is wrapped too."""
    with ExitStack() as stack:

        def patch(owner: Any, name: str, replacement: Any) -> None:
            stack.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, replacement)

        patch(sessions, "active", session)
        if not session.values:  # a check of fit needs none
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", META_WEIGHTS)
        for op_class in OP_CLASSES:
            patch(op_class, "__call__", _wrap_op_class(op_class.__call__))
        for op in RULES:
            owner, name, function = find_function(op)
            if function is not None and not isinstance(function, OP_CLASSES):
                patch(owner, name, _wrap_function(op, function))
        yield


def find_function(op: str) -> tuple[Any, str, Any]:
    """The module or class that has `op`, its name there, and the function, or None in a release that lacks it."""
    *path, name = op.split(".")[1:]
    owner = reduce(lambda parent, child: getattr(parent, child, None), path, ttnn)
    return owner, name, getattr(owner, name, None)


def _wrap_op_class(real: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        op = self.python_fully_qualified_name
        if op in COMPOSITES:
            return real(self, *args, **kwargs)
        return _dispatch(op, real.__get__(self), self.function, args, kwargs)

    return wrapper


def _wrap_function(op: str, real: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(real)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return _dispatch(op, real, real, args, kwargs)

    return wrapper


def _dispatch(
    op: str, real: Callable[..., Any], binding: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    session = sessions.active
    if session is None or session.inside_call:
        return real(*args, **kwargs)
    session.inside_call = True
    try:
        call = Call(session, op if "._ttnn." not in op else f"ttnn.{op.rpartition('.')[2]}", real, args, kwargs)
        if op not in FREES:
            call.require_allocated()
        warn_of_risks(call, [*args, *kwargs.values()])
        with torch.no_grad():
            result = (_profile if session.profiles else _apply_rule)(call, op, binding, args, kwargs)
        session.record(call.event)
        return result
    finally:
        session.inside_call = False


def _profile(call: Call, op: str, binding: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Marks the call's end in ttnn's graph, so that `measure` can tell which programs are its own."""
    operands = pricing.read_operands(args, kwargs)
    result = _apply_rule(call, op, binding, args, kwargs)
    described = pricing.describe(call, binding, (args, kwargs), operands, result)
    for profile in call.session.profiles:
        profile.append(described)
    ttnn._ttnn.graph.track_function_start(pricing.END_OF_CALL)
    ttnn._ttnn.graph.track_function_end()
    return result


def _apply_rule(
    call: Call, op: str, binding: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    rule = RULES.get(op)
    if rule is None or not rule.transfer:
        _require_whole_mesh(call)
        if _is_real_on_host(call, [*args, *kwargs.values()], has_rule=rule is not None):
            return call.run()
    if rule is None:
        result = _run_without_rule(call, binding)
    else:
        arguments = bind(binding, args, {name: kwargs[name] for name in kwargs if name not in QUEUE_ARGUMENTS})
        if arguments is None:
            call.run()  # raises ttnn's own TypeError
            raise call.unwrapped("these arguments")
        call.arguments = arguments
        result = rule.apply(call)
    if (rule is None or not rule.transfer) and not _is_view(call, result):
        call.session.fabric.idle = False
    return result


def _require_whole_mesh(call: Call) -> None:
    for tensor in call.device_operands:
        if len(tensor.device_coords()) < tensor.device().get_num_devices():
            raise MockError(f"{call.op} got a tensor that is on only some chips of its mesh, which crashes ttnn's mock")


def _is_real_on_host(call: Call, arguments: Sequence[Any], has_rule: bool) -> bool:
    """An op on host tensors computes for real. Its rule is needed only to carry unrounded values along."""
    if call.device_operands or any(isinstance(argument, ttnn.MeshDevice) for argument in arguments):
        return False
    return not has_rule or not any(call.session.on_host.find(tensor) for tensor in call.operands)


def _run_without_rule(call: Call, binding: Callable[..., Any]) -> Any:
    """Fit needs no wrapper, but a collective has hazards and traffic that would go unseen."""
    names = " ".join(parameter.name for overload in overloads(binding) for parameter in overload)
    if "cluster_axis" in names or "semaphore" in names:
        raise UnwrappedOp(f"the mock has no wrapper for the collective {call.op}: open it with wrappers=False")
    if call.session.values:
        raise UnwrappedOp(
            f"the mock has no wrapper for {call.op}, so it cannot tell the values. "
            "To check fit and hazards only, open it with values=False"
        )
    for tensor in tensors_in(call.run()):
        call.store(tensor, None)
    return call.run()


def _is_view(call: Call, result: Any) -> bool:
    """Whether the op allocated nothing, and so cannot have left freed memory in use."""
    return all(not on_device(tensor) or call.shared_entry(tensor) for tensor in tensors_in(result))
