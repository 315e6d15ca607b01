"""Benchmark the voices against Piper's: MCD, quality, intelligibility and speed.

python benchmarks/voices.py --arctic ../shared/data/arctic_slt [--russian DIR] [--lexicon FILE]
"""

import argparse
import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
from common import add_output_option, describe_machine, measure_time, run_job
from huggingface_hub import hf_hub_download
from piper_tts import PiperVoice
from voice_judges import (
    SAMPLE_RATE,
    compute_wer,
    judge_quality,
    judge_words,
    transcribe_with_whisper,
)

import speechlab
from speechlab.audio.io import as_samples, read_audio
from speechlab.corpora.readers.festvox import format_prompt_lines
from speechlab.corpora.readers.registry import read_corpus
from speechlab.tts.data.preprocessing import preprocess_waveform

VOICES = ("forest", "neural")
CORPORA = ("small", "lexicon", "large", "russian", "full_band")
PARTS = (
    "references",
    "festvox",
    "speed",
    *(f"{corpus}_{voice}" for corpus in CORPORA for voice in VOICES),
)
PIPER_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SMALL_SIZE = 200
JUDGED = slice(400, 500)  # the prompts before these were used to choose the defaults
RUSSIAN_JUDGED = slice(400, 430)


@functools.cache
def load_piper():
    files = [hf_hub_download("rhasspy/piper-voices", PIPER_FILE + end) for end in ("", ".json")]
    return PiperVoice.load(*files)


def speak_with_piper(text):
    """Return (samples, sample rate)."""
    chunks = [chunk.audio_float_array for chunk in load_piper().synthesize(text)]
    return np.concatenate(chunks), load_piper().config.sample_rate


def print_metrics(name, metrics):
    print(
        name,
        json.dumps({key: round(float(value), 3) for key, value in metrics.items()}),
        flush=True,
    )


def write_prompts(path, utterances):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(format_prompt_lines((u.id, u.text) for u in utterances)))


def create_large_corpus(directory, root, utterances):
    """Return a corpus of all prompts, whose test set is the judged ones."""
    write_prompts(directory / "txt.done.data", utterances)
    write_prompts(directory / "txt.done.data.test", utterances[JUDGED])
    if not (directory / "wav").exists():
        (directory / "wav").symlink_to(root.absolute() / "wav")
    return directory


def create_full_band_corpus(directory, utterances):
    """Return a corpus of Piper's speech, at 22,050 Hz."""
    write_prompts(directory / "txt.done.data", utterances)
    (directory / "wav").mkdir(exist_ok=True)
    for utterance in utterances:
        if not (path := directory / "wav" / f"{utterance.id}.wav").exists():
            soundfile.write(path, *speak_with_piper(utterance.text))
    return directory


def select_corpus(name, options, utterances):
    """Return the overrides that select the corpus `name`, or None if its files are not given."""
    root, limit = options.arctic, f"data.limit={SMALL_SIZE}"
    match name:
        case "small":
            return [f"data.root={root}", limit]
        case "lexicon" if options.lexicon:
            return [f"data.root={root}", limit, f"data.lexicon={options.lexicon}"]
        case "large":
            return [f"data.root={create_large_corpus(options.output / name, root, utterances)}"]
        case "russian" if options.russian:
            return [f"data.root={options.russian}", limit]
        case "full_band":
            directory = create_full_band_corpus(options.output / name, utterances[:SMALL_SIZE])
            return [f"data.root={directory}"]


def train_voice(directory, *overrides):
    """Return a cold-cache run's metrics, with the wall time unless the run is reused."""
    is_new = not (directory / "metrics.json").exists()
    overrides += ("data=festvox", f"data.cache_dir={directory}_cache", "data.judged_sentences=0")
    metrics, seconds = measure_time(lambda: run_job("train", directory, *overrides))
    selected = {key: metrics[key] for key in ("test/mcd", "train/steps")}
    return selected | ({"seconds": seconds} if is_new else {})


def judge_clips(clips, utterances, language):
    return judge_quality(clips) | judge_words(clips, [u.text for u in utterances], language)


def judge_voice(directory, utterances, language):
    """Return the judges' scores, and the quality without the learnt filter and the compression."""
    voice = speechlab.load(directory)

    def speak_prompts():
        speeches = (voice.speak(u.text, language=language, skip_unknown=True) for u in utterances)
        return [as_samples(s.samples, SAMPLE_RATE, s.sample_rate) for s in speeches]

    scores = judge_clips(speak_prompts(), utterances, language) | {"sample_rate": voice.sample_rate}
    if language != "en":
        voice.filter = None
        voice.compression.zero_()
        scores |= {f"plain_{k}": v for k, v in judge_quality(speak_prompts()).items()}
    return scores


def compare_with_festvox(root, output, utterances):
    """Return Whisper's word errors on the test set of the real Festvox build in `root`."""
    prompts = utterances[8:SMALL_SIZE:10]
    directories = {"festvox": root / "clustergen_baseline" / "tts_base", "recordings": root / "wav"}
    directories |= {
        path.parent.name: path
        for path in output.glob("*/test")
        if path.parent.name.startswith(("small", "lexicon"))
    }
    scores = {}
    for name, directory in directories.items():
        clips = [read_audio(next(directory.glob(f"{u.id}.*")), SAMPLE_RATE) for u in prompts]
        hypotheses = transcribe_with_whisper(clips, "en")
        scores[name] = compute_wer([u.text for u in prompts], hypotheses, "en")
    return scores


def judge_recordings(utterances, language):
    clips = [preprocess_waveform(u.read(SAMPLE_RATE), SAMPLE_RATE).samples for u in utterances]
    return judge_clips(clips, utterances, language)


def compare_speed(output, utterances):
    """Return seconds of speech a second for each system, and each voice's ratio to Piper's."""
    texts = {"sentence": utterances[0].text, "long": " ".join(u.text for u in utterances[:40])}
    results = {}
    for size, text in texts.items():
        (samples, rate), seconds = measure_time(functools.partial(speak_with_piper, text), 3)
        results[f"piper_{size}"] = len(samples) / rate / seconds
        for directory in (output / f"{c}_{v}" for c in ("small", "full_band") for v in VOICES):
            if directory.exists():
                speak = functools.partial(speechlab.load(directory).speak, text, language="en")
                speech, seconds = measure_time(speak, 3)
                key = f"{directory.name}_{size}"
                results[key] = speech.duration_s / seconds
                results[f"{key}_x_piper"] = results[key] / results[f"piper_{size}"]
    command = [
        sys.executable,
        "-m",
        "speechlab",
        "speak",
        output / "small_neural",
        texts["sentence"],
    ]
    run_command = functools.partial(
        subprocess.run, [*command, "-o", output / "speech.wav"], check=True
    )
    return results | {"command_s": measure_time(run_command, 3)[1]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arctic", type=Path, required=True)
    parser.add_argument("--russian", type=Path, help="Debian's festvox-ru: msu_ru_nsh_clunits")
    parser.add_argument("--lexicon", type=Path, help="CMUdict")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("overrides", nargs="*", help="for every training")
    add_output_option(parser)
    options = parser.parse_args()
    utterances = read_corpus("festvox", options.arctic).utterances
    judged = {"en": utterances[JUDGED]}
    if options.russian:
        judged["ru"] = read_corpus("festvox", options.russian).utterances[RUSSIAN_JUDGED]
    print(describe_machine())
    for part in options.parts:
        corpus, _, voice = part.rpartition("_")
        if corpus and (overrides := select_corpus(corpus, options, utterances)):
            directory, language = options.output / part, "ru" if corpus == "russian" else "en"
            metrics = train_voice(directory, f"task=tts_{voice}", *overrides, *options.overrides)
            print_metrics(part, metrics | judge_voice(directory, judged[language], language))
    if "references" in options.parts:
        for language, prompts in judged.items():
            print_metrics(f"recordings_{language}", judge_recordings(prompts, language))
        clips = [as_samples(speak_with_piper(u.text), SAMPLE_RATE) for u in judged["en"]]
        print_metrics("piper", judge_clips(clips, judged["en"], "en"))
    if "festvox" in options.parts:
        print_metrics("festvox", compare_with_festvox(options.arctic, options.output, utterances))
    if "speed" in options.parts:
        print_metrics("speed", compare_speed(options.output, judged["en"]))


if __name__ == "__main__":
    main()
