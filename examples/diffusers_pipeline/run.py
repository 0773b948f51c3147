"""Runs diffusers' own pipeline on a mock mesh, with every model swapped for a generated one.

python examples/diffusers_pipeline/run.py [sd3|flux|sdxl] [--mesh 1x2] [--save FOLDER]
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import small_models
import torch

from shardwright.testing import mock_mesh

PROMPT = "a lighthouse at dusk"
TOLERANCE = 0.05


def shardwright(*arguments):
    subprocess.run([sys.executable, "-m", "shardwright", *map(str, arguments)], check=True)


def generate(pipeline, arguments, mesh, folder, command=shardwright):
    """A real pipeline does this once, from its downloaded folder, and commits the package."""
    pipeline.save_pretrained(folder / "pipeline")
    sizes = ["--resolution", arguments["height"]]
    if "max_sequence_length" in arguments:
        sizes += ["--length", arguments["max_sequence_length"]]
    manifest = folder / "small_pipeline.yaml"
    command("import", folder / "pipeline", "--whole", "--system", f"t3k:{mesh}", *sizes, "-o", manifest)
    command("generate", manifest, "-o", folder)


def draw(pipeline, arguments, prompt=PROMPT):
    return pipeline(prompt, generator=torch.Generator().manual_seed(0), output_type="pt", **arguments).images


def difference(picture, expected):
    """Relative to the picture's distance from mid-grey, which a blank picture would have too."""
    return float((picture - expected).norm() / (expected - 0.5).norm())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", nargs="?", default="sd3", choices=small_models.FAMILIES)
    parser.add_argument("--mesh", default="1x2", help="a part of a T3K, up to 2x4")
    parser.add_argument("--save", type=Path, help="keep the manifest, the package and both pictures in this folder")
    options = parser.parse_args()

    pipeline, arguments = small_models.build(options.family)
    expected = draw(pipeline, arguments)
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.save or Path(temporary)
        generate(pipeline, arguments, options.mesh, folder)
        sys.path.append(str(folder))
        with mock_mesh("t3k", tuple(map(int, options.mesh.split("x")))) as mesh_device:
            importlib.import_module("small_pipeline").swap_into(pipeline, mesh_device)
            picture = draw(pipeline, arguments)

    for name, images in {"torch": expected, "generated": picture}.items() if options.save else ():
        processor = pipeline.image_processor
        processor.numpy_to_pil(processor.pt_to_numpy(images))[0].save(options.save / f"{name}.png")
    print(f"the picture differs from torch's by {difference(picture, expected):.2%}, on the mock")
    return difference(picture, expected) < TOLERANCE


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
