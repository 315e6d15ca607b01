"""The interface of the pretrained speech encoders."""

from typing import ClassVar

from torch import Tensor, nn

SAMPLE_RATE = 16000
HOP = 320  # samples for each output frame


class SpeechEncoder(nn.Module):
    """A waveform embedding and a stack of Transformer layers, for one utterance at a time.

    A subclass's constructor takes the dictionary of its `transformers` config, and the number of
    layers to keep. Its state dict has the names of the `transformers` encoder.

    Attributes:
        default_depths: the relative depths of the layers whose outputs suit recognition.
        width: the size of a frame in every layer.
        max_window_frames: the maximum length of one input, which bounds the cost of attention.
    """

    default_depths: ClassVar[tuple[float, ...]]
    width: int
    max_window_frames = 1500

    def get_layers(self) -> nn.ModuleList:
        """Return the Transformer layers."""
        raise NotImplementedError

    def embed_waveform(self, samples: Tensor) -> Tensor:
        """Return the first layer's (frames, width) input for (frames * HOP,) `samples`."""
        raise NotImplementedError

    def encode_waveform(self, samples: Tensor, layer_count: int) -> list[Tensor]:
        """Return the embedding of `samples`, then the outputs of the first `layer_count` layers."""
        outputs = [self.embed_waveform(samples)]
        for index in range(layer_count):
            outputs.append(self.run_layer(index, outputs[-1]))
        return outputs

    def run_layer(self, index: int, hidden: Tensor) -> Tensor:
        """Return the (frames, width) output of the layer at the zero-based `index`."""
        return self.get_layers()[index](hidden)
