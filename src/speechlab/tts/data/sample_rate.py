"""Selection of a voice's sample rate from that of its recordings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from speechlab.audio.io import AudioError, read_sample_rate
from speechlab.audio.mel_cepstrum import FESTVOX_RATE
from speechlab.corpora.record import Utterance
from speechlab.parallel import map_in_threads

_FULL_BAND_RATES = (24000, 22050)  # higher rates cost time, and add little to speech
_PROBED_UTTERANCES = 12


def select_sample_rate(utterances: Sequence[Utterance]) -> int:
    """Return a full-band rate if three quarters of the probed recordings have one, or 16 kHz."""
    probed = utterances[:: len(utterances) // _PROBED_UTTERANCES + 1]
    paths = list({utterance.audio for utterance in probed})
    source_rates = list(filter(None, map_in_threads(_try_read_sample_rate, paths, None)))
    if not source_rates:
        return FESTVOX_RATE
    source_rate = int(np.quantile(source_rates, 0.25, method="lower"))
    supported = [rate for rate in _FULL_BAND_RATES if rate <= source_rate] or [FESTVOX_RATE]
    return next((rate for rate in supported if source_rate % rate == 0), supported[0])


def _try_read_sample_rate(path: Path) -> int | None:
    try:
        return read_sample_rate(path)
    except AudioError:  # feature extraction reports it
        return None
