"""Language models, hotwords and long-form transcription.

python benchmarks/decoding.py --data ../shared/data  # which holds an4, aishell1 and thchs30
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
from common import add_output_option, describe_machine, measure_time, run_job

import speechlab
from speechlab.asr.decoding.beam_search import BeamSearch
from speechlab.asr.decoding.decoder import Decoder
from speechlab.asr.models.vocabulary import Vocabulary
from speechlab.asr.scoring import count_errors
from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.splits import get_normalised_text
from speechlab.text.word_segmentation import read_sentences, segment_mandarin, train_language_model

SAMPLE_RATE = 16000
PARTS = ("pinyin", "aishell", "chars", "an4")
PEAK_MEMORY_SCRIPT = (
    "import sys, speechlab; speechlab.load(sys.argv[1]).transcribe(sys.argv[2]); "
    "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"
)


def read_thchs30_pinyin(data_directory, split):
    """Return the syllables of each distinct sentence in a THCHS-30 split, keyed by its text."""

    def read_tokens(unit):
        path = data_directory / "thchs30" / "doc" / "trans" / f"{split}.{unit}.txt"
        return [line.split()[1:] for line in path.read_text(encoding="utf-8").splitlines()]

    return dict(zip(map("".join, read_tokens("word")), read_tokens("syllable"), strict=True))


def measure_oracle_pinyin_cer(data_directory):
    """Print the CER of decoding reference pinyin, for three amounts of LM text."""
    train, test = (read_thchs30_pinyin(data_directory, split) for split in ("train", "test"))
    symbols = {symbol for syllables in (*train.values(), *test.values()) for symbol in syllables}
    vocabulary = Vocabulary(sorted(symbols), "pinyin")
    extra_sentences = read_sentences(data_directory / "aishell1" / "lm_text.txt")
    for name, sentences in (
        ("no text", []),
        ("training text", [*train]),
        ("and lm_text", [*train, *extra_sentences]),
    ):
        decoder, pairs = Decoder(vocabulary), []
        decoder.set_language_model(train_language_model(sentences, 3, True))
        for reference, syllables in test.items():
            log_probs = np.full((2 * len(syllables), len(vocabulary)), -30, np.float32)
            log_probs[np.arange(0, len(log_probs), 2), vocabulary.encode_tokens(syllables)] = 0
            log_probs[1::2, 0] = 0
            search = BeamSearch(decoder.get_graph(), 24)
            search.decode_frames(log_probs)
            pairs.append(
                (reference, "".join(word.text for word in search.get_hypotheses()[0].words))
            )
        print(f"Oracle pinyin of {len(test)} sentences, {name}: CER {count_errors(pairs).rate:.1%}")


def train_recogniser(run_directory, *overrides):
    """Train for ten minutes, and print the test error rates."""
    time_limit = "trainer.max_time=00:00:10:00"
    metrics = run_job("train", run_directory, "task=asr_wavenet", time_limit, *overrides)
    error_rates = {
        key: round(value, 4)
        for key, value in metrics.items()
        if key.startswith("test/") and key.endswith(("er", "error"))
    }
    print(run_directory.name, error_rates, metrics["train/steps"], "steps")


def read_test_set(name, root):
    """Return the normalised references and the waveforms of a corpus's test split."""
    corpus = read_corpus(name, root)
    utterances = [utterance for utterance in corpus.utterances if utterance.split == "test"]
    waveforms = [utterance.read(SAMPLE_RATE) for utterance in utterances]
    return list(map(get_normalised_text, utterances)), waveforms


def transcribe_waveforms(model, waveforms, **search_options):
    """Return the lower-case transcript of each waveform."""
    transcripts = model.transcribe_many(waveforms, SAMPLE_RATE, **search_options)
    return [transcript.text.lower() for transcript in transcripts]


def measure_decoding_speed(run_directory, waveforms):
    """Print the speed of the beam search and of end-to-end transcription."""
    model, audio_s = speechlab.load(run_directory), sum(map(len, waveforms)) / SAMPLE_RATE
    with torch.no_grad():
        log_probs = [
            model(features.float(), torch.tensor([len(features)]))[0].numpy()
            for features in map(model.compute_features, waveforms)
        ]
    _, loading_s = measure_time(model.create_search)
    _, search_s = measure_time(lambda: list(map(model.decode_log_probs, log_probs)))
    cold_model = speechlab.load(run_directory)  # its decoding graph has no cached transitions
    cold_model.create_search()
    _, total_s = measure_time(lambda: list(cold_model.transcribe_many(waveforms, SAMPLE_RATE)))
    print(
        f"  search {audio_s / search_s:.0f}x real time, samples to text {audio_s / total_s:.0f}x, "
        f"after {loading_s:.2f} s to deserialise the language model"
    )


def measure_hotword_recall(run_directory, references, waveforms, split_words):
    """Print the recall of test words absent from the LM text, without and with them as hotwords."""
    model = speechlab.load(run_directory)
    ngrams = model.decoder.get_graph().model
    known_words = {ngrams.words[index] for gram in ngrams.higher_order_log_probs for index in gram}
    targets = {
        word
        for reference in references
        for word in split_words(reference)
        if len(word) > 1
        and word not in known_words
        and model.decoder.pronouncer.get_pronunciations(word)
    }
    for hotwords in ((), targets):
        hypotheses = transcribe_waveforms(model, waveforms, hotwords=hotwords)
        pairs = list(zip(references, hypotheses, strict=True))
        hits = [
            word in hypothesis
            for reference, hypothesis in pairs
            for word in split_words(reference)
            if word in targets
        ]
        control_pairs = [pair for pair in pairs if targets.isdisjoint(split_words(pair[0]))]
        control_cer = count_errors(control_pairs).rate
        print(
            f"  {len(hotwords)} hotwords: {sum(hits)} of {len(hits)} recalled; "
            f"CER of the {len(control_pairs)} other sentences {control_cer:.2%}"
        )


def measure_long_form(run_directory, references, waveforms):
    """Print the WER of the concatenated test set, and the time and memory for an hour of it."""
    model, concatenated = speechlab.load(run_directory), np.concatenate(waveforms)
    hypotheses = transcribe_waveforms(model, waveforms)
    pairs = zip(map(str.split, references), map(str.split, hypotheses), strict=True)
    long_hypothesis = model.transcribe(concatenated, SAMPLE_RATE).text.lower()
    long_wer = count_errors([(" ".join(references).split(), long_hypothesis.split())]).rate
    print(f"  WER file by file {count_errors(pairs).rate:.2%}, concatenated {long_wer:.2%}")
    path = run_directory / "hour.flac"
    soundfile.write(path, np.resize(concatenated, 3600 * SAMPLE_RATE), SAMPLE_RATE)
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, run_directory, path]
    peak_kb, seconds = measure_time(lambda: int(subprocess.check_output(command)))
    print(f"  an hour: {seconds:.0f} s, {peak_kb / 1e6:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    add_output_option(parser)
    options = parser.parse_args()
    aishell_root, an4_root = options.data / "aishell1", options.data / "an4"
    aishell = ["data=aishell", f"data.root={aishell_root}"]
    aishell.append(f"data.lm_text={aishell_root / 'lm_text.txt'}")

    print(describe_machine())
    if "pinyin" in options.parts:
        measure_oracle_pinyin_cer(options.data)
    if "aishell" in options.parts:
        run_directory = options.output / "aishell"
        train_recogniser(run_directory, *aishell)
        references, waveforms = read_test_set("aishell", aishell_root)
        measure_decoding_speed(run_directory, waveforms)
        measure_hotword_recall(run_directory, references, waveforms, segment_mandarin)
    if "chars" in options.parts:
        train_recogniser(options.output / "aishell_chars", *aishell, "data.units=chars")
    if "an4" in options.parts:
        run_directory = options.output / "an4"
        train_recogniser(run_directory, "data=an4", f"data.root={an4_root}")
        references, waveforms = read_test_set("an4", an4_root)
        measure_decoding_speed(run_directory, waveforms)
        measure_hotword_recall(run_directory, references, waveforms, str.split)
        measure_long_form(run_directory, references, waveforms)


if __name__ == "__main__":
    main()
