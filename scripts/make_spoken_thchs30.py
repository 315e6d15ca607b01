"""Synthesise THCHS-30's transcripts with eSpeak NG into a corpus of the real size and layout.

    python scripts/make_spoken_thchs30.py THCHS30/doc/trans OUT

It is for measuring time and memory: its scores do not apply to real speech.
"""

import argparse
import zlib
from pathlib import Path

import soundfile
from make_demo_corpus import MANDARIN_VOICES, SAMPLE_RATE, Espeak

SUBSET_DIRECTORIES = {"train": "train", "cv": "dev", "test": "test"}
WORDS_PER_MINUTE = 160  # gives about the real corpus's 34 hours


def read_tier(directory, subset, name):
    """Return the `word`, `syllable` or `phone` transcripts of a subset, by utterance id."""
    lines = (directory / f"{subset}.{name}.txt").read_text(encoding="utf-8").splitlines()
    return dict(line.strip().split(" ", 1) for line in lines)


def main(transcripts, root):
    espeak = Espeak()
    (root / "data").mkdir(parents=True)
    for subset, directory in SUBSET_DIRECTORIES.items():
        (root / directory).mkdir()
        words, pinyin, phones = (
            read_tier(transcripts, subset, tier) for tier in ("word", "syllable", "phone")
        )
        for name, text in words.items():
            voice = MANDARIN_VOICES[
                zlib.crc32(name.split("_")[0].encode()) % len(MANDARIN_VOICES)
            ].variant
            samples, _ = espeak.synthesise_text(
                pinyin[name], f"cmn-latn-pinyin+{voice}", WORDS_PER_MINUTE
            )
            soundfile.write(root / "data" / f"{name}.wav", samples, SAMPLE_RATE)
            trn = f"{text}\n{pinyin[name]}\n{phones[name]}\n"
            (root / "data" / f"{name}.wav.trn").write_text(trn, encoding="utf-8")
            (root / directory / f"{name}.wav").symlink_to(f"../data/{name}.wav")
            (root / directory / f"{name}.wav.trn").write_text(f"../data/{name}.wav.trn\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcripts", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    main(arguments.transcripts, arguments.output / "data_thchs30")
