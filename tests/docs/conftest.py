"""The files that the manual's examples name, made from the demo corpus."""

import csv
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from speechlab.audio.augmentation.synthetic import sample_impulse_response
from speechlab.cli.commands.extraction import simulate_lists
from speechlab.cli.launch import hydra_main
from speechlab.corpora.readers.festvox import format_prompt_lines
from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.splits import get_normalised_text
from speechlab.extraction.data.simulation import group_by_speaker

SAMPLE_RATE = 16000
PLANTED_CORPUS_SCRIPT = Path(__file__).parents[2] / "scripts" / "make_planted_corpus.py"


def write_input(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif isinstance(content, Path):  # the format is detected from its content, whatever its suffix
        shutil.copyfile(content, path)
    else:
        soundfile.write(path, content, SAMPLE_RATE, format="WAV")


def concatenate_audio(utterances, pause_s=0.3):
    return np.concatenate(
        [np.pad(u.read(SAMPLE_RATE), (0, round(pause_s * SAMPLE_RATE))) for u in utterances]
    )


def write_recognition_inputs(root, demo_utterances):
    selected = [
        u for utterances in group_by_speaker(demo_utterances).values() for u in utterances[:3]
    ]
    with (root / "corpus.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(u.audio, u.text, u.speaker) for u in selected]
        csv.writer(file).writerows([("audio", "text", "speaker"), *rows])
    for u in selected:
        part = {"val": "dev"}.get(u.split, u.split)
        write_input(root / "data_thchs30" / part / u.audio.name, u.audio)
        write_input(root / "data_thchs30" / part / f"{u.id}.wav.trn", f"{u.text}\n{u.pinyin}\n")
        write_input(root / "data_aishell" / "wav" / part / u.speaker / u.audio.name, u.audio)
        write_input(root / "data" / "an4" / "wav" / u.speaker / u.audio.name, u.audio)
    lines = "".join(f"{u.id} {u.text}\n" for u in selected)
    write_input(root / "data_aishell" / "transcript" / "aishell_transcript.txt", lines)
    for name, utterances in (("train", selected[:-6]), ("test", selected[-6:])):
        lines = "".join(f"{u.pinyin} ({u.id})\n" for u in utterances)
        write_input(root / "data" / "an4" / "etc" / f"an4_{name}.transcription", lines)
    write_input(root / "news.txt", "\n".join(u.text for u in demo_utterances[100:130]))
    for name in ("talk.wav", "talk.m4a", "new_recording.m4a", "call.m4a", "recordings/one.wav"):
        write_input(root / name, demo_utterances[0].read(SAMPLE_RATE))
    write_input(root / "talk.txt", demo_utterances[0].text)
    for u in demo_utterances[:12]:
        write_input(root / "readings" / u.audio.name, u.audio)
        write_input(root / "readings" / f"{u.id}.txt", u.text)
    rng = np.random.default_rng(0)
    write_input(root / "noises" / "hiss.wav", rng.normal(0, 0.1, SAMPLE_RATE))
    write_input(root / "rooms" / "hall.wav", sample_impulse_response(rng, SAMPLE_RATE))


def write_speaker_inputs(root, demo_utterances):
    speakers = list(group_by_speaker(demo_utterances).values())
    for index, (name, utterances) in enumerate(zip(("ana", "cy", "di"), speakers, strict=False)):
        for take, u in enumerate(utterances[:8]):
            write_input(root / "people" / name / u.audio.name, u.audio)
            write_input(root / "wsj0" / f"01{index}" / f"01{index}a010{take}.opus", u.audio)
    write_input(root / "ana.wav", concatenate_audio(speakers[0][8:11]))
    write_input(root / "bo1.wav", concatenate_audio(speakers[3][:3]))
    write_input(root / "bo2.wav", concatenate_audio(speakers[3][3:6]))
    for name in ("meeting.wav", "meeting.m4a"):
        write_input(root / name, concatenate_audio([*speakers[0][11:13], *speakers[1][11:13]]))
    for part in ("tr", "tt"):
        write_input(
            root / f"mix_2_spk_{part}.txt", "010a0100 1 011a0100 -1\n012a0100 2 010a0101 -2\n"
        )
    simulate_lists(root / "wsj0", root / "published_lists", recipe=[root / "mix_2_spk_tt.txt"])


def write_voice_inputs(root, swahili):
    for u in swahili[:30]:
        write_input(root / "my_voice" / "wav" / u.audio.name, u.audio)
    lines = format_prompt_lines((u.id, u.text) for u in swahili[:30])
    write_input(root / "my_voice" / "txt.done.data", "".join(lines))
    write_input(root / "book.txt", " ".join(u.text for u in swahili[:3]))
    write_input(
        root / "raw.txt", "\n".join(get_normalised_text(u).capitalize() + "." for u in swahili)
    )


@pytest.fixture(scope="session")
def example_inputs(tmp_path_factory, demo_utterances):
    root = tmp_path_factory.mktemp("inputs")
    write_recognition_inputs(root, demo_utterances)
    write_speaker_inputs(root, demo_utterances)
    write_voice_inputs(root, read_corpus("demo", language="swahili").utterances)
    runpy.run_path(str(PLANTED_CORPUS_SCRIPT))["write_corpus"](root / "my_corpus", 30)
    textgrid = next(
        path
        for path in sorted((root / "my_corpus").glob("*.TextGrid"))
        if '"DG"' in path.read_text()
    )
    for suffix in (".TextGrid", ".PitchTier"):
        textgrid.with_suffix(suffix).rename(textgrid.with_name(f"sentence1{suffix}"))
    write_input(root / "my_corpus" / "sentence1.wav", concatenate_audio(demo_utterances[:3]))
    return root


@pytest.fixture(scope="session")
def extractor_run(tmp_path_factory, format_1_directory):
    run_directory = tmp_path_factory.mktemp("extractor")
    shutil.copy(format_1_directory / "extraction.ckpt", run_directory / "best.ckpt")
    return run_directory


@pytest.fixture(scope="session")
def identifier_run(tmp_path_factory, example_inputs, small_overrides):
    run_directory = tmp_path_factory.mktemp("identifier") / "run"
    data = ["data=folders", f"data.root={example_inputs / 'people'}", "logger.mode=disabled"]
    hydra_main.launch_training(
        [*small_overrides("speaker_gmm"), *data, f"hydra.run.dir={run_directory}"]
    )
    return run_directory
