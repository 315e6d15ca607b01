"""Benchmark a voice's aligner: word boundaries, transcript error detection and analysis speed.

python benchmarks/voice_alignment.py --arctic ../shared/data/arctic_slt
"""

import argparse
import csv
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import regex
import torch
from common import add_output_option, describe_machine, measure_time, run_job

import speechlab
from speechlab.audio.mel_cepstrum import HOP_S, MelCepstrum
from speechlab.corpora.readers.festvox import format_prompt_lines, read_prompts
from speechlab.corpora.readers.registry import read_corpus
from speechlab.diagnostics import Diagnostics
from speechlab.tts.data.analysis import FeatureExtractor
from speechlab.tts.data.preprocessing import preprocess_waveform
from speechlab.tts.data.sentences import Sentence
from speechlab.tts.models.alphabet import FIRST_LETTER

PARTS = ("alignment", "spoiled", "analysis")
SPTK = "sptk frame -l 400 -p 80 | sptk window -l 400 -L 2048 -w 1 | sptk mcep -a 0.42 -m 24 -l 2048"


def measure_alignment(voice, utterances, table):
    """Return word boundary errors against the corpus's labels, which a phone aligner produced."""
    reference, errors, extractor = defaultdict(list), [], FeatureExtractor(16000)
    for row in csv.DictReader(table.open(), delimiter="\t"):
        reference[row["id"]].append((float(row["start"]), float(row["end"])))
    for utterance in utterances:
        samples, tokens = (
            utterance.read(16000),
            voice.alphabet.encode_text(voice.normalise_text(utterance.text)),
        )
        ends = (
            voice.aligner.align_sentences([Sentence(tokens, extractor(samples))])[0]
            .durations.sum(1)
            .cumsum()
        )
        breaks = np.flatnonzero(tokens < FIRST_LETTER)
        if len(breaks) - 1 == len(reference[utterance.id]):
            frames = preprocess_waveform(samples, 16000).source_frames[
                np.c_[ends[breaks[:-1]], ends[breaks[1:] - 1]]
            ]
            errors += np.abs(frames * HOP_S - reference[utterance.id]).ravel().tolist()
    return {"median_ms": 1000 * np.median(errors), "within_50_ms": np.mean(np.less(errors, 0.05))}


def count_detected_corruptions(directory, root, utterances, seed):
    """Return how many of ten corrupted transcripts rank among the twenty worst."""
    rng = np.random.default_rng(seed)
    texts = [utterance.text.split() for utterance in utterances]
    vocabulary = regex.findall(r"[\p{L}']+", " ".join(u.text for u in utterances).lower())
    corrupted = rng.choice(len(texts), 10, replace=False)
    for first, second in (corrupted[:2], corrupted[2:4]):
        texts[first], texts[second] = texts[second], texts[first]
    for index in corrupted[4:7]:
        texts[index] = texts[index][: max(1, 2 * len(texts[index]) // 3)]
    for index in corrupted[7:]:
        for word_index in rng.choice(len(texts[index]), 2, replace=False):
            texts[index][word_index] = rng.choice(vocabulary)
    corpus = directory / str(seed)
    shutil.rmtree(corpus, ignore_errors=True)
    corpus.mkdir(parents=True)
    (corpus / "wav").symlink_to(root.absolute() / "wav")
    rows = [(u.id, " ".join(text)) for u, text in zip(utterances, texts, strict=True)]
    (corpus / "txt.done.data").write_text("".join(format_prompt_lines(rows)))
    command = ["voice", "rank", corpus, "-o", corpus, "--cache-dir", directory / "cache"]
    subprocess.run([sys.executable, "-m", "speechlab", *command], check=True, capture_output=True)
    worst = read_prompts(Diagnostics(), corpus / "txt.done.data.ordered", "utf-8")[-20:]
    return len({prompt.id for prompt in worst} & {utterances[index].id for index in corrupted})


def compare_analysis_speed(utterances):
    samples = np.concatenate([utterance.read(16000) for utterance in utterances[:3]])
    raw = (samples * 32768).tobytes()
    _, sptk_s = measure_time(
        lambda: subprocess.run(SPTK, shell=True, input=raw, capture_output=True)
    )
    _, speechlab_s = measure_time(lambda: MelCepstrum(16000)(torch.from_numpy(samples)), 3)
    return sptk_s / speechlab_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arctic", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    add_output_option(parser)
    options = parser.parse_args()
    root, output, parts = options.arctic, options.output, options.parts
    utterances = read_corpus("festvox", root).utterances[:200]
    print(describe_machine())
    if "alignment" in parts:
        corpus = ["data=festvox", f"data.root={root}", "data.limit=200"]
        run_job("train", output / "forest", "task=tts_forest", *corpus)
        voice = speechlab.load(output / "forest")
        print("alignment", measure_alignment(voice, utterances, root / "etc" / "words.tsv"))
    if "spoiled" in parts:
        directory = output / "spoiled"
        counts = [
            count_detected_corruptions(directory, root, utterances, seed) for seed in range(5)
        ]
        print("corrupted transcripts detected, of 10", counts)
    if "analysis" in parts and shutil.which("sptk"):
        print("analysis, times SPTK's speed", compare_analysis_speed(utterances))


if __name__ == "__main__":
    main()
