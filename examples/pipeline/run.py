"""Loads, runs, saves, evicts, reloads and runs a pipeline again, on a mock T3K: `python examples/pipeline/run.py`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from shardwright.testing import allocated_bytes, mock_mesh, warm


class TorchModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.widen = torch.nn.Conv2d(32, 128, 3, padding=1)
        self.gate = torch.nn.ParameterDict({"scale": torch.randn(1, 1, 1, 128)})
        self.narrow = torch.nn.Conv2d(128, 128, 3, padding=1)

    def forward(self, image):
        hidden = self.widen(image.permute(0, 3, 1, 2)) * self.gate["scale"].permute(0, 3, 1, 2)
        return self.narrow(hidden).permute(0, 2, 3, 1)


def run(mesh_device, cache):
    from model import Model
    from tiny_dit import CCLManager

    def infer():
        x = model.widen.shard_input(image)
        model(x)  # the warm-up, after which a trace could be captured
        with warm():
            y = model(x)
        return model.narrow.gather_output(y)

    def evict():
        model.deallocate_weights()
        mesh_device.clear_program_cache()  # ttnn's cached conv programs hold tensors too
        return allocated_bytes(mesh_device) + allocated_bytes(mesh_device, "l1")

    torch.manual_seed(0)
    original, image = TorchModel().requires_grad_(False), torch.randn(1, 32, 32, 32)
    model = Model(mesh_device, CCLManager(mesh_device))
    empty = evict()

    model.load_torch_state_dict(original.state_dict())
    first, expected = infer(), original(image)
    model.save(cache)
    leaked = evict() - empty
    model.load(cache)
    is_equal = torch.equal(infer(), first)
    leaked += evict() - empty

    error = float((first - expected).norm() / expected.norm())
    print(f"relative error against torch, on the mock: {error:.2%}")
    print(f"equal after reloading: {is_equal}")
    print(f"device memory leaked: {leaked} bytes")
    return error < 0.01 and is_equal and not leaked


def main():
    with tempfile.TemporaryDirectory() as folder:
        # A real pipeline generates once, and commits the package.
        arguments = [Path(__file__).with_name("manifest.yaml"), "-o", Path(folder, "generated_layers")]
        subprocess.run([sys.executable, "-m", "shardwright", "generate", *arguments], check=True)
        sys.path.append(folder)
        with mock_mesh("t3k", (1, 4)) as mesh_device:
            return run(mesh_device, Path(folder, "cache"))


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
