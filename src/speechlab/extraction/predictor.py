"""The speaker extractor that `speechlab.load` returns."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from speechlab.audio.io import (
    Audio,
    Recording,
    Samples,
    expand_audio_inputs,
    to_recording,
)
from speechlab.audio.output import check_output_path
from speechlab.core.custom_network import select_settings
from speechlab.core.predictor import Predictor, arguments
from speechlab.embedding.embedder import SpeakerEmbedder
from speechlab.errors import SpeechlabError, require
from speechlab.extraction.enrolment import (
    read_enrolments,
    select_usable_enrolments,
    slice_enrolments,
)
from speechlab.extraction.models.bsrnn import BandSplitRNN
from speechlab.extraction.models.custom import CustomSeparator
from speechlab.extraction.models.presence_classifier import (
    PresenceClassifier,
    compute_energy_and_overlap,
)
from speechlab.extraction.models.separator import Convolution, Separator
from speechlab.extraction.models.spex_plus import SpExPlus
from speechlab.extraction.models.verifier import Verifier
from speechlab.extraction.result import Extraction
from speechlab.extraction.runtime.inference import InferencePipeline, prepare_embedding_input
from speechlab.extraction.runtime.statistics import BLOCK_FRAMES
from speechlab.files import StrPath

_MAX_CONDITIONING_S = 30  # of enrolment, for a speaker-conditioned network
_COMMON_SETTINGS = ("sample_rate", "voices", "denoises", "embedding")

_SpeedFactor = Annotated[float, Field(ge=0.7, le=1.4)]


class Extractor(Predictor):
    """A separation network, and a verifier that finds the target in its output over time.

    Args:
        sample_rate: the model's rate, in Hz.
        voices: the number of speaker classes in training.
        denoises: whether the separator also removes noise.
        network: the architecture. `spex_plus` and `bsrnn` are conditioned on the enrolment.
        channels: the network's hidden size.
        stacks: the network's number of stacks of blocks.
        speeds: the speed factors over which the separator's output is averaged.
        custom_network: the `_target_` and arguments of a network that replaces `network`.
        embedding: the arguments of a pretrained `SpeakerEmbedder`, or None.
        convolution: the kind of the separator's convolution blocks.

    Attributes:
        embedding_cache: None, or a dictionary in which to keep the pretrained embeddings, for
            trials that share their mixtures and enrolments.
    """

    network: Separator | SpExPlus | BandSplitRNN | CustomSeparator
    is_inherited: Tensor  # 1 if the weights were initialised by `init_from`

    def __init__(
        self,
        sample_rate: int,
        voices: int,
        denoises: bool,
        network: Literal["separator", "spex_plus", "bsrnn"] = "separator",
        channels: Annotated[int, Field(gt=0, multiple_of=2)] = 192,
        stacks: PositiveInt = 2,
        speeds: Annotated[Sequence[_SpeedFactor], Field(min_length=1)] = (1,),
        custom_network: dict[str, Any] | None = None,
        embedding: dict[str, Any] | None = None,
        convolution: Convolution = "gated",
    ) -> None:
        super().__init__(select_settings(arguments(locals()), _COMMON_SETTINGS))
        self.sample_rate = sample_rate
        self.is_speaker_conditioned = network != "separator"
        self.embedding = SpeakerEmbedder(**embedding) if embedding else None
        self.embedding_cache: dict[bytes, np.ndarray] | None = None
        if custom_network:
            self.network = CustomSeparator(custom_network, sample_rate, denoises)
        elif network == "bsrnn":
            if not self.embedding:
                raise SpeechlabError("model=bsrnn requires embedding=campplus, got none.")
            self.network = BandSplitRNN(sample_rate, channels, stacks, self.embedding.size)
        elif network == "spex_plus":
            self.network = SpExPlus(sample_rate, channels, stacks, voices)
        else:
            self.network = Separator(
                sample_rate, channels, stacks, denoises, list(speeds), convolution
            )
        self.verifier = Verifier(sample_rate, voices)
        # Checkpoints store the presence classifier under this attribute name.
        self.judge = PresenceClassifier(self.is_speaker_conditioned, bool(embedding))
        self.register_buffer("is_inherited", torch.zeros(()))
        self.block_size = BLOCK_FRAMES * self.verifier.stft.hop

    @torch.inference_mode()
    def extract(
        self,
        mixture: Audio,
        enrolment: Audio | Iterable[Audio] | None = None,
        sample_rate: int | None = None,
        threshold: float = 0.5,
        enrolment_segments: Sequence[tuple[float, float]] = (),
    ) -> Extraction:
        """Return the enrolled speaker's speech, with silence wherever they are absent.

        Args:
            mixture: a path, an array or tensor, or an `(array, rate)` pair.
            enrolment: the target speaker alone, in the same forms, or a directory or a list.
            sample_rate: the rate of bare arrays and tensors, in Hz.
            threshold: the minimum presence probability of a segment that is kept.
            enrolment_segments: the (start, end) in seconds of spans of `mixture` in which only the
                target speaks. They are used with `enrolment`, or in its place.
        """
        require(0 <= threshold <= 1, f"threshold must be in [0, 1], got {threshold}.")
        inputs = [] if enrolment is None else expand_audio_inputs(enrolment)
        named_waveforms = read_enrolments(inputs, self.sample_rate, sample_rate)
        samples, source_rate, length = to_recording(mixture, self.sample_rate, sample_rate)
        named_waveforms += slice_enrolments(samples, self.sample_rate, enrolment_segments)
        enrolments = select_usable_enrolments(named_waveforms, self.sample_rate)
        pipeline = self.build_pipeline(enrolments)
        analysis = pipeline.analyse_mixture(samples)
        del samples  # 230 MB for an hour of audio
        decision = pipeline.detect_target(analysis, pipeline.embed_enrolment(enrolments))
        estimate = pipeline.mix_streams(analysis.streams, decision, threshold)
        recording = Recording(estimate, source_rate, length)
        block_s = self.block_size / self.sample_rate
        return Extraction.from_decision(recording, self.sample_rate, block_s, decision, threshold)

    def build_pipeline(self, enrolments: list[Samples]) -> InferencePipeline:
        """Return the numpy pipeline around this model. A blind separator ignores `enrolments`."""
        conditioning = []
        if self.is_speaker_conditioned:
            enrolment = np.concatenate(enrolments)[: _MAX_CONDITIONING_S * self.sample_rate]
            conditioning = [self.embed_conditioning(self._to_tensor(enrolment)[None])]

        def separate_window(window: Samples) -> np.ndarray:
            return self.network(self._to_tensor(window)[None], *conditioning)[0].cpu().numpy()

        def run_function(function: Callable[[Tensor], Any], chunk: Samples) -> list[np.ndarray]:
            return [values.cpu().numpy() for values in function(self._to_tensor(chunk))]

        return InferencePipeline(
            self.sample_rate,
            self.block_size,
            self.judge.detector,
            separate_window,
            partial(run_function, self.embed_blocks),
            partial(run_function, self.compute_block_statistics),
            self.embedding.size if self.embedding else 0,
            self._embed_waveforms,
        )

    def embed_conditioning(self, enrolments: Tensor) -> Tensor:
        """Map (batch, samples) to the embeddings on which the network is conditioned."""
        if isinstance(self.network, SpExPlus):
            return self.network.embed_speaker(enrolments)
        waveforms = enrolments.float().cpu().numpy()
        inputs = [prepare_embedding_input(samples, self.sample_rate) for samples in waveforms]
        return self._to_tensor(self._embed_waveforms(inputs))

    def embed_blocks(self, samples: Tensor) -> tuple[Tensor, ...]:
        """Return the verifier's embedding and weight of each block of (1, samples)."""
        return tuple(_sum_blocks(values[0, :-1]) for values in self.verifier(samples))

    def compute_block_statistics(self, streams: Tensor) -> tuple[Tensor, ...]:
        """Return the fields of `Statistics` for each block of `streams`.

        `streams` is (2, samples), with a multiple of `block_size` samples.
        """
        stream_sum = streams.sum(0, keepdim=True)
        interference = torch.cat([streams.flip(0), torch.zeros_like(stream_sum)])
        outputs = self.verifier(torch.cat([streams, stream_sum]), interference)
        embeddings, weights = (values.transpose(0, 1)[:-1] for values in outputs)
        energy, overlap = compute_energy_and_overlap(streams.reshape(2, -1, self.verifier.stft.hop))
        return tuple(map(_sum_blocks, (embeddings, weights, energy, overlap)))

    def load_pretrained_weights(self, source: Self) -> None:
        """Load the networks of `source`, and its embedding model if this one is the same."""
        if self.embedding:
            self.embedding.inherit_model(source.embedding)
        super().load_pretrained_weights(source)

    def transferable_weights(self, source: Self) -> dict[str, Tensor]:
        """Return the weights of `source`, except those that depend on the new run's settings.

        These are the speaker classifiers, a new noise mask, and the embedding with its calibration.
        """
        own_prefixes: tuple[str, ...] = ("embedding.",)
        if self.settings.get("embedding") != source.settings.get("embedding"):
            own_prefixes += ("judge.slopes", "judge.offset", "judge.half_reliability_frames")
        initial = self.state_dict()
        weights = {k: v for k, v in source.state_dict().items() if not k.startswith(own_prefixes)}
        weights |= {k: v for k, v in initial.items() if k.startswith(own_prefixes)}
        for name in initial.keys() & weights.keys():
            fresh, trained = initial[name], weights[name]
            if name.startswith(("verifier.classes", "network.classifier.")):
                weights[name] = fresh
            elif name.startswith("network.masks.") and fresh.shape[1:] == trained.shape[1:]:
                # The noise mask's rows come last: they are added or dropped.
                weights[name] = torch.cat([trained, fresh[len(trained) :]])[: len(fresh)]
        return weights | {"is_inherited": torch.ones(())}

    def _to_tensor(self, samples: Samples) -> Tensor:
        return torch.from_numpy(samples).to(self.judge.slopes.device)

    def _embed_waveforms(self, waveforms: list[Samples]) -> np.ndarray:
        """Return the pretrained embeddings, computing those that `embedding_cache` lacks."""
        assert self.embedding
        cache = {} if self.embedding_cache is None else self.embedding_cache
        keys = [hashlib.blake2b(samples.tobytes()).digest() for samples in waveforms]
        missing = {k: samples for k, samples in zip(keys, waveforms, strict=True) if k not in cache}
        if missing:
            embeddings = self.embedding.embed_waveforms(list(missing.values()))
            cache |= zip(missing, embeddings.cpu().numpy(), strict=True)
        return np.array([cache[key] for key in keys])


def _sum_blocks(frames: Tensor) -> Tensor:
    return frames.reshape(-1, BLOCK_FRAMES, *frames.shape[1:]).sum(1)


def extract_to_file(
    extractor: Extractor,
    mixture_path: StrPath,
    enrolment_paths: Sequence[StrPath],
    output_path: Path,
    threshold: float = 0.5,
    enrolment_segments: Sequence[tuple[float, float]] = (),
) -> Extraction:
    """Extract the enrolled speaker, write the audio to `output_path` and return the result.

    `enrolment_paths` are files or directories. `output_path` may be an earlier result, but neither
    an input nor any other recording.
    """
    check_output_path(output_path)
    enrolments = expand_audio_inputs(list(enrolment_paths))
    output_path = output_path.expanduser()
    for audio in [mixture_path, *enrolments]:
        path = Path(str(audio)).expanduser()
        is_input = output_path.exists() and path.exists() and output_path.samefile(path)
        require(
            not is_input,
            f"The output path {output_path} is one of the inputs. Choose another output path.",
        )
    result = extractor.extract(
        mixture_path, enrolments, threshold=threshold, enrolment_segments=enrolment_segments
    )
    result.save(output_path)
    return result
