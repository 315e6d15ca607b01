"""Time every command and every Python entry point, on a small and a large input.

python benchmarks/speed.py --data DIR --runs DIR [--only WORD...]

`--data` holds thchs30, aishell1, librispeech, arctic_slt and sfc. `--runs` holds a run directory
named after each task, and `streaming`. The recogniser and the prosody model are Mandarin, and the
TTS voices English. Each row is timed once.
"""

import argparse
import itertools
import shutil
import subprocess
from pathlib import Path

import numpy as np
import soundfile
from common import add_output_option, describe_machine, measure_time
from resource_usage import SPEECHLAB, measure_command

import speechlab
from speechlab.corpora.readers.festvox import format_prompt_lines
from speechlab.corpora.readers.registry import read_corpus

SAMPLE_RATE = 16000


class Inputs:
    """The benchmark's inputs, derived from the corpora in `data` and written to `directory`."""

    def __init__(self, data, directory):
        self.directory = directory
        directory.mkdir(parents=True)
        mandarin = read_corpus("aishell", data / "aishell1").utterances
        english = read_corpus("librispeech", data / "librispeech").utterances
        self.tts_utterances = read_corpus("festvox", data / "arctic_slt").utterances[300:]
        self.clip, self.clip_text = mandarin[-1].audio, mandarin[-1].text
        self.clips = [utterance.audio for utterance in mandarin[:200]]
        self.long_audio = self._write_concatenation("long", mandarin[:125])  # ten minutes
        self.long_audio.with_suffix(".txt").write_text(
            "".join(u.text for u in mandarin[:125]), "utf-8"
        )
        self.long_samples = soundfile.read(self.long_audio, dtype="int16")[0]
        self.enrolment_paths = [u.audio for u in english if u.speaker == english[-1].speaker]
        self.long_text = " ".join(
            u.text for u in self.tts_utterances if not any(map(str.isdigit, u.text))
        )
        self.lm_text = data / "aishell1" / "lm_text.txt"
        self.long_text_path = directory / "long_text.txt"
        self.long_text_path.write_text(self.long_text, encoding="utf-8")
        self.prompt_pool_path = directory / "prompt_pool.txt"
        self.prompt_pool_path.write_text(
            "\n".join(f"{u.text.capitalize()}." for u in english if u.text) * 50, "utf-8"
        )
        self.clip_text_path = directory / "line.txt"
        self.clip_text_path.write_text(self.clip_text, encoding="utf-8")
        self.corpora = [self._write_corpus(count) for count in (20, 200)]
        self.takes = [
            self._write_concatenation(f"take{n}", self.tts_utterances[:n], pause_s=0.7)
            for n in (20, 200)
        ]
        self.sfc = data / "sfc" / "mandarin"
        self.textgrid = min(self.sfc.glob("*.TextGrid"))
        self.librispeech_root = data / "librispeech"

    def _write_concatenation(self, name, utterances, pause_s=0):
        waveforms = [
            np.pad(u.read(SAMPLE_RATE), (0, round(pause_s * SAMPLE_RATE))) for u in utterances
        ]
        soundfile.write(self.directory / f"{name}.flac", np.concatenate(waveforms), SAMPLE_RATE)
        return self.directory / f"{name}.flac"

    def _write_corpus(self, count):
        root = self.directory / f"corpus{count}"
        (root / "wav").mkdir(parents=True)
        for utterance in self.tts_utterances[:count]:
            shutil.copyfile(utterance.audio, root / "wav" / utterance.audio.name)
            (root / "wav" / f"{utterance.id}.txt").write_text(utterance.text, encoding="utf-8")
        lines = format_prompt_lines(
            (utterance.id, utterance.text) for utterance in self.tts_utterances[:count]
        )
        (root / "txt.done.data").write_text("".join(lines), encoding="utf-8")
        return root


def generate_command_cases(inputs, runs_directory, make_path):
    """Yield a label and an argument list for each input. `make_path` returns an unused path."""
    asr, gmm, extractor = (
        runs_directory / n for n in ("asr_wavenet", "speaker_gmm", "speaker_extraction")
    )
    speaker, enrolment = speechlab.load(gmm).speakers[0], inputs.enrolment_paths[0]
    recordings = (inputs.clip, inputs.long_audio)
    yield "--help", [["--help"]]
    yield "train --help", [["train", "--help"]]
    yield "a mistyped option", [["transcribe", asr, inputs.clip, "--fromat", "srt"]]
    yield "a mistyped key", [["train", "task=asr_wavenet", "trainer.max_step=1"]]
    yield "a mistyped data.root", [["train", "task=asr_wavenet", "data=an4", "data.root=corpsu"]]
    yield "a mistyped checkpoint", [["transcribe", "bset.ckpt", inputs.clip]]
    yield "transcribe", [["transcribe", asr, path] for path in recordings]
    yield (
        "transcribe --speakers",
        [["transcribe", asr, path, "--speakers", gmm] for path in recordings],
    )
    extraction_options = ["--extractor", extractor, "--enrolment", inputs.clips[0]]
    yield (
        "transcribe --extractor",
        [["transcribe", asr, path, *extraction_options] for path in recordings],
    )
    yield (
        "align",
        [["align", asr, inputs.clip, inputs.clip_text_path], ["align", asr, inputs.long_audio]],
    )
    yield (
        "lm",
        [
            ["lm", t, "-o", make_path(".arpa"), "--language", "zh"]
            for t in (inputs.clip_text_path, inputs.lm_text)
        ],
    )
    yield "identify", [["identify", gmm, inputs.clip], ["identify", gmm, *inputs.clips]]
    yield "identify --segments", [["identify", gmm, path, "--segments"] for path in recordings]
    yield "verify", [["verify", gmm, speaker, inputs.clip], ["verify", gmm, speaker, *inputs.clips]]
    yield (
        "enroll",
        [
            ["enroll", gmm, "new", *a, "-o", make_path(".ckpt")]
            for a in (inputs.enrolment_paths[:3], [inputs.long_audio])
        ],
    )
    yield "remove", [["remove", gmm, speaker, "-o", make_path(".ckpt")]]
    yield (
        "extract",
        [
            ["extract", extractor, path, "-e", enrolment, "-o", make_path(".wav")]
            for path in recordings
        ],
    )
    simulate = ["simulate", inputs.librispeech_root, "--data", "librispeech", "--mixtures"]
    yield "simulate", [[*simulate, count, 2, 2, "-o", make_path()] for count in (2, 200)]
    for task in ("tts_forest", "tts_neural"):
        texts = (["A short sentence."], ["--file", inputs.long_text_path])
        yield (
            f"speak, {task}",
            [["speak", runs_directory / task, *t, "-o", make_path(".wav")] for t in texts],
        )
    yield (
        "voice prompts",
        [
            ["voice", "prompts", t, "-o", make_path()]
            for t in (inputs.long_text_path, inputs.prompt_pool_path)
        ],
    )
    pairs = zip(inputs.takes, inputs.corpora, strict=True)
    yield (
        "voice split",
        [["voice", "split", take, corpus, "-o", make_path()] for take, corpus in pairs],
    )
    yield (
        "voice prepare",
        [["voice", "prepare", corpus, "-o", make_path()] for corpus in inputs.corpora],
    )
    yield "voice check", [["voice", "check", corpus] for corpus in inputs.corpora]
    yield (
        "voice rank",
        [
            ["voice", "rank", c, "-o", make_path(), "--cache-dir", make_path()]
            for c in inputs.corpora
        ],
    )
    yield "annotate", [["annotate", corpus / "wav", "-o", make_path()] for corpus in inputs.corpora]
    yield (
        "decompose",
        [["decompose", runs_directory / "prosody_sfc", inputs.textgrid, "-o", make_path()]],
    )
    evaluate = ["evaluate", f"ckpt={asr}", f"data.cache_dir={make_path()}"]
    yield (
        "evaluate",
        [[*evaluate, f"data.limit={n}", f"hydra.run.dir={make_path()}"] for n in (1, 64)],
    )
    for task in ("asr_wavenet", "speaker_gmm", "speaker_extraction", "tts_neural"):
        yield f"export, {task}", [["export", runs_directory / task, "-o", make_path()]]


def generate_api_cases(inputs, runs_directory):
    """Yield a label, a function, and the arguments to call it with in turn."""
    names = ("asr_wavenet", "streaming", "speaker_gmm", "speaker_extraction", "prosody_sfc")
    asr, streaming, gmm, extractor, prosody = (
        speechlab.load(runs_directory / name) for name in names
    )
    recordings, path_lists = (inputs.clip, inputs.long_audio), (inputs.clips[:1], inputs.clips)
    texts = {
        inputs.clip: inputs.clip_text,
        inputs.long_audio: inputs.long_audio.with_suffix(".txt").read_text("utf-8"),
    }

    def transcribe_stream(seconds):
        stream = streaming.stream(SAMPLE_RATE)
        for block in np.array_split(inputs.long_samples[: seconds * SAMPLE_RATE], 10 * seconds):
            stream.feed(block)
        return stream.finish()

    yield "load", speechlab.load, (runs_directory / "prosody_sfc", runs_directory / "tts_forest")
    yield ".transcribe", asr.transcribe, recordings
    yield ".transcribe_many", lambda paths: [*asr.transcribe_many(paths)], path_lists
    yield ".align", lambda path: asr.align(path, texts[path]), recordings
    yield ".stream", transcribe_stream, (5, len(inputs.long_samples) // SAMPLE_RATE)
    yield ".identify", gmm.identify, recordings
    yield ".identify_many", lambda paths: [*gmm.identify_many(paths)], path_lists
    yield ".verify", lambda path: gmm.verify(gmm.speakers[0], path), recordings
    yield ".segments", gmm.segments, recordings
    yield (
        ".enroll",
        lambda a: gmm.enroll("new", a, replace=True),
        (inputs.enrolment_paths[:3], inputs.long_audio),
    )
    yield (
        ".extract",
        lambda path: extractor.extract(path, inputs.enrolment_paths[0]).samples,
        recordings,
    )
    for task in ("tts_forest", "tts_neural"):
        yield (
            f".speak, {task}",
            speechlab.load(runs_directory / task).speak,
            ("A short one.", inputs.long_text),
        )
    yield ".decompose", prosody.decompose, (inputs.textgrid,)
    yield ".table", prosody.table, (inputs.textgrid, inputs.sfc)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--data", "--runs"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        help="time only the rows whose label contains one of these",
    )
    add_output_option(parser)
    options = parser.parse_args()
    inputs, path_indices = Inputs(options.data, options.output / "inputs"), itertools.count()

    def is_selected(label):
        return any(word in label for word in options.only)

    def time_command(arguments, **streams):
        reports_problems = label in ("voice check", "voice split", "voice prepare", "annotate")
        statuses = (1, 2) if "mistyped" in label else (0, 1) if reports_problems else (0,)
        redirections = {"stdout": subprocess.DEVNULL, **streams}
        usage = measure_command([*SPEECHLAB, *arguments], 60, statuses, **redirections)
        return f"{usage.seconds:.2f}"

    print(describe_machine())
    rows = generate_command_cases(
        inputs, options.runs, lambda suffix="": options.output / f"{next(path_indices)}{suffix}"
    )
    for label, argument_lists in rows:
        if is_selected(label):
            print(f"| `{label}` |", " | ".join(map(time_command, argument_lists)), "|", flush=True)
    if is_selected(label := "stream"):
        cells = []
        for samples in (inputs.long_samples[: 5 * SAMPLE_RATE], inputs.long_samples):
            samples.tofile(options.output / "raw")
            with (options.output / "raw").open("rb") as raw:
                cells.append(time_command(["stream", options.runs / "streaming"], stdin=raw))
        print("| `stream` |", " | ".join(cells), "|", flush=True)
    for label, function, values in generate_api_cases(inputs, options.runs):
        if is_selected(label):
            function(values[0])  # a warm-up call, to exclude import time
            cells = (
                f"{measure_time(lambda x=x, function=function: function(x))[1]:.3f}" for x in values
            )
            print(f"| `{label}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
