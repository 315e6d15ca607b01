"""The speech recogniser that `speechlab.load` returns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from speechlab.asr.decoding.beam_search import BeamSearch
from speechlab.asr.decoding.decoder import Decoder
from speechlab.asr.decoding.forced_alignment import align_words, pronounce_text
from speechlab.asr.decoding.greedy import GreedySearch
from speechlab.asr.decoding.hypothesis import Hypothesis
from speechlab.asr.decoding.streaming import Stream
from speechlab.asr.decoding.transcript_builder import DecodedSegment, TranscriptBuilder
from speechlab.asr.encoders.frontend import build_frontend
from speechlab.asr.models.custom import CustomAcousticModel
from speechlab.asr.models.features import finalise_features
from speechlab.asr.models.incremental import IncrementalWaveNet
from speechlab.asr.models.vocabulary import BLANK, Units, Vocabulary
from speechlab.asr.models.wavenet import WaveNet
from speechlab.asr.result import Transcript
from speechlab.audio.features import LogMel, RunningLogMel, RunningState
from speechlab.audio.io import Audio, AudioError, Samples, as_samples
from speechlab.audio.segmentation import split_at_pauses
from speechlab.core.custom_network import select_settings
from speechlab.core.predictor import Predictor, arguments, prefetch_recordings
from speechlab.errors import SpeechlabError, require
from speechlab.files import StrPath, require_existing_path
from speechlab.text.ngrams import read_arpa
from speechlab.text.orthography import Orthography

_BATCH_S = 60
_DEFAULT_BEAM = 24
_LOG_MEL_EMISSION_DELAY_S = 0.04  # over a pretrained encoder, the spikes come that much earlier
# All other settings are the WaveNet's.
_COMMON_SETTINGS = ("symbols", "units", "upper_case", "sample_rate", "orthography", "frontend")
_FEATURE_CHUNK_S = 30


class _RecordingFeatures(NamedTuple):
    """A recording's segments: the time span and the features of each."""

    duration_s: float
    spans_s: list[tuple[float, float]]
    features: list[Tensor]


class Recogniser(Predictor):
    """Feature extraction, the acoustic model and the decoder.

    `symbols`, `units`, `upper_case`, `sample_rate` and `orthography` (the fields of an
    `Orthography`) come from the training data. `custom_network` holds the `_target_` and the
    arguments of a network that replaces the WaveNet. `frontend` holds the arguments of a
    `PretrainedFrontend` that replaces the log-mels. The other arguments are the `model` keys that
    conf/model/wavenet.yaml describes.

    Attributes:
        frames_per_s: the frame rate of `compute_features`.
        subsampling: the number of those frames for each output frame.
        frame_s: the duration of an output frame.
    """

    network: WaveNet | CustomAcousticModel

    def __init__(
        self,
        symbols: list[str],
        units: Units,
        upper_case: bool,
        sample_rate: int,
        n_mels: int = 80,
        n_mfcc: int | None = None,
        front_channels: int = 32,
        subsampling: int = 4,
        channels: int = 96,
        kernel_size: int = 3,
        dilations: Sequence[int] = (1, 2, 4),
        stacks: int = 3,
        dropout: float = 0.0,
        classic_blocks: bool = False,
        blocks_ahead: int | None = None,
        orthography: dict[str, Any] | None = None,
        custom_network: dict[str, Any] | None = None,
        frontend: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(select_settings(arguments(locals()), (*_COMMON_SETTINGS, "n_mels")))
        self.sample_rate = sample_rate
        self.orthography = Orthography(**orthography or {})
        self.vocabulary = Vocabulary(symbols, units, upper_case, self.orthography)
        require(n_mels > 0, f"model.n_mels must be positive, got {n_mels}.")
        self.log_mel = (LogMel if blocks_ahead is None else RunningLogMel)(sample_rate, n_mels)
        self.frontend = build_frontend(self.settings) if frontend else None
        self.frames_per_s = sample_rate / self.log_mel.hop
        input_size, frontend_subsampling = None, 1
        if self.frontend:
            self.frames_per_s, input_size = self.frontend.frames_per_s, self.frontend.output_size
            frontend_subsampling = self.frontend.subsampling
        symbol_factors = self.vocabulary.decompose_symbols()
        if custom_network:
            self.network = CustomAcousticModel(
                custom_network,
                symbol_factors,
                input_size or n_mels,
                self.frames_per_s / frontend_subsampling,
            )
        else:
            wavenet_settings = {
                key: value for key, value in self.settings.items() if key not in _COMMON_SETTINGS
            }
            self.network = WaveNet(symbol_factors, **wavenet_settings, input_size=input_size)
        self.decoder = Decoder(self.vocabulary)
        self.subsampling = frontend_subsampling * self.network.subsampling
        self._batch_frame_count = round(_BATCH_S * self.frames_per_s)
        self.frame_s = self.subsampling / self.frames_per_s
        emission_delay_s = 0 if self.frontend else _LOG_MEL_EMISSION_DELAY_S
        self.transcript_builder = TranscriptBuilder(self.vocabulary, self.frame_s, emission_delay_s)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return packed (output frames, symbols) log-probabilities and the output lengths.

        Args:
            features: the packed results of `compute_features`, as floats.
            lengths: (utterances,) frame counts. Input and output lengths stay on the CPU.
        """
        if self.frontend:
            features, lengths = self.frontend(features, lengths)
        return self.network(features, lengths)

    @property
    def look_ahead_s(self) -> float | None:
        """The audio needed after a frame's end to score it, or None for a non-streaming model."""
        if not (isinstance(self.log_mel, RunningLogMel) and isinstance(self.network, WaveNet)):
            return None
        frame_count = sum(offsets[-1] for offsets in self.network.compute_block_offsets())
        sample_count = self.log_mel.hop + self.log_mel.n_fft // 2
        return frame_count * self.frame_s + sample_count / self.sample_rate

    @property
    def writes_characters(self) -> bool:
        """Whether transcripts are orthographic text, rather than pinyin or phones."""
        return self.vocabulary.units == "chars" or bool(self.decoder)

    def transcribe(
        self, audio: Audio, sample_rate: int | None = None, **search_options: Any
    ) -> Transcript:
        """Return the transcript of one recording, of any length.

        Args:
            audio: a path, an array or tensor, or an `(array, sample_rate)` pair.
            sample_rate: the rate in Hz of an array or tensor.
            **search_options: `hotwords`, `n_best`, `beam` and `greedy`; see `create_search`.
        """
        recording = self._load_features(audio, sample_rate)
        return self._transcribe_batch([recording], _materialise_iterators(search_options))[0]

    def transcribe_many(
        self, recordings: Iterable[Audio], sample_rate: int | None = None, **search_options: Any
    ) -> Iterator[Transcript | AudioError]:
        """Yield each recording's transcript, or the error from reading it, in input order.

        Recordings are prefetched and batched. The other arguments are those of `transcribe`.
        """
        search_options = _materialise_iterators(search_options)
        pending: list[_RecordingFeatures | AudioError] = []
        frame_count = 0
        for item in prefetch_recordings(
            lambda audio: self._load_features(audio, sample_rate), recordings
        ):
            pending.append(item)
            if not isinstance(item, AudioError):
                frame_count += sum(map(len, item.features))
            if frame_count >= self._batch_frame_count:
                yield from self._transcribe_pending_items(pending, search_options)
                pending, frame_count = [], 0
        yield from self._transcribe_pending_items(pending, search_options)

    def stream(self, sample_rate: int | None = None, **search_options: Any) -> Stream:
        """Return an online decoder for audio at `sample_rate`, by default the model's rate."""
        require(
            not self.frontend,
            "Streaming needs frontend=log_mel, but this model has a pretrained encoder, which "
            "attends to the whole utterance. Train with frontend=log_mel model=wavenet_streaming.",
        )
        if not isinstance(self.network, WaveNet):
            raise SpeechlabError(
                "Streaming is not supported for model=custom, whose network takes whole segments "
                "and keeps no state. Train with model=wavenet_streaming."
            )
        if not isinstance(self.log_mel, RunningLogMel):
            raise SpeechlabError(
                "Streaming requires a causal model, but this one has model.blocks_ahead=null. "
                "Train with model=wavenet_streaming."
            )
        return Stream(
            self.log_mel,
            self.network,
            self.create_search(**search_options),
            self.transcript_builder,
            sample_rate or self.sample_rate,
        )

    def align(self, audio: Audio, text: str, sample_rate: int | None = None) -> Transcript:
        """Return the forced alignment of `text`, whose words are normalised as in `transcribe`."""
        pronouncer = self.decoder.pronouncer
        entries = pronounce_text(text, pronouncer)
        recording = self._load_features(audio, sample_rate)
        require(recording.features, "The recording has no speech.")
        scores = [
            pronouncer.compute_unit_scores(log_probs)
            for log_probs in self._compute_log_probs(recording.features)
        ]
        start_frames = [round(start_s / self.frame_s) for start_s, _ in recording.spans_s]
        words = align_words(entries, pronouncer, scores, start_frames)
        segment = DecodedSegment(0, recording.duration_s, [Hypothesis(0, words)])
        return self.transcript_builder.build_transcript([segment], recording.duration_s)

    def use_lm(self, arpa: StrPath, encoding: str = "utf-8") -> None:
        """Replace the language model with the one in the file `arpa`. The weights are kept."""
        self.decoder.set_language_model(
            read_arpa(require_existing_path(arpa, "The language model"), encoding)
        )

    def create_search(
        self,
        hotwords: Iterable[str] = (),
        n_best: int = 1,
        beam: int | None = None,
        greedy: bool = False,
    ) -> BeamSearch | GreedySearch:
        """Return a new beam search, or a greedy search if there is no language model.

        Args:
            hotwords: words or phrases whose language model score is raised.
            n_best: the maximum number of hypotheses.
            beam: the beam size, by default 24.
            greedy: whether to ignore the language model and output the network's units.
        """
        require(n_best >= 1, f"n_best must be at least 1, got {n_best}.")
        require(beam is None or beam >= 1, f"beam must be at least 1, got {beam}.")
        if self.decoder and not greedy:
            return BeamSearch(self.decoder.get_graph(hotwords), beam or _DEFAULT_BEAM, n_best)
        remedy = "Pass greedy=False." if self.decoder else "Load one with use_lm()."
        require(
            not hotwords and n_best == 1,
            f"hotwords and n_best above 1 need a language model. {remedy}",
        )
        return GreedySearch(self.vocabulary)

    def compute_features(self, samples: Samples) -> Tensor:
        """Return the float16 (frames, size) features of `samples` at the model's sample rate."""
        waveform = torch.from_numpy(samples).to(self.log_mel.window.device)
        if self.frontend:
            return self.frontend.compute_features(waveform)
        return finalise_features(self.log_mel(waveform))

    def decode_log_probs(self, log_probs: np.ndarray, **search_options: Any) -> list[Hypothesis]:
        """Return the hypotheses for one segment's (frames, symbols) `log_probs`, best first."""
        search = self.create_search(**search_options)
        search.decode_frames(log_probs)
        return search.get_hypotheses()

    def transferable_weights(self, source: Self) -> dict[str, Tensor]:
        """Return `source`'s network weights, with the output layer mapped to this vocabulary.

        Symbols that `source` lacks keep their initial weights.
        """
        weights = {
            name: value
            for name, value in source.state_dict().items()
            if not name.startswith("decoder.")
        }
        source_layer, target_layer = source.network.output, self.network.output
        if source_layer.in_features != target_layer.in_features:
            return weights
        shared_symbols = []
        if source.vocabulary.units == self.vocabulary.units:
            source_index = source.vocabulary.index
            shared_symbols = [name for name in self.vocabulary.symbols if name in source_index]
        source_rows = [BLANK, *source.vocabulary.encode_tokens(shared_symbols)]
        target_rows = [BLANK, *self.vocabulary.encode_tokens(shared_symbols)]
        output = {name: value.clone() for name, value in target_layer.state_dict().items()}
        with torch.no_grad():
            output["weight"][target_rows] += (
                source_layer.compute_effective_weight()[source_rows]
                - target_layer.compute_effective_weight()[target_rows]
            )
            output["bias"][target_rows] = source_layer.bias[source_rows]
        prefix = "network.output."
        backbone = {name: value for name, value in weights.items() if not name.startswith(prefix)}
        return backbone | {prefix + name: value for name, value in output.items()}

    def _load_features(self, audio: Audio, sample_rate: int | None) -> _RecordingFeatures:
        samples, rate = as_samples(audio, self.sample_rate, sample_rate), self.sample_rate
        duration_s = len(samples) / rate
        if isinstance(self.log_mel, RunningLogMel):
            # There is no segmentation, so that the result equals that of streaming.
            state, chunk_features = RunningState(), []
            chunks = torch.from_numpy(samples).split(_FEATURE_CHUNK_S * rate)
            for chunk in chunks:
                is_last = chunk is chunks[-1]
                log_mel = self.log_mel.process_chunk(chunk, state, is_last)
                chunk_features.append(finalise_features(log_mel, is_last))
            return _RecordingFeatures(duration_s, [(0, duration_s)], [torch.cat(chunk_features)])
        segments = split_at_pauses(samples, rate)
        return _RecordingFeatures(
            duration_s,
            [(segment.start / rate, min(segment.stop / rate, duration_s)) for segment in segments],
            [self.compute_features(samples[segment]) for segment in segments],
        )

    def _transcribe_pending_items(
        self, items: list[_RecordingFeatures | AudioError], search_options: dict[str, Any]
    ) -> list[Transcript | AudioError]:
        recordings = [item for item in items if isinstance(item, _RecordingFeatures)]
        transcripts = iter(self._transcribe_batch(recordings, search_options))
        return [item if isinstance(item, AudioError) else next(transcripts) for item in items]

    def _transcribe_batch(
        self, recordings: list[_RecordingFeatures], search_options: dict[str, Any]
    ) -> list[Transcript]:
        self.create_search(**search_options)  # validates the options, even if there is no speech
        log_probs = self._compute_log_probs(
            [features for recording in recordings for features in recording.features]
        )
        transcripts = []
        for duration_s, spans_s, _ in recordings:
            segments = [
                DecodedSegment(*span_s, self.decode_log_probs(next(log_probs), **search_options))
                for span_s in spans_s
            ]
            transcripts.append(self.transcript_builder.build_transcript(segments, duration_s))
        return transcripts

    def _compute_log_probs(self, segment_features: list[Tensor]) -> Iterator[np.ndarray]:
        """Yield each segment's log-probabilities, computed in batches of bounded size."""
        end_frames = np.cumsum([len(features) for features in segment_features])
        pairs = zip(end_frames // (2 * self._batch_frame_count), segment_features, strict=True)
        for _, batch in groupby(pairs, lambda pair: pair[0]):
            yield from self._compute_batch_log_probs([features for _, features in batch])

    @torch.inference_mode()
    def _compute_batch_log_probs(self, batch: list[Tensor]) -> list[np.ndarray]:
        if self.look_ahead_s and len(batch[0]) > self._batch_frame_count:
            assert isinstance(self.network, WaveNet)
            # A streaming model's recording is one segment, so chunking must bound the memory.
            network, chunks = (
                IncrementalWaveNet(self.network),
                batch[0].split(self._batch_frame_count),
            )
            log_probs = torch.cat([network(chunk.float(), chunk is chunks[-1]) for chunk in chunks])
            return [
                *unpack_log_probs(log_probs, torch.tensor([len(log_probs)]), batch[:1]),
                *self._compute_log_probs(batch[1:]),
            ]
        lengths = torch.tensor([len(features) for features in batch])
        log_probs, lengths = self(torch.cat(batch).float(), lengths)
        return unpack_log_probs(log_probs, lengths, batch)


def unpack_log_probs(
    log_probs: Tensor, lengths: Tensor, utterance_features: Sequence[Tensor]
) -> list[np.ndarray]:
    """Return each utterance's (frames, symbols) part of the network's packed output.

    Digital silence, whose features are all zero, gets no frames and so decodes to empty text.
    """
    parts = log_probs.detach().cpu().split(lengths.tolist())
    return [
        (part if features.any() else part[:0]).numpy()
        for part, features in zip(parts, utterance_features, strict=True)
    ]


def _materialise_iterators(search_options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with iterators as tuples, since hotwords are read for each segment."""
    return {
        name: tuple(value) if isinstance(value, Iterator) else value
        for name, value in search_options.items()
    }
