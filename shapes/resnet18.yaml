# Convolutions of ResNet-18, under the names that timm/resnet18.a1_in1k gives them:
#   shardwright verify shapes/resnet18.yaml --checkpoint model.safetensors
version: 1
name: resnet18
runtime: shared
meshes:
  n300: {system: n300, parallel: {tensor: 1}}
modules:
  Stem:
    kind: conv2d
    input: [1, 224, 224, 3]
    out_channels: 64
    kernel_size: 7
    stride: 2
    padding: 3
    bias: false
    keys: {weight: conv1.weight}
  Downsample:
    kind: conv2d
    input: [1, 56, 56, 64]
    out_channels: 128
    kernel_size: 3
    stride: 2
    padding: 1
    bias: false
    split: in
    keys: {weight: layer2.0.conv1.weight}
