"""Runs the mock's wrappers on a simulated mesh, so that each call yields both the kernel's values and the mock's.

The kernel's values then replace the mock's, so that the next call gives both the same inputs.

python shadow.py RESULTS.json CASE...
"""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

from shardwright.mock.runtime_root import quieten_ttnn

quieten_ttnn()
sys.path += [str(Path(__file__).parents[2] / folder) for folder in ("tests", "benchmarks")]

import torch  # noqa: E402
import ttnn  # noqa: E402

from real_kernels.catalogue import CASES  # noqa: E402
from real_kernels.random_language import serve  # noqa: E402
from shardwright.mock.call import tensors_in  # noqa: E402
from shardwright.mock.fabric import Fabric  # noqa: E402
from shardwright.mock.patching import OP_CLASSES, wrapped_ttnn  # noqa: E402
from shardwright.mock.session import Session  # noqa: E402
from shardwright.mock.store import Contents, on_device  # noqa: E402
from shardwright.testing import simulated_mesh  # noqa: E402
from shardwright.verify.examples import Examples  # noqa: E402
from shardwright.verify.subject import subject_of  # noqa: E402
from support import import_plan  # noqa: E402


@contextmanager
def shadowed(device, mesh):
    """Yields the largest relative difference of each op, filled in as they are called."""
    session, differences = Session(device, Fabric(mesh.links, mesh.fabric == "ring"), True, True), {}

    def compare(op, tensor):
        entry = session.on_device.find(tensor)
        if (believed := entry.seen_as(tensor)) is None or not believed[0].numel():
            return
        session.inside_call = True
        real = tuple(ttnn.to_torch(shard).float() for shard in ttnn.get_device_tensors(tensor))
        session.inside_call = False
        ours, theirs = torch.stack(believed).double(), torch.stack(real).double()
        is_claimed = ~ours.isnan()  # the mock marks so the padding that it knows nothing of
        assert is_claimed.any(), op
        ours, theirs = ours[is_claimed], theirs[is_claimed]
        if op == "ttnn.topk" and tensor.dtype == ttnn.uint16:  # equal logits may come in any order
            ours = theirs
        difference = ((ours - theirs).norm() / ours.norm().clamp(min=1e-30)).nan_to_num(1e9).item()
        differences[op] = max(differences.get(op, 0.0), difference)
        session.on_device.write(tensor, Contents(real, entry.contents.traits), entry)

    def comparing(wrapped):
        def call(op, /, *args, **kwargs):
            is_nested = session.inside_call
            result = wrapped(op, *args, **kwargs)
            for tensor in [] if is_nested else filter(on_device, tensors_in(result)):
                compare(op.python_fully_qualified_name, tensor)
            return result

        return call

    with wrapped_ttnn(session):  # which restores the classes as it ends
        for op_class in OP_CLASSES:
            op_class.__call__ = comparing(op_class.__call__)
        yield differences


def differences_in(drawn):
    plan = drawn.plan()
    (planned,) = plan.meshes
    subject = subject_of(planned, planned.modules[0], "all")
    mesh, examples = planned.mesh, Examples(subject, {}, seed=0)
    with simulated_mesh(mesh.system.name, mesh.shape, fabric=mesh.fabric) as device, shadowed(device, mesh) as found:
        layer_class = import_plan(plan).Layer
        if subject.spec.kind == "language_model":
            serve(layer_class, subject.spec, device)
            return found
        inputs = [examples.make(trial).inputs for trial in subject.trials]
        layer = layer_class.from_state_dict(examples.state, device)
        layer.update_weights(examples.state)
        # The second round finds its programs cached, and its semaphores and buffers used.
        for case, given in 2 * list(zip(layer_class.CASES, inputs, strict=True)):
            layer.run_case(case, *(layer.shard_input(given[name], name, mode=case.mode) for name in case.inputs))
        layer.deallocate_weights()
    return found


if __name__ == "__main__":
    results = {}
    for name in sys.argv[2:]:
        results[name] = differences_in(CASES[name])
        Path(sys.argv[1]).write_text(json.dumps(results))
