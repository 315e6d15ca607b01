"""A pretrained speaker embedding model, as a module that a predictor's checkpoint can contain."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from speechlab.audio.features import is_digital_silence
from speechlab.audio.io import Audio, AudioError, Samples, as_samples
from speechlab.core.predictor import prefetch_recordings
from speechlab.embedding.fbank import SAMPLE_RATE, KaldiFbank
from speechlab.parallel import map_in_threads

if TYPE_CHECKING:
    from speechlab.embedding.onnx_model import EmbeddingModel

MAX_CHUNK_LENGTH = 30 * SAMPLE_RATE  # bounds the memory

_MIN_LENGTH = SAMPLE_RATE // 4  # a shorter waveform is repeated
_CPU_BATCH_LENGTH = 6 * SAMPLE_RATE
_GPU_BATCH_LENGTH = 200 * SAMPLE_RATE


class SpeakerEmbedder(nn.Module):
    """Maps speech to unit vectors, whose dot product is high for the same speaker.

    The state dict holds the bytes of the ONNX file. `loading.load_embedder` creates an instance.

    Args:
        source: the model's name, or the name of its file.
        size: the length of an embedding.
        sha256: the checksum of the ONNX file, which identifies it in cache keys.
    """

    sample_rate = SAMPLE_RATE
    model: "EmbeddingModel"

    def __init__(self, source: str, size: int, sha256: str) -> None:
        super().__init__()
        self.source, self.size, self.sha256 = source, size, sha256
        self.fbank = KaldiFbank()

    def embed(self, audio: Audio, sample_rate: int | None = None) -> np.ndarray:
        """Return the (size,) embedding of a whole recording, or raise `AudioError` if it is silent.

        Args:
            audio: a path, an array or tensor, or an `(array, sample_rate)` pair.
            sample_rate: the rate in Hz of an array or tensor.
        """
        samples = as_samples(audio, SAMPLE_RATE, sample_rate)
        if not len(samples) or is_digital_silence(torch.from_numpy(samples)):
            location = audio if isinstance(audio, str) else getattr(audio, "name", "The audio")
            raise AudioError(f"{location}: is silent, and so has no speaker embedding")
        return self.embed_waveforms([samples])[0].cpu().numpy()

    def embed_many(
        self, recordings: Iterable[Audio], sample_rate: int | None = None
    ) -> Iterator[np.ndarray | AudioError]:
        """Yield the embedding of each recording in order, or the error of an unusable one."""
        return prefetch_recordings(lambda audio: self.embed(audio, sample_rate), recordings)

    def embed_waveforms(self, waveforms: Sequence[Samples], label: str | None = None) -> Tensor:
        """Return the (waveforms, size) embeddings of non-empty waveforms at `sample_rate`.

        Waveforms of equal length are batched. A long one gives the mean over its chunks. `label` is
        the title of a progress bar.
        """
        chunks_by_length = defaultdict(list)
        for index, samples in enumerate(waveforms):
            if len(samples) < _MIN_LENGTH:
                samples = np.resize(samples, _MIN_LENGTH)
            for chunk in np.array_split(samples, math.ceil(len(samples) / MAX_CHUNK_LENGTH)):
                chunks_by_length[len(chunk)].append((index, chunk))
        batch_length = _CPU_BATCH_LENGTH if self.fbank.window.is_cpu else _GPU_BATCH_LENGTH
        batches = [
            chunks[start : start + batch_size]
            for length, chunks in chunks_by_length.items()
            for batch_size in [max(batch_length // length, 1)]
            for start in range(0, len(chunks), batch_size)
        ]
        sums = torch.zeros(len(waveforms), self.size)
        inputs = [[chunk for _, chunk in batch] for batch in batches]
        outputs = map_in_threads(self._embed_batch, inputs, label, flush_denormals=True)
        for batch, embeddings in zip(batches, outputs, strict=True):
            sums.index_add_(0, torch.tensor([index for index, _ in batch]), embeddings)
        return F.normalize(sums).to(self.fbank.window.device)

    def compute_features(self, samples: Tensor) -> Tensor:
        """Return the network's (batch, frames, 80) input for (batch, samples) in [-1, 1]."""
        return self.fbank(samples * self.model.input_scale)

    def inherit_model(self, source: "SpeakerEmbedder | None") -> None:
        """Share the network of `source` if it is the same file, which then need not exist."""
        if source and source.sha256 == self.sha256:
            self.model = source.model

    def get_extra_state(self) -> Tensor:
        return torch.frombuffer(bytearray(self.model.content), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        from speechlab.embedding.onnx_model import EmbeddingModel  # imports ONNX Runtime

        content = state.cpu().numpy().tobytes()
        if not hasattr(self, "model") or content != self.model.content:
            self.model = EmbeddingModel.from_bytes(content, f"The embedding model {self.source}")

    def _embed_batch(self, waveforms: list[Samples]) -> Tensor:
        device = self.fbank.window.device
        features = self.compute_features(torch.from_numpy(np.stack(waveforms)).to(device))
        outputs = self.model.run_inference(features.cpu().numpy(), device)
        return F.normalize(torch.from_numpy(outputs).float().nan_to_num(0, 0, 0))
