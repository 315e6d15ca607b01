"""The tables, figure and listening test of a voice's report."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from speechlab.audio.io import Samples
from speechlab.audio.mel_cepstrum import FESTVOX_RATE, HOP_S, compute_warped_angles
from speechlab.parallel import map_in_threads
from speechlab.plotting import create_figure
from speechlab.text.escapes import unescape_text
from speechlab.text.tts_normaliser import is_unspaced
from speechlab.training.exhibits import Caption, Clip, Exhibits, Table
from speechlab.training.reporting.formatting import MetricLabel, find_label, format_failure
from speechlab.training.reporting.html import render_template
from speechlab.tts.data.dataset import Example
from speechlab.tts.data.preprocessing import preprocess_waveform
from speechlab.tts.models.acoustic_features import CEPSTRUM, VOICING, compute_f0_hz
from speechlab.tts.scoring import Prediction

_MAX_TABLE_ROWS = 100
_MAX_LISTENING_TEST_ITEMS = 20
_MAX_MCD_RATIO = 0.85  # of a voice that has learnt, relative to the training mean's MCD
_LABELS = {
    "mcd": MetricLabel("Mel-cepstral distortion", "dB", "min"),
    "mcd_base": MetricLabel("Mel-cepstral distortion of a single tree", "dB", "min"),
    "mcd_mean": MetricLabel("Mel-cepstral distortion of the training mean", "dB", "min"),
    "mcd_without_c0": MetricLabel("Mel-cepstral distortion without c0", "dB", "min"),
    "f0_error_hz": MetricLabel("Mean absolute pitch error", "Hz", "min"),
    "f0_rmse_st": MetricLabel("RMS pitch error", "semitones", "min"),
    "voicing_error": MetricLabel("Voicing error rate", mode="min"),
    "duration_rmse_ms": MetricLabel("RMS duration error of letters", "ms", "min"),
    "predicted_mos": MetricLabel("Opinion score that a model predicts for the voice", mode="max"),
    "predicted_mos_recordings": MetricLabel("Opinion score that it predicts for the recordings"),
    "cer": MetricLabel("Recogniser's character error rate on the voice", mode="min"),
    "cer_recordings": MetricLabel("Recogniser's character error rate on the recordings"),
    "wer": MetricLabel("Recogniser's word error rate on the voice", mode="min"),
    "wer_recordings": MetricLabel("Recogniser's word error rate on the recordings"),
    "frames": MetricLabel("Frames"),
}


def format_credit(credit: Mapping[str, str | None]) -> str:
    """Return the speaker, licence and consent as one line, naming the key of any that is unset."""
    parts = (
        f"{key.title()}: {value or f'not given (data.{key}=)'}" for key, value in credit.items()
    )
    return "; ".join(parts) + "."


def build_exhibits(
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    waveforms: Sequence[Samples],
    sample_rate: int,
) -> Exhibits:
    """Return the report artifacts. `waveforms` are synthesised from the examples' text alone."""

    def build_row(index: int) -> list:
        utterance = examples[index].utterance
        reference = preprocess_waveform(utterance.read(sample_rate), sample_rate).samples
        clips = [Clip(samples, sample_rate) for samples in (waveforms[index], reference)]
        assert all(clip.mp3 for clip in clips)  # forces the encoding into this worker thread
        return [utterance.id, utterance.text, *clips, predictions[index].mcd]

    row_count = min(len(examples), _MAX_TABLE_ROWS)
    rows = map_in_threads(build_row, range(row_count), "Writing the report")
    caption = "Synthesised from the text alone. MCD is computed at the recording's durations."
    if row_count < len(examples):
        caption += f" These are the first {row_count}; test/ has all {len(examples):,}."
    table = Table("Test sentences", ["id", "text", "voice", "recording", "mcd"], rows, caption)
    items = [
        {
            "id": example.utterance.id,
            "clip": row[2],
            "text": unescape_text(example.text),
            "by_letter": is_unspaced(example.text),
        }
        for row, example in zip(rows[:_MAX_LISTENING_TEST_ITEMS], examples, strict=False)
    ]
    return Exhibits(
        tables={"test/sentences": table},
        figures={"test/tracks": _plot_features(predictions[0], min(sample_rate, FESTVOX_RATE))},
        sections=[render_template("listening_test.html", "speechlab.tts", items=items)],
        featured=["test/sentences"],
        captions={"test/tracks": Caption("Spectral envelope and pitch of the first test sentence")},
    )


def _plot_features(prediction: Prediction, sample_rate: int) -> Figure:
    figure, axes = create_figure(3)
    sources = {"recording": prediction.sentence.features.astype("f4"), "voice": prediction.features}
    bins_hz = np.fft.rfftfreq(256, 1 / sample_rate)
    coefficient_count = prediction.features[:, CEPSTRUM].shape[1]
    cosines = compute_warped_angles(sample_rate, bins_hz, coefficient_count).cos().numpy()
    envelopes = [(features[:, CEPSTRUM] @ cosines).T for features in sources.values()]
    times_s = np.arange(len(prediction.features)) * HOP_S
    colour_scale = {"vmin": envelopes[0].max() - 9, "vmax": envelopes[0].max(), "cmap": "Greys"}
    for axis, (name, features), envelope in zip(axes, sources.items(), envelopes, strict=False):
        extent = (0, times_s[-1], 0, sample_rate / 2000)
        axis.imshow(envelope, origin="lower", aspect="auto", extent=extent, **colour_scale)
        axis.set(title=name.capitalize(), xlabel="s", ylabel="kHz")
        axis.grid(False)
        f0_hz = np.where(features[:, VOICING] > 0.5, compute_f0_hz(features), np.nan)
        axes[2].plot(times_s, f0_hz, label=name)
    axes[2].set(title="Pitch", xlabel="s", ylabel="Hz")
    axes[2].legend(frameon=False)
    return figure


def get_metric_label(key: str) -> MetricLabel | None:
    """Return the label of the metric `key`."""
    return find_label(_LABELS, key)


def diagnose_failure(metrics: Mapping[str, float]) -> str | None:
    """Return a warning if the test MCD is not clearly below that of the training mean."""
    mcd_db, baseline_db = metrics.get("test/mcd"), metrics.get("test/mcd_mean")
    if mcd_db is None or baseline_db is None or mcd_db < _MAX_MCD_RATIO * baseline_db:
        return None
    return format_failure(
        f"its mel-cepstral distortion is {mcd_db:.1f} dB, and a constant spectrum, the training "
        f"mean, scores {baseline_db:.1f} dB"
    )
