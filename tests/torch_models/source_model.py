"""A source for `verify --against`, and its manifest."""

import torch
from torch import nn

MANIFEST = """
version: 1
name: net
meshes:
  two: {system: t3k, shape: [1, 2], parallel: {tensor: 1}}
blocks:
  block:
    layers:
      norm: {kind: layer_norm}
      up: {kind: linear, out_features: 128}
      down: {kind: linear, out_features: 64}
    forward: |
      x = x + down(relu(up(norm(x))))
      return x
modules:
  Model:
    kind: graph
    inputs: {image: [[1, 8, 8, 8], [1, 4, 8, 8]]}
    torch: {arguments: [image, gain], channels_first: [image], fixed: {gain: 2}, returns: {tokens: y}}
    layers:
      stem: {kind: conv2d, out_channels: 64, kernel_size: 3, padding: 1}
      blocks: {kind: block, repeat: 2}
      head: {kind: linear, out_features: 32}
    forward: |
      x = blocks(to_tokens(stem(image)))
      y = head(2 * x) + 1
      return y
"""


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(64), nn.Linear(64, 128), nn.Linear(128, 64)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(8, 64, 3, padding=1), nn.Linear(64, 32)
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, image, gain=1):
        return {"tokens": self.head(gain * self.blocks(self.stem(image).flatten(2).mT)) + 1}


def build():
    torch.manual_seed(0)
    return Net(), (torch.randn(1, 8, 8, 8),), {"gain": 2}


def build_on_meta():
    with torch.device("meta"):
        return build()
