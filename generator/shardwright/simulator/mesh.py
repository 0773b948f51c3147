"""Opens a mesh on the simulator."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml

from shardwright.mock.opening import MeshRequest, occupied_l1, only_open_mesh, part_of_system, refusal_of_grid
from shardwright.mock.runtime_root import find_wheel, grid_override, point_ttnn, temporary_files_in_root
from shardwright.mock.tools import find_library, find_sfpi, find_simulator
from shardwright.simulator.builds import Build, choose_build, describe_build
from shardwright.simulator.library import chips_on_pcie
from shardwright.target.hardware import Chip

SOC_DESCRIPTORS = {"wormhole_b0": "wormhole_b0_80_arch.yaml", "blackhole": "blackhole_140_arch.yaml"}

_SETTINGS = {
    "TT_METAL_SLOW_DISPATCH_MODE": "1",
    "TT_METAL_DISABLE_SFPLOADMACRO": "1",  # an instruction that ttsim lacks
    "TT_METAL_FABRIC_ROUTER_SYNC_TIMEOUT_MS": str(30 * 60 * 1000),  # the usual 15 s are meant for silicon
}


@contextmanager
def simulated_mesh(
    system: str,
    shape: Sequence[int] | None = None,
    *,
    fabric: str = "line",
    l1_small_size: int = 32768,
    l1_reserve: int = 0,
    grid: Sequence[int] | None = None,
    links: int | None = None,
    simulator: str | os.PathLike[str] | None = None,
) -> Iterator[Any]:
    """Real ttnn and real kernels on ttsim. Yields the mesh device. The arguments are those of `mock_mesh`.

    ttsim ends the whole process at an error, and a kernel that hangs never returns, so call this in a child process.

    Args:
        simulator: the folder of ttsim's libraries, if not SHARDWRIGHT_SIMULATOR.
    """
    request = MeshRequest.checked(system, shape, fabric, l1_small_size, l1_reserve, grid, links)
    chip = Chip(request.system.chip.arch, *request.grid)
    build = choose_build(request.system, chip, request.shape, fabric, request.links)
    library = find_library(find_simulator(simulator), build.name)
    routers = f" and a {fabric} fabric" if build.chips > 1 else ""  # ttsim's do not survive a change of fabric
    with only_open_mesh(), ExitStack() as stack:
        point_ttnn(
            f"simulates {library} with a grid of {chip.columns}x{chip.rows}{routers}",
            find_sfpi(),
            lambda folder: {**_lay_out(folder, build, library), **_SETTINGS, **grid_override(request.grid)},
        )
        with temporary_files_in_root(), refusal_of_grid(request):
            device = stack.enter_context(part_of_system(request.shape, fabric, l1_small_size))
        stack.enter_context(occupied_l1(device, l1_reserve))
        yield device


def _lay_out(folder: Path, build: Build, library: Path) -> dict[str, str]:
    """The driver looks for its descriptors beside the library, and the user's folder is not ours to write in."""
    on_pcie = chips_on_pcie(library)
    (folder / library.name).symlink_to(library)
    soc = find_wheel() / "tt_metal/soc_descriptors" / SOC_DESCRIPTORS[build.arch.name]
    shutil.copyfile(soc, folder / "soc_descriptor.yaml")
    variables = {"TT_METAL_SIMULATOR": str(folder / library.name)}
    if build.chips > 1:
        (folder / "cluster_descriptor.yaml").write_text(yaml.safe_dump(describe_build(build, on_pcie)))
        variables["TT_METAL_MOCK_CLUSTER_DESC_PATH"] = str(folder / "cluster_descriptor.yaml")
    return variables
