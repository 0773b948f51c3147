"""Real kernels without a card: Tenstorrent's compiler, SFPI, and its simulator, ttsim."""
