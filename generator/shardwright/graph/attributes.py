"""Chooses the attribute that holds each inner layer in a generated class."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

# Attributes of the runtime's base classes and of tt_dit's, which a child must not hide.
# A name that has been one stays, since saved weights have that child under another.
RESERVED_NAMES = frozenset(
    {
        *("CASES", "LAYOUT_HASH", "MESH", "add_module", "case_index", "ccl_manager", "coresident_exclusions"),
        *("deallocate_weights", "evict_coresident_exclusions", "forward", "from_state_dict", "from_torch", "gather"),
        *("gather_output", "in_turn", "is_loaded", "is_transiently_sharded", "load", "load_state_dict"),
        *("load_torch_state_dict", "mesh_device", "named_children", "named_parameters"),
        *("register_coresident_exclusions", "register_eviction_hook", "resident", "run_case", "save", "semaphores"),
        *("shard", "shard_input", "take", "update_weights", "warm_up", "CHECKPOINT", "SETTINGS", "from_checkpoint"),
    }
)
# Only some classes have these. A `sequential`'s saved weights may have children of these names.
RESERVED_IN_GRAPHS = RESERVED_NAMES | {"TORCH", "as_torch", "decode", "generate", "prefill", "reset"}


def attributes_for(calls: Sequence[str], reserved: frozenset[str]) -> tuple[list[str], dict[str, str]]:
    """The attribute for each call of a layer, and the layer's name for each attribute that is spelt otherwise.

    Layers that are numbered from 0, as `resnets.0`, are the items of a list. A second call of a layer gets a copy of
    it, since it may be planned for another placement.
    """
    seen: Counter[str] = Counter()
    numbered = []
    for name in calls:
        seen[name] += 1
        numbered.append((name, seen[name]))
    lists = defaultdict(set)
    for name, call in numbered:
        if item := re.fullmatch(r"(.+)\.([0-9]+)", name):
            lists[item[1], call].add(int(item[2]))
    lists = defaultdict(set, {key: its for key, its in lists.items() if max(its) < len(its) and key[0] not in seen})

    taken, spellings = {*calls, *(name for name, _ in lists)}, {}

    def spelling(name: str, call: int) -> str:
        if (name, call) not in spellings:
            attribute = name.replace(".", "_") + (f"_{call}" if call > 1 else "")
            if attribute[0].isdigit() or attribute in reserved:
                attribute = f"layer_{attribute}"
            while attribute != name and attribute in taken:
                attribute += "_"
            taken.add(attribute)
            spellings[name, call] = attribute
        return spellings[name, call]

    attributes = []
    for name, call in numbered:
        owner, _, index = name.rpartition(".")
        is_item = index.isdigit() and (owner, call) in lists
        attributes.append(f"{spelling(owner, call)}.{index}" if is_item else spelling(name, call))
    return attributes, {attribute: name for (name, _), attribute in spellings.items() if attribute != name}
