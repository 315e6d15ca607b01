"""The neural voice."""

from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

from speechlab.core.predictor import arguments
from speechlab.tts.data.sentences import to_durations
from speechlab.tts.models.acoustic_model import AcousticModel
from speechlab.tts.models.alphabet import START
from speechlab.tts.predictor import Voice


class NeuralVoice(Voice):
    """A voice with a convolutional acoustic model. conf/model/voice_net.yaml has its keys."""

    def __init__(
        self,
        letters: str,
        sample_rate: int,
        cepstral_order: int,
        language: str | None,
        respellings: dict[str, str],
        credit: dict[str, str | None],
        sharpness: Annotated[float, Field(ge=1, le=2)],
        compression: Annotated[float, Field(ge=0, le=0.5)],
        filter_steps: NonNegativeInt,
        filter_channels: PositiveInt,
        channels: PositiveInt,
        dilations: list[PositiveInt],
        frame_channels: PositiveInt,
        frame_dilations: list[PositiveInt],
        dropout: Annotated[float, Field(ge=0, lt=1)],
        orthography: dict[str, Any] | None = None,
        lexicon: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(arguments(locals()))
        sizes = len(self.alphabet), len(self.track_means)
        self.network = AcousticModel(
            *sizes, channels, dilations, frame_channels, frame_dilations, dropout
        )

    def denormalise_features(self, normalised: Tensor) -> Tensor:
        """Return the network's (frames, features) output in the features' original units."""
        return normalised * self.track_spreads + self.track_means

    @torch.inference_mode()
    def predict_duration_targets(self, tokens: np.ndarray) -> np.ndarray:
        """Return the duration head's output, (tokens, STATES + 1)."""
        return self._encode_tokens(tokens)[1].cpu().numpy()

    @torch.inference_mode()
    def predict_features(self, tokens: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """Return the decoder's denormalised features, (frames, columns)."""
        return self._decode_states(self._encode_tokens(tokens)[0], durations)

    @torch.inference_mode()
    def generate_features(self, tokens: np.ndarray, speed: float = 1) -> np.ndarray:
        """Return the features at the predicted durations, running the encoder only once."""
        states, targets = self._encode_tokens(tokens)
        return self._decode_states(states, to_durations(targets.cpu().numpy(), tokens, speed))

    def _decode_states(self, states: Tensor, durations: np.ndarray) -> np.ndarray:
        normalised = self.network.decode_states(states, torch.from_numpy(durations))
        return self.denormalise_features(normalised).cpu().numpy()

    def _encode_tokens(self, tokens: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.network.encode_tokens(torch.from_numpy(tokens).to(self.track_means.device))

    def transferable_weights(self, source: Self) -> dict[str, Tensor]:
        """Return this state dict with `source`'s network. New letters keep their embeddings."""
        state = self.state_dict()
        pretrained = source.network.state_dict(prefix="network.")
        embeddings = state["network.symbols"].clone()
        source_embeddings = pretrained["network.symbols"]
        if embeddings.shape[1] == source_embeddings.shape[1]:
            ids, source_ids = self.alphabet.token_ids, source.alphabet.token_ids
            embeddings[START] = source_embeddings[START]
            for symbol in ids.keys() & source_ids.keys():
                embeddings[ids[symbol]] = source_embeddings[source_ids[symbol]]
            pretrained["network.symbols"] = embeddings
        return {name: state[name] for name in state if not name.startswith("network.")} | pretrained
