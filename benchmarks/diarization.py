"""Benchmark `speechlab diarize` on telephone calls and simulated meetings, beside CAM++ alone.

python benchmarks/diarization.py --calls DIR --speakers DIR [--embedding-model FILE]

`--calls` has recordings with an RTTM file each. `--speakers` has a directory for each speaker, as
LibriSpeech's test-clean does. Run it on an idle machine.
"""

import argparse
import subprocess
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile
from common import add_output_option, describe_machine
from meetings import SAMPLE_RATE, find_speech_spans, simulate_meeting
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate
from resource_usage import SPEECHLAB, measure_command
from scipy.cluster.hierarchy import fcluster, linkage

import speechlab
from speechlab.audio.io import find_audio_files, read_audio
from speechlab.embedding.loading import load_embedder

COLLAR_S = 0.5  # in total: 0.25 s on each side of a boundary
MEETING_COUNT, MEETING_S = 20, 180
SPEAKER_COUNTS = (3, 4, 5, 6)
WINDOW_LENGTH = 24000
ERROR_TYPES = ("missed detection", "false alarm", "confusion")


def read_calls(directory):
    """Yield the samples and the (start_s, end_s, speaker) segments of each recording."""
    for path in find_audio_files(directory):
        records = map(str.split, path.with_suffix(".rttm").read_text().splitlines())
        segments = [(float(r[3]), float(r[3]) + float(r[4]), r[7]) for r in records]
        yield read_audio(path, SAMPLE_RATE), segments


def simulate_meetings(directory, seed):
    """Yield meetings as `read_calls` does. A speaker's recordings are in random order."""
    rng = np.random.default_rng(seed)
    speakers = sorted(path for path in directory.iterdir() if path.is_dir())
    for index in range(MEETING_COUNT):
        count = SPEAKER_COUNTS[index % len(SPEAKER_COUNTS)]
        recordings = {
            speaker.name: [
                read_audio(path, SAMPLE_RATE) for path in rng.permutation(find_audio_files(speaker))
            ]
            for speaker in rng.choice(speakers, count, replace=False)
        }
        yield simulate_meeting(recordings, MEETING_S, rng)


def diarize_with_embedding_alone(embedder, samples, speaker_count):
    """Return the segments from an energy detector, 1.5 s windows and average-linkage clustering."""
    windows = [
        (start, end)
        for span in find_speech_spans(samples)
        for count in [max(round((span[1] - span[0]) / WINDOW_LENGTH), 1)]
        for start, end in pairwise(np.linspace(*span, count + 1).astype(int))
        if end - start >= WINDOW_LENGTH / 3
    ]
    embeddings = embedder.embed_waveforms([samples[start:end] for start, end in windows])
    labels = fcluster(linkage(embeddings, "average", "cosine"), speaker_count, "maxclust")
    return [
        (start / SAMPLE_RATE, end / SAMPLE_RATE, str(label))
        for (start, end), label in zip(windows, labels, strict=True)
    ]


def build_annotation(segments):
    annotation = Annotation()
    for track, (start_s, end_s, speaker) in enumerate(segments):
        annotation[Segment(start_s, end_s), track] = speaker
    return annotation.support()


def count_speakers(segments):
    return len({speaker for *_, speaker in segments})


def score_system(label, recordings, diarize):
    """Print the DER, the rate of right speaker counts and the speed of `diarize`."""
    metric, is_count_right, elapsed_s = DiarizationErrorRate(COLLAR_S), [], 0
    for samples, reference in recordings:
        start_time = time.perf_counter()
        hypothesis = diarize(samples, count_speakers(reference))
        elapsed_s += time.perf_counter() - start_time
        extent = Timeline([Segment(0, len(samples) / SAMPLE_RATE)])
        metric(build_annotation(reference), build_annotation(hypothesis), uem=extent)
        is_count_right.append(count_speakers(hypothesis) == count_speakers(reference))
    errors = ", ".join(f"{name} {metric[name] / metric['total']:.1%}" for name in ERROR_TYPES)
    audio_s = sum(len(samples) for samples, _ in recordings) / SAMPLE_RATE
    print(
        f"{label}: DER {abs(metric):.1%} ({errors}); right count in {sum(is_count_right)} of "
        f"{len(recordings)}; {audio_s / elapsed_s:.0f} times real time",
        flush=True,
    )


def benchmark_accuracy(name, recordings, model_path):
    def diarize(samples, _):
        segments = speechlab.diarize(samples, SAMPLE_RATE, embedding_model=model_path)
        return [(segment.start_s, segment.end_s, segment.speaker) for segment in segments]

    diarize(recordings[0][0], None)  # loads the models
    score_system(f"{name}, speechlab", recordings, diarize)
    baseline = partial(diarize_with_embedding_alone, load_embedder(model_path))
    score_system(f"{name}, the embedding alone, given the count", recordings, baseline)


def benchmark_long_recording(meetings, options):
    """Print the time and the memory of the whole command, on an hour of the joined meetings."""
    path = options.output / "hour.flac"
    samples = np.resize(np.concatenate([samples for samples, _ in meetings]), 3600 * SAMPLE_RATE)
    soundfile.write(path, samples.clip(-1, 1), SAMPLE_RATE)
    command = [*SPEECHLAB, "diarize", path]
    command += ["--embedding-model", options.embedding_model] if options.embedding_model else []
    usage = measure_command(command, stdout=subprocess.DEVNULL)
    print(f"an hour, whole process: {3600 / usage.seconds:.0f} x real time, {usage.peak_gb:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--calls", "--speakers"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--embedding-model", type=Path, help="by default CAM++, from the hub")
    parser.add_argument("--seed", type=int, default=1, help="of the meetings")
    add_output_option(parser)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    print(describe_machine())
    benchmark_accuracy("calls", [*read_calls(options.calls)], options.embedding_model)
    meetings = [*simulate_meetings(options.speakers, options.seed)]
    benchmark_accuracy("meetings", meetings, options.embedding_model)
    benchmark_long_recording(meetings, options)


if __name__ == "__main__":
    main()
