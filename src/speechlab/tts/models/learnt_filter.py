"""The learnt filter, which corrects the vocoder's spectra where they differ from recordings."""

from torch import Tensor, nn

from speechlab.tts.models.residual_stack import ResidualStack

_DILATIONS = (1, 3)
_OUTPUT_SCALE = 0.1  # a correction is much smaller than a cepstrum


class LearntFilter(nn.Module):
    """Maps acoustic features to the vocoder's corrections. Until it is trained, they are zero."""

    def __init__(self, feature_count: int, channels: int, correction_size: int) -> None:
        super().__init__()
        self.from_features = nn.Linear(feature_count, channels)
        self.blocks = ResidualStack(channels, _DILATIONS, 0)
        self.to_corrections = nn.Linear(channels, 2 * correction_size)
        for parameter in self.to_corrections.parameters():
            nn.init.zeros_(parameter)
        self.requires_grad_(False)  # until a training stage uses the waveform

    def forward(self, normalised: Tensor) -> Tensor:
        """Map (frames, features) to (frames, 2, correction_size)."""
        hidden = self.blocks(self.from_features(normalised), None)
        return _OUTPUT_SCALE * self.to_corrections(hidden).unflatten(1, (2, -1))
