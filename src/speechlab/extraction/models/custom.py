"""The adapter that gives a two-source separation network the interface of `Separator`."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.core.custom_network import (
    build_network,
    create_probe_input,
    describe_tensors,
    probe_network,
)
from speechlab.core.targets import TARGET_KEY
from speechlab.errors import require

_MIN_INPUT_S = 0.5  # shorter mixtures are zero-padded, as they may not fill a network's kernels


class CustomSeparator(nn.Module):
    """The user's network from (batch, 1, samples) to (batch, 2, samples).

    The loss and presence detection need streams at the level of the sources, which sum to the
    mixture. So the input is normalised, and the output is rescaled and made mixture-consistent.

    Args:
        config: the network's `_target_` and constructor arguments.
        sample_rate: of the mixture, in Hz.
        denoises: whether the sources exclude the mixture's noise, and so need not sum to it.
    """

    def __init__(self, config: dict[str, Any], sample_rate: int, denoises: bool) -> None:
        super().__init__()
        self.separator, self.denoises = build_network(config), denoises
        self.min_length = round(_MIN_INPUT_S * sample_rate)
        contract = (
            f"model.{TARGET_KEY}={config[TARGET_KEY]} must map (batch, 1, samples) mixtures of any "
            "length to (batch, 2, samples) sources"
        )
        length = self.min_length | 1  # an odd length shows whether a stride drops samples
        mixtures = create_probe_input(3, 1, length)
        sources = probe_network(self.separator, contract, mixtures)
        require(
            isinstance(sources, Tensor) and sources.shape == (len(mixtures), 2, length),
            f"{contract}, but for {describe_tensors(mixtures)} it returns "
            f"{describe_tensors(sources)}.",
        )

    def forward(self, mixture: Tensor) -> Tensor:
        """Map (batch, samples) to streams (batch, 2, samples)."""
        mixture, length = mixture[:, None], mixture.shape[-1]
        rms = mixture.square().mean(-1, keepdim=True).sqrt()
        normalised = F.pad(mixture / (rms + 1e-10), (0, max(self.min_length - length, 0)))
        streams = self.separator(normalised)[..., :length].float() * rms
        if self.denoises:
            return streams
        return streams + (mixture - streams.sum(1, keepdim=True)) / 2
