"""Neural voice activity detection, by the model in the `silero-vad` package (MIT).

Unlike the energy-based detector, it tells speech from music and noise. Its input is 16 kHz audio.
"""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from speechlab.audio.io import Samples
from speechlab.parallel import map_in_threads

SAMPLE_RATE = 16000
HOP_LENGTH = 512
HOP_S = HOP_LENGTH / SAMPLE_RATE
STATE_SHAPE = (1, 1, 128)
# Audio has speech if at least this many frames exceed this probability.
MIN_SPEECH_FRAMES, SPEECH_PROBABILITY = 4, 0.8

_CONTEXT_LENGTH = 64  # the samples that precede each frame in the model's input
_CHUNK_FRAMES = 250  # with a longer history, the model sometimes misses a whole turn
_WARM_UP_FRAMES = 20  # each chunk starts from the initial state, and so can run in parallel
_FIRST_BLOCK_FRAMES = 12
_LOUD_RMS = 0.2
_MIN_RMS = 1e-4


def compute_speech_probabilities(samples: Samples) -> np.ndarray:
    """Return the probability of speech in each frame of `HOP_LENGTH` samples."""
    frames, gain = frame_waveform(torch.from_numpy(samples))

    def score_chunk(start: int) -> np.ndarray:
        warm_up = min(start, _WARM_UP_FRAMES)
        return _run_model(frames[start - warm_up : start + _CHUNK_FRAMES], gain)[0][warm_up:]

    starts = range(0, len(frames), _CHUNK_FRAMES)
    return np.concatenate(map_in_threads(score_chunk, starts, None, flush_denormals=True))


def has_speech(samples: Samples) -> bool:
    """Return whether there is any speech. The model runs only until it has found some."""
    frames, gain = frame_waveform(torch.from_numpy(samples))
    start, speech_frame_count = 0, 0
    state: list[np.ndarray] = []
    while start < len(frames) and speech_frame_count < MIN_SPEECH_FRAMES:
        stop = start + min(max(start // 2, _FIRST_BLOCK_FRAMES), _CHUNK_FRAMES)
        probabilities, *state = _run_model(frames[start:stop], gain, *state)
        speech_frame_count += int(np.count_nonzero(probabilities > SPEECH_PROBABILITY))
        start = stop
    return speech_frame_count >= MIN_SPEECH_FRAMES


def frame_waveform(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return the model's overlapping frames, and the gain that brings them to a fixed level."""
    padded = F.pad(samples, (_CONTEXT_LENGTH, MIN_SPEECH_FRAMES * HOP_LENGTH))
    frames = padded.unfold(0, _CONTEXT_LENGTH + HOP_LENGTH, HOP_LENGTH)
    # This is several times faster than `std`.
    variances = frames.norm(dim=1).square() / frames.shape[1] - frames.mean(1).square()
    loud_variance = variances.topk(MIN_SPEECH_FRAMES).values[-1]  # the maximum may be a click
    return frames, _LOUD_RMS / loud_variance.clamp(min=_MIN_RMS**2).sqrt()


def normalise_frames(frames: Tensor, gain: Tensor) -> Tensor:
    """Return the model's input for rows of `frame_waveform`'s result."""
    return ((frames - frames.mean(1, keepdim=True)) * gain).clamp(-1, 1)


def get_model_path() -> Path:
    """Return the ONNX file. Importing its package would limit torch to one thread."""
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    return Path(str(path))


def _run_model(frames: Tensor, gain: Tensor, *state: np.ndarray) -> list[np.ndarray]:
    """Return the (frames,) probabilities, followed by the recurrent state."""
    hidden, cell = state or [np.zeros(STATE_SHAPE, np.float32)] * 2
    inputs = {"input": normalise_frames(frames, gain).numpy(), "h": hidden, "c": cell}
    probabilities, hidden, cell = _create_session().run(["speech_probs", "hn", "cn"], inputs)
    return [probabilities.ravel(), hidden, cell]


@cache
def _create_session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(get_model_path(), options, ["CPUExecutionProvider"])
