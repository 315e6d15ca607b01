"""The recogniser on new speakers, with each front end, beside Whisper through `transformers`.

python benchmarks/asr_frontends.py --iban DIR --mandarin DIR --noise DIR [--parts NAME...]

Each corpus directory has `manifest.csv` and `lm_text.txt`. Keep the machine otherwise idle. A part
that has finished in `--output` is reused, and a part that needs a recogniser trains it first.
"""

import argparse
import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import whisper_baseline
from common import add_output_option, describe_machine, measure_time, run_job

import speechlab
from speechlab.asr.scoring import count_errors
from speechlab.audio.io import read_audio
from speechlab.corpora.readers.registry import read_corpus
from speechlab.text.asr_normaliser import normalise_transcript
from speechlab.text.chinese_scripts import to_simplified

SAMPLE_RATE = 16000
WHISPER_LANGUAGES = {"iban": "ms", "mandarin": "zh"}  # Malay is Whisper's closest to Iban
# The corpus and the overrides of each training.
RUNS = {
    "iban_base": ("iban", ["frontend=whisper_base"]),
    "mandarin_base": ("mandarin", ["frontend=whisper_base"]),
    "iban_small": ("iban", ["frontend=whisper_small"]),
    "iban_log_mel": ("iban", ["trainer.max_steps=8000"]),
    "mandarin_log_mel": ("mandarin", ["trainer.max_steps=8000"]),
    "iban_streaming": ("iban", ["model=wavenet_streaming", "trainer.max_steps=8000"]),
    "iban_ten_minutes": ("iban", ["frontend=whisper_base"]),
}
ERROR_RATE_PATTERN = "/(cer|wer|token_error|greedy)"
QUIET_GAIN = 0.1  # 20 dB


def read_split(options, corpus, split):
    utterances = read_corpus("manifest", getattr(options, corpus) / "manifest.csv").utterances
    return [utterance for utterance in utterances if utterance.split == split]


def write_ten_minute_manifest(options):
    """Write a manifest with every sixth training utterance of Iban, and return its path."""
    path = options.output / "ten_minutes.jsonl"
    utterances = read_split(options, "iban", "train")[::6]
    utterances += read_split(options, "iban", "val") + read_split(options, "iban", "test")
    rows = (
        {"audio": str(u.audio), "text": u.text, "speaker": u.speaker, "split": u.split}
        for u in utterances
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def train_recogniser(name, options):
    """Return the error rates with their intervals, and the whole time from a cold cache."""
    corpus, overrides = RUNS[name]
    root = getattr(options, corpus)
    is_reduced = name == "iban_ten_minutes"
    manifest = write_ten_minute_manifest(options) if is_reduced else root / "manifest.csv"
    overrides = [
        *("task=asr_wavenet", "data=manifest", f"data.root={manifest}", f"data.language={corpus}"),
        *(
            f"data.lm_text={root / 'lm_text.txt'}",
            f"data.cache_dir={options.output / 'cache' / name}",
        ),
        *overrides,
    ]
    metrics, seconds = measure_time(lambda: run_job("train", options.output / name, *overrides))
    rates = {key: value for key, value in metrics.items() if re.search(ERROR_RATE_PATTERN, key)}
    return rates | {"seconds": seconds}


def load_recogniser(name, options):
    measure_part(name, options)
    return speechlab.load(options.output / name)


def compute_error_rates(references, hypotheses):
    pairs = [
        (normalise_transcript(reference), to_simplified(normalise_transcript(hypothesis)))
        for reference, hypothesis in zip(references, hypotheses, strict=True)
    ]
    word_pairs = [(reference.split(), hypothesis.split()) for reference, hypothesis in pairs]
    return {"cer": count_errors(pairs).rate, "wer": count_errors(word_pairs).rate}


def compare_with_whisper(corpus, options):
    """Return the peer's error rates, and both speeds from files to text with the models loaded.

    On Iban, the peer is first fine-tuned for as long as our whole command took.
    """
    name, test = f"{corpus}_base", read_split(options, corpus, "test")
    recogniser = load_recogniser(name, options)
    whisper = whisper_baseline.Whisper("openai/whisper-base", WHISPER_LANGUAGES[corpus], 160)
    step_count = 0
    if corpus == "iban":
        train = read_split(options, corpus, "train")
        step_count = whisper.fine_tune(train, measure_part(name, options)["seconds"])
    paths = [utterance.audio for utterance in test]
    audio_s = sum(len(utterance.read(SAMPLE_RATE)) for utterance in test) / SAMPLE_RATE
    recogniser.transcribe(paths[0])
    whisper.transcribe_files(paths[:1])
    hypotheses, whisper_s = measure_time(lambda: whisper.transcribe_files(paths))
    _, our_s = measure_time(lambda: list(recogniser.transcribe_many(paths)))
    return compute_error_rates([utterance.text for utterance in test], hypotheses) | {
        "fine_tuning_steps": step_count,
        "times_real_time": audio_s / whisper_s,
        "our_times_real_time": audio_s / our_s,
        "speedup": whisper_s / our_s,
    }


def measure_robustness(name, options):
    """Return the fraction of noise clips that give text, and the CER of a quiet second speaker."""
    recogniser = load_recogniser(name, options)
    paths = sorted(path for path in options.noise.glob("*/*") if path.is_file())
    noise_texts = [recogniser.transcribe(path).text for path in paths]
    test, results = read_split(options, RUNS[name][0], "test"), {}
    results["noise_clips_with_text"] = float(np.mean([bool(text) for text in noise_texts]))
    pairs = zip(test[: len(test) // 2], test[len(test) // 2 :], strict=False)
    pairs = [pair for pair in pairs if pair[0].speaker != pair[1].speaker][:20]
    for label, gain in (("equal_speakers_cer", 1), ("quiet_speaker_cer", QUIET_GAIN)):
        references, hypotheses = [], []
        for first, second in pairs:
            loud, quiet = (read_audio(u.audio, SAMPLE_RATE) for u in (first, second))
            samples = np.concatenate([loud, gain * quiet * loud.std() / quiet.std()])
            if len(samples) < 30 * SAMPLE_RATE:
                references.append(f"{first.text} {second.text}")
                hypotheses.append(recogniser.transcribe(samples, SAMPLE_RATE).text)
        results[label] = compute_error_rates(references, hypotheses)["cer"]
    return results


PARTS = {
    **{name: partial(train_recogniser, name) for name in RUNS},
    **{f"{corpus}_peer": partial(compare_with_whisper, corpus) for corpus in WHISPER_LANGUAGES},
    **{
        f"{name}_robustness": partial(measure_robustness, name)
        for name in ("iban_base", "mandarin_base", "iban_log_mel")
    },
}


def measure_part(name, options):
    """Return the results of one part, which are kept in a JSON file of its name."""
    path = options.output / f"{name}.json"
    if not path.exists():
        path.write_text(json.dumps(PARTS[name](options), indent=2) + "\n")
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("iban", "mandarin"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--noise", type=Path, required=True, help="directories of noise clips")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add_output_option(parser)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    print(describe_machine())
    for name in options.parts:
        results = measure_part(name, options)
        print(name, *(f"{key}={value:.4g}" for key, value in results.items()), flush=True)


if __name__ == "__main__":
    main()
