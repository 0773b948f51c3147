"""Gives a generated RMS norm the constructor and the `forward` of tt_transformers' `RMSNorm`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
import ttnn

from ._runtime import Case, LoadingError, Parameter, Semaphores, Unplanned, labels
from ._runtime.layer import LayerMixin

AnyNorm = TypeVar("AnyNorm", bound="RMSNorm")


class RMSNorm(LayerMixin):
    """Comes before the planned class among the bases.

    A planned input runs the planned code. A pipeline also brings other lengths, and configs of its own, and for
    those this makes the plain calls.
    """

    DIM: ClassVar[int]
    EPS: ClassVar[float]
    UNIT_OFFSET: ClassVar[bool]
    AXES: ClassVar[Mapping[int, ttnn.Topology]]  # that split the features of a distributed input, the finest first

    gamma: Parameter
    gamma_distributed: Parameter
    compute_config: Any

    def __init__(
        self,
        device: ttnn.MeshDevice,
        dim: int | None = None,
        state_dict: Mapping[str, torch.Tensor] | None = None,
        weight_key: str | None = None,
        layer_num: int | None = None,
        state_dict_prefix: str | None = None,
        weight_cache_path: str | Path | None = None,
        weight_memory_config: ttnn.MemoryConfig = ttnn.DRAM_MEMORY_CONFIG,
        weight_dtype: ttnn.DataType | None = None,
        is_distributed: Callable[[Any], bool] | None = None,
        eps: float | None = None,
        add_unit_offset: bool | None = None,
        sharded_program_config: Any = None,
        sharded_output_config: ttnn.MemoryConfig | None = None,
        output_mem_config: ttnn.MemoryConfig | None = None,
        ccl_topology: ttnn.Topology = ttnn.Topology.Ring,
        tt_ccl: Any = None,
        fp32_dest_acc_en: bool = True,
    ) -> None:
        """Settings that are left out come from the manifest, and those that are given must agree with it."""
        super().__init__(device, tt_ccl)
        for argument, given, field, planned in (
            ("dim", dim, "input", self.DIM),
            ("eps", eps, "eps", self.EPS),
            ("add_unit_offset", add_unit_offset, "unit_offset", self.UNIT_OFFSET),
            ("weight_dtype", weight_dtype, "weight_dtype", self.gamma.dtype),
        ):
            if given is not None and given != planned:
                advice = f"Change `{field}` in the manifest, and generate again."
                raise Unplanned(f"{self._title} was planned for {argument}={planned}, and got {given}. {advice}")
        self.device, self.eps, self.add_unit_offset = device, self.EPS, self.UNIT_OFFSET
        self.is_distributed, self.ccl_topology, self.tt_ccl = is_distributed, ccl_topology, tt_ccl
        self._default_config = {
            "sharded_program_config": sharded_program_config,
            "sharded_output_config": sharded_output_config,
            "output_mem_config": output_mem_config,
        }
        self._semaphores = Semaphores(device, tt_ccl, *(("gather", "barrier") if self.AXES else ()))
        # Ring is the pipeline's default even where the fabric has none, so only a line overrules the plan.
        self._axes = {
            axis: ccl_topology if ccl_topology == ttnn.Topology.Linear else planned
            for axis, planned in self.AXES.items()
        }
        self._follows_plan = self._axes == self.AXES
        if self.compute_config.fp32_dest_acc_en and not fp32_dest_acc_en:
            self.compute_config.fp32_dest_acc_en = self._follows_plan = False

        if state_dict is not None:
            prefix = state_dict_prefix or ("" if layer_num is None else f"layers.{layer_num}.")
            self._load_weight(state_dict, f"{prefix}{weight_key}.weight", weight_cache_path)
            if weight_memory_config != ttnn.DRAM_MEMORY_CONFIG:
                for _, parameter in self.named_parameters():
                    parameter.data = ttnn.to_memory_config(parameter.data, weight_memory_config)

    @classmethod
    def _without_weights(cls: type[AnyNorm], mesh_device: ttnn.MeshDevice, ccl_manager: Any) -> AnyNorm:
        return cls(mesh_device, tt_ccl=ccl_manager)

    @property
    def weight(self) -> ttnn.Tensor:
        return self.gamma.data

    @property
    def weight_distributed(self) -> ttnn.Tensor:
        return (self.gamma_distributed if self.AXES else self.gamma).data

    def forward(
        self,
        x: ttnn.Tensor,
        mode: Any = "prefill",
        in_sharded: bool = False,
        out_sharded: bool = False,
        norm_config: Mapping[str, Any] | None = None,
    ) -> ttnn.Tensor:
        """The input's width tells whether the norm is distributed, which is all that `mode` decides in the pipeline."""
        if getattr(mode, "value", mode) not in ("prefill", "decode"):
            raise ValueError(f"`mode` must be prefill or decode, not {mode!r}.")
        self._require_on_mesh(x)
        if out_sharded and not x.is_sharded():
            raise Unplanned(f"{self._title} yields a sharded result from a sharded input only. Shard it first.")
        given = {name: value for name, value in (norm_config or {}).items() if value is not None}
        config = {**self._default_config, **given}
        program_config = config["sharded_program_config"] if in_sharded else None
        scratch = config.get("distributed_output_mem_config")

        is_whole, label = x.shape[-1] == self.DIM, labels.of(x)
        is_overruled = not self._follows_plan or (program_config if is_whole else scratch) is not None
        is_planned = any(case.input.holds(x) and case.input.agrees_with(x) for case in self.CASES)
        if (is_planned and not is_overruled) or (label and not self._suits_plain_calls(label)):
            y = super().forward(x)
            label = labels.of(y)
        elif is_whole:
            y = ttnn.rms_norm(x, program_config=program_config, **self._arguments(self.weight))
        else:
            y = self._distributed(x, scratch or ttnn.DRAM_MEMORY_CONFIG)

        wanted = config["output_mem_config"]
        if out_sharded:
            wanted = wanted or config["sharded_output_config"] or x.memory_config()
        elif x.is_sharded() and (wanted is None or wanted.is_sharded()):
            wanted = ttnn.DRAM_MEMORY_CONFIG
        y = y if wanted is None else _moved(y, wanted)
        if label:
            labels.attach(y, label)
        return y

    def run_case(self, case: Case, *tensors: ttnn.Tensor) -> ttnn.Tensor:
        in_sharded, out_sharded = (spread.memory_config.is_sharded() for spread in (case.input, case.output))
        return self(*tensors, case.mode, in_sharded, out_sharded)

    def _suits_plain_calls(self, label: labels.Label) -> bool:
        """They take any rows, but only our features, without padding, and either whole or split over `AXES`."""
        axes = {axis for axis, dim in enumerate(label.split) if dim == 3}
        padded = label.local[-1] * prod(self.MESH.shape[axis] for axis in axes)
        return label.shape[-1] == padded == self.DIM and axes in (set(), set(self.AXES)) and "sum" not in label.split

    def _load_weight(self, state_dict: Mapping[str, torch.Tensor], key: str, cache: str | Path | None) -> None:
        """As in the pipeline, a cache goes before the state dict. One that is absent or damaged is made anew."""
        folder = None if cache is None else Path(cache, f"{key}_{self.LAYOUT_HASH}")
        if folder:
            with suppress(LoadingError):
                self.load(folder)
                return
        if key not in state_dict:
            advice = "Check `weight_key`, `layer_num` and `state_dict_prefix`."
            raise LoadingError(f"the state dict for {type(self).__name__} lacks {key}. {advice}")
        self.load_torch_state_dict({"weight": state_dict[key].flatten()})
        if folder:
            self.save(folder)

    def _arguments(self, weight: ttnn.Tensor) -> dict[str, Any]:
        return {"epsilon": self.EPS, "weight": weight, "compute_kernel_config": self.compute_config}

    def _distributed(self, x: ttnn.Tensor, memory_config: ttnn.MemoryConfig) -> ttnn.Tensor:
        share = self.DIM // prod(self.MESH.shape[axis] for axis in self.AXES)
        if x.shape[-1] != share:
            widths = " or ".join(map(str, sorted({self.DIM, share})))
            advice = "Check `input` and `parallel` in the manifest."
            raise Unplanned(f"{self._title} takes {widths} features on each chip, and got {x.shape[-1]}. {advice}")
        rows = ttnn.to_memory_config(x, memory_config) if x.is_sharded() else x
        if share % ttnn.TILE_SIZE:  # the kernel sums whole tiles
            rows = ttnn.fill_implicit_tile_padding(rows, 0.0)
        sums = ttnn.rms_norm_pre_all_gather(
            rows, dtype=ttnn.bfloat16, compute_kernel_config=self.compute_config, memory_config=memory_config
        )
        for axis, topology in self._axes.items():
            own = sums
            sums = ttnn.experimental.all_gather_async(
                own,
                persistent_output_buffer=None,
                dim=3,
                cluster_axis=axis,
                topology=topology,
                num_links=1,
                multi_device_global_semaphore=self._semaphores.gather(axis),
                barrier_semaphore=self._semaphores.barrier(axis),
                memory_config=memory_config,
            )
            ttnn.deallocate(own)
        arguments = self._arguments(self.weight_distributed)
        y = ttnn.rms_norm_post_all_gather(rows, sums, memory_config=memory_config, **arguments)
        ttnn.deallocate(sums)
        if x.is_sharded():
            ttnn.deallocate(rows)
        return y


def _moved(tensor: ttnn.Tensor, memory_config: ttnn.MemoryConfig) -> ttnn.Tensor:
    """Frees `tensor`, unless it is already there."""
    moved = ttnn.to_memory_config(tensor, memory_config)
    if moved.buffer_unique_id() != tensor.buffer_unique_id():
        ttnn.deallocate(tensor)
    return moved
