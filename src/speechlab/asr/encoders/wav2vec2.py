"""The encoders with wav2vec 2.0's architecture: XLS-R, MMS, HuBERT and WavLM among them."""

import inspect
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.asr.encoders.base import HOP, SpeechEncoder

# The prefix of the `transformers` class names, for each `model_type`.
CLASS_PREFIXES = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}

_CONTEXT_SAMPLES = 40  # half of the convolutions' receptive field beyond one hop


class Wav2Vec2Encoder(SpeechEncoder):
    """The convolutions and Transformer layers of a `transformers` model, without dropout."""

    default_depths = (5 / 12, 7 / 12, 3 / 4)  # the top layers specialise in the pretraining task

    def __init__(self, architecture: dict[str, Any], layer_count: int) -> None:
        import transformers

        super().__init__()
        prefix = CLASS_PREFIXES[architecture["model_type"]]
        config_class = getattr(transformers, f"{prefix}Config")
        # Other keys, such as `attn_implementation`, could select code from a model hub.
        names = [name for name in inspect.signature(config_class).parameters if name[0] != "_"]
        arguments = {name: architecture[name] for name in names if name in architecture}
        arguments |= {name: 0.0 for name in names if name.endswith("dropout")}
        config = config_class(**arguments | {"num_hidden_layers": layer_count})
        model = getattr(transformers, f"{prefix}Model")(config)
        self.width, self.is_pre_norm = config.hidden_size, config.do_stable_layer_norm
        self.feature_extractor = model.feature_extractor
        self.feature_projection = model.feature_projection
        self.encoder = model.encoder

    def get_layers(self) -> nn.ModuleList:
        return self.encoder.layers

    def embed_waveform(self, samples: Tensor) -> Tensor:
        padded = F.pad(F.layer_norm(samples, samples.shape, eps=1e-12), [_CONTEXT_SAMPLES] * 2)
        # The pooling is the identity at the published strides.
        frames = F.adaptive_avg_pool1d(self.feature_extractor(padded[None]), len(samples) // HOP)
        hidden = _get_first_output(self.feature_projection(frames.mT))
        hidden = hidden + self.encoder.pos_conv_embed(hidden)
        return (hidden if self.is_pre_norm else self.encoder.layer_norm(hidden))[0]

    def run_layer(self, index: int, hidden: Tensor) -> Tensor:
        layers, options = self.encoder.layers, {}
        if hasattr(layers[0].attention, "compute_bias"):  # WavLM's relative positions
            options["position_bias"] = layers[0].attention.compute_bias(len(hidden), len(hidden))
        return _get_first_output(layers[index](hidden[None], **options))[0]


def _get_first_output(outputs: Tensor | tuple[Tensor, ...]) -> Tensor:
    return outputs[0] if isinstance(outputs, tuple) else outputs
