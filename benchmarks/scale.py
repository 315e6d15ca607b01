"""Time and memory at full size, and at one and ten times each task's benchmark.

python scripts/make_spoken_thchs30.py THCHS30/doc/trans SPOKEN
python benchmarks/scale.py --spoken SPOKEN

Caches are cold, except for the neural voice. Scores on this synthetic speech are not meaningful,
and are not printed. benchmarks/speaker_id.py measures the speaker identifier.
"""

import argparse
import csv
import json
import os
import re
import runpy
from collections import defaultdict
from pathlib import Path

import soundfile
from common import add_output_option, describe_machine
from resource_usage import SPEECHLAB, measure_command

from speechlab.corpora.readers.registry import read_corpus

PLANTED = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "make_planted_corpus.py"))
SHORT_EXTRACTION = ["task=speaker_extraction", "data.sample_rate=8000", "trainer.max_steps=20"]
SHORT_EXTRACTION += ["task.validations=1", "data.val_mixtures=2", "data.test_mixtures=2"]


def measure_training(directory, label, *overrides):
    """Train on the CPU in `directory`, and print the wall time and peak memory."""
    paths = [f"hydra.run.dir={directory / 'run'}", f"data.cache_dir={directory / 'cache'}"]
    usage = measure_command([*SPEECHLAB, "train", *paths, *overrides, "trainer.accelerator=cpu"])
    print(f"{label}: {usage.seconds:.0f} s, {usage.peak_gb:.2f} GB", flush=True)


def write_manifest(directory, rows):
    """Write (audio, speaker, text) `rows`, and return the overrides that select the manifest."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "manifest.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("audio", "speaker", "text"), *rows])
    return "data=manifest", f"data.root={directory / 'manifest.csv'}"


def write_trial_lists(directory, split, mixture_count, utterances):
    """Write eight trials for each mixture, as the published lists have. Audio is hard-linked."""
    lines = defaultdict(list)
    for index in range(mixture_count):
        suffixes = ("mix", "s1", "s2", f"{index % 101:03}a0101")
        paths = [directory / "wav" / f"{split}{index}_{suffix}.wav" for suffix in suffixes]
        for utterance_index, path in enumerate(paths, start=index % 20):
            original = directory / f"{utterance_index}.wav"
            if not original.exists():
                soundfile.write(original, utterances[utterance_index].read(8000)[:24000], 8000)
            os.link(original, path)
        mixture, *sources, enrolment = paths
        for condition in ("2T-PT", "1T-PT", "2T-AT", "1T-AT"):
            for source in sources:
                input_path = mixture if condition.startswith("2T") else source
                for name, path in (("mix", input_path), ("aux_", enrolment), ("ref", source)):
                    lines[condition, name].append(f"{source.stem} {path}\n")
    for (condition, name), list_lines in lines.items():
        (directory / condition / split).mkdir(parents=True, exist_ok=True)
        (directory / condition / split / f"{name}.txt").write_text("".join(list_lines))


def measure_recogniser(options, _):
    """Measure one epoch of the THCHS-30 recipe."""
    directory, root = options.output / "recogniser", f"data.root={options.spoken}"
    overrides = ["experiment=thchs30", root, "trainer.max_epochs=1", "task.validations=1"]
    label = "An epoch of experiment=thchs30, its test and its report"
    measure_training(directory, label, *overrides)
    metrics = json.loads((directory / "run" / "metrics.json").read_text())
    print(f"  waiting for data: {metrics['train/waiting_s'] / metrics['train/seconds']:.1%}")


def measure_extractor(options, utterances):
    """Measure a short extraction run on two sizes of corpus."""
    for count in (700, 7000):
        rows = [
            (utterance.audio, index % (count // 3), "")
            for index, utterance in enumerate(utterances[:count])
        ]
        directory = options.output / f"extractor{count}"
        data = write_manifest(directory, rows)
        measure_training(directory, f"Extraction from {count} recordings", *SHORT_EXTRACTION, *data)


def measure_trial_lists(options, utterances):
    """Measure a short extraction run on two sizes of trial list."""
    for count in (16_000, 160_000):
        directory = (options.output / f"lists{count}").absolute()
        (directory / "wav").mkdir(parents=True)
        for split, mixture_count in (("tr", count // 8), ("cv", 2), ("tt", 2)):
            write_trial_lists(directory, split, mixture_count, utterances)
        data = ["data=extraction_lists", f"data.root={directory}"]
        measure_training(directory, f"Lists of {count:,} trials", *SHORT_EXTRACTION, *data)


def measure_voices(options, utterances):
    """Measure both TTS tasks on 10 and 100 minutes of speech."""
    for count in (70, 700):
        rows = [
            (utterance.audio, "", re.sub(r"\d", "", utterance.pinyin))
            for utterance in utterances[:count]
        ]
        directory = options.output / f"voice{count}"
        data = write_manifest(directory, rows)
        measure_training(directory, f"Forest voice of {count} sentences", "task=tts_forest", *data)
        neural = ["task=tts_neural", *data, "trainer.max_steps=50", "task.validations=1"]
        neural.append(f"data.cache_dir={directory / 'cache'}")
        measure_training(directory / "neural", f"Neural voice of {count}", *neural)


def measure_prosody(options, _):
    """Measure the prosody task on two sizes of synthetic corpus."""
    for count in (300, 3000):
        directory = options.output / f"prosody{count}"
        PLANTED["write_corpus"](directory / "corpus", count)
        data = ["data=textgrid", f"data.root={directory / 'corpus'}"]
        measure_training(directory, f"Prosody of {count} utterances", "task=prosody_sfc", *data)


PARTS = {
    "recogniser": measure_recogniser,
    "extractor": measure_extractor,
    "lists": measure_trial_lists,
    "voices": measure_voices,
    "prosody": measure_prosody,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spoken", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add_output_option(parser)
    options = parser.parse_args()
    print(describe_machine())
    utterances = read_corpus("thchs30", options.spoken.absolute()).utterances
    for part in options.parts:
        PARTS[part](options, utterances)


if __name__ == "__main__":
    main()
