import sys
import warnings
from importlib import metadata

import pytest

from runtime.samples import CONV, STACK, TENSOR
from shardwright.errors import ShardwrightError
from shardwright.graph.attributes import RESERVED_NAMES
from shardwright.verify.command import CHECKED_TTNN
from support import generated_class, import_plan, manifest_of, plan_of

TT_DIT_ONLY = {
    *("coresident_exclusions", "evict_coresident_exclusions", "register_coresident_exclusions"),
    *("gather", "shard", "is_transiently_sharded", "load_state_dict"),
}


def test_the_reserved_names_are_the_attributes_that_every_layer_has(mesh_device):
    layer = generated_class(STACK, TENSOR)(mesh_device)
    public = {name for name in dir(layer) if not name.startswith("_")} - {
        "layers",
        "as_torch",
        "TORCH",
    }  # the last two are reserved in graphs only
    assert public | TT_DIT_ONLY | {"semaphores", "take"} == RESERVED_NAMES


def test_a_child_cannot_take_a_private_name():
    with pytest.raises(ShardwrightError, match="_residents"):
        manifest_of({**STACK, "layers": {"_residents": {"kind": "activation", "function": "relu"}}})


@pytest.mark.parametrize(("version", "count"), [(CHECKED_TTNN, 0), ("0.90.0", 1)])
def test_another_ttnn_warns_once_and_goes_on(mesh_device, monkeypatch, version, count):
    real = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: version if name == "ttnn" else real(name))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        module = import_plan(plan_of(CONV, TENSOR))
        module.Layer(mesh_device), module.Layer(mesh_device)
    assert sum(f"ttnn {CHECKED_TTNN}, and this is {version}" in str(warning.message) for warning in caught) == count


def test_the_checked_release_is_the_same_everywhere():
    versions = sys.modules[generated_class(CONV).__module__].runtime.versions
    assert versions.CHECKED_TTNN == (CHECKED_TTNN,)
    assert any(requirement.startswith(f"ttnn=={CHECKED_TTNN};") for requirement in metadata.requires("shardwright"))
