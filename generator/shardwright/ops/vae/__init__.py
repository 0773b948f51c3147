"""`vae_decoder`: the decoder of diffusers' `AutoencoderKL`, composed from the other kinds."""
