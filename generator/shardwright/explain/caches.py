"""How much a language model's KV cache holds, and how much it could."""

from dataclasses import dataclass

from shardwright.manifest.kinds.language import MAX_USERS, LanguageModelSpec
from shardwright.passes.memory import cache_bytes, gap_bytes
from shardwright.passes.plan import MeshPlan, ModulePlan
from shardwright.target.hardware import round_up
from shardwright.target.sizes import size_text


@dataclass(frozen=True)
class CacheReport:
    context: int
    users: int
    tokens: int
    dram_bytes: int
    most_tokens: int  # if it took the DRAM that the mesh's modules leave
    most_users: int  # each with a whole context

    def __str__(self) -> str:
        return (
            f"its KV cache holds {self.tokens:,} tokens for {self.users} users in {size_text(self.dram_bytes)}. "
            f"{self.most_tokens:,} tokens would fit: {self.most_users} users with a whole context of {self.context:,}"
        )


def describe_cache(module: ModulePlan, plan: MeshPlan) -> CacheReport | None:
    if not isinstance(spec := module.spec, LanguageModelSpec):
        return None
    arch, held = plan.mesh.chip.arch, cache_bytes(module)
    gaps = max(gap_bytes(case, arch) for other in plan.modules for case in other.cases)
    free = max(plan.mesh.dram_budget - plan.dram_bytes - gaps, 0) // spec.copies
    # Each tensor is rounded up to a tile in every bank, which may cost a larger cache so many pages.
    pages = spec.cache_pages + max(free * spec.cache_pages // held - arch.dram_banks, 0)
    users = min(pages * spec.page_size // round_up(spec.context, spec.page_size), MAX_USERS)
    return CacheReport(spec.context, spec.users, spec.cache_pages * spec.page_size, held, pages * spec.page_size, users)
