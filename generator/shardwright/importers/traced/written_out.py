"""The settings that `from_torch` would refuse, since no layer has them, and that an imported `forward` spells out."""

from collections.abc import Mapping, Sequence

from torch import nn

from shardwright.importers.traced.nodes import is_within, join
from shardwright.importers.traced.program import Op
from shardwright_templates.package._torch_settings import Settings, activations_in, any_number, output_factors


def written_out(modules: Mapping[str, nn.Module], ops: Sequence[Op], unused: Sequence[str]) -> dict[str, Settings]:
    """The manifest's `torch.written_out`. `unused` are prefixes that the call does not read."""
    functions = {op.name for op in ops if op.sort == "function" and op["negative_slope"] is None}
    functions |= {op.fields[name] for op in ops for name in ("activation", "function") if name in op.fields}
    by_path: dict[str, Settings] = {}
    for path, module in modules.items():
        if not any(is_within(path, prefix) for prefix in unused):
            by_path[path] = {name: factor for name, factor in output_factors(module).items() if factor != 1}
            for name, function in activations_in(module).items():
                if function not in functions:
                    by_path.setdefault(join(path, name), {})["activation"] = function
    firsts: dict[str, Settings] = {}
    mixed = {any_number(path) for path, its in by_path.items() if firsts.setdefault(any_number(path), its) != its}
    return {path if any_number(path) in mixed else any_number(path): its for path, its in by_path.items() if its}
