# The decoder of Stable Diffusion 3.5's and FLUX.1's autoencoder, for 1024x1024 images.
# It loads diffusers' `AutoencoderKL.decoder`, or the whole autoencoder's state dict.
version: 1
name: sd35_vae
runtime: shared
meshes:
  t3k_1x4: {system: t3k, shape: [1, 4]}
modules:
  Decoder:
    kind: vae_decoder
    input: [1, 128, 128, 16]
    block_out_channels: [128, 256, 512, 512]
    layers_per_block: 2
