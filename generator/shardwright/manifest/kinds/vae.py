"""`vae_decoder`."""

from itertools import pairwise
from typing import Literal

from pydantic import Field

from shardwright.manifest.fields import Count, Flag, KeyPrefix, Size
from shardwright.manifest.kinds.conv import ConvTuning
from shardwright.manifest.kinds.norms import GroupForm
from shardwright.manifest.layer import LayerSpec


class VaeDecoderSpec(LayerSpec):
    kind: Literal["vae_decoder"]
    block_out_channels: tuple[Size, ...] = Field((64,), min_length=1, max_length=16)
    layers_per_block: Count = 1
    norm_num_groups: Size = 32
    out_channels: Size = 3
    mid_block_add_attention: Flag = True
    post_quant_conv: Flag = Field(False, description="Begin with the autoencoder's 1x1 `post_quant_conv`.")
    norm_form: GroupForm | None = Field(None, description="Pins the `form` of every group norm.")
    convs: dict[KeyPrefix, ConvTuning] = Field(
        {}, description="Pins for the convs at or under a checkpoint name, such as `up_blocks.3`, or for `all`."
    )

    @property
    def layer_count(self) -> int:
        """Its convs, norms and attention."""
        widths = self.block_out_channels
        resnets = 2 + len(widths) * (self.layers_per_block + 1)
        shortcuts, upsamplers = sum(one != other for one, other in pairwise(widths)), len(widths) - 1
        ends = 3 + self.post_quant_conv  # conv_in, conv_norm_out and conv_out
        return 4 * resnets + shortcuts + upsamplers + 2 * self.mid_block_add_attention + ends
