"""What a language model's head and its host agree on. The planner reads this file too, so it imports nothing."""

PIECE = 32768  # the most logits that ttnn's top-k shares out among cores. Places count from the start of a piece
CANDIDATES = 64  # the largest logits of each piece, which the head returns
NO_LOGIT = -1e38  # in the padding
