"""The manual's commands and Python run as they are shown, with only their budgets cut."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from speechlab.cli.app import app
from speechlab.corpora.readers.festvox import read_prompts
from speechlab.corpora.readers.registry import read_corpus
from speechlab.corpora.splits import get_normalised_text
from speechlab.diagnostics import Diagnostics
from speechlab.embedding import loading
from speechlab.text.asr_normaliser import normalise_transcript

CHECKOUT = Path(__file__).parents[2]
# The models that a page takes from other pages.
PAGE_FIXTURES = {
    "README.md": {},
    "docs/recognition.md": {},
    "docs/decoding.md": {"my_run": "trained_asr_run"},
    "docs/identification.md": {},
    "docs/diarization.md": {"my_run": "trained_asr_run", "voices": "identifier_run"},
    "docs/extraction.md": {},
    "docs/recording.md": {},
    "docs/voices.md": {},
    "docs/prosody.md": {},
    "docs/pipelines.md": {
        "my_run": "trained_asr_run",
        "voices": "identifier_run",
        "extractor": "extractor_run",
    },
    "docs/python.md": {},
    "docs/research.md": {},
    "docs/frontends.md": {},
}
# Installing and downloading need a network, and have tests of their own.
SKIPPED_COMMANDS = re.compile(r"make |pip |python\S* -m venv|speechlab download")
SHORT_RUN_OVERRIDES = {
    "asr_wavenet": "data.limit=12 trainer.max_steps=2 model.channels=16 model.stacks=1",
    "speaker_gmm": "data.limit=28 trainer.max_steps=2",
    "speaker_extraction": "data.limit=28 trainer.max_steps=2 model.channels=16 model.stacks=1 "
    "data.batch_size=6 data.val_mixtures=2 data.test_mixtures=1",
    "tts_forest": "model.trees=3 model.filter_steps=3 data.judged_sentences=1",
    "tts_neural": "trainer.max_steps=2 model.channels=16 data.judged_sentences=1",
    "prosody_sfc": "trainer.max_steps=10",
}
SMALLER_ARGUMENTS = {
    "--mixtures 1000 40 100": "--mixtures 4 2 2",
    "2,8,20,70,120,170": "2,8",
    "prompt_0100": "prompt_0005",
    "prompt_0101": "prompt_0006",
    "prompt_0200": "prompt_0010",
    "-n 1000": "-n 10",
    "data.path_root=/corpora": "data.path_root=.",
    "--remove XX": "--remove EM",
    "model.width=96,192": "model.width=8,16",
}
SMALLER_PYTHON_ARGUMENTS = {
    "max_steps=600": "max_steps=2",
    '"task=asr_wavenet"': '"task=asr_wavenet", "data.limit=12"',
}


def read_code_blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (CHECKOUT / page).read_text(encoding="utf-8"))


def parse_commands(block):
    for original, smaller in SMALLER_ARGUMENTS.items():
        block = block.replace(original, smaller)
    block = re.sub(r"python (train|evaluate)\.py", r"speechlab \1", block.replace("\\\n", ""))
    return [
        shlex.split(line, comments=True)
        for line in block.splitlines()
        if not SKIPPED_COMMANDS.match(line)
    ]


def run_python_block(block, namespace):
    """Run `block`, or save it if its first line names a file."""
    if match := re.match(r"# (\w+\.py)\n", block):
        Path(match[1]).write_text(block, encoding="utf-8")
        return
    for original, smaller in SMALLER_PYTHON_ARGUMENTS.items():
        block = block.replace(original, smaller)
    exec(block, namespace)


def read_tree(path):
    return {p.name: read_tree(p) for p in path.iterdir()} if path.is_dir() else path.read_bytes()


def read_piped_input(arguments):
    if arguments[0] == "cat":
        return Path(arguments[1]).read_bytes()
    assert arguments[0] == "arecord"
    return soundfile.read("talk.wav", dtype="int16")[0].tobytes()


def write_take(take, first, last):
    """Write the recording of prompts `first` to `last` that `voice split` reads."""
    utterances = {
        get_normalised_text(u): u for u in read_corpus("demo", language="swahili").utterances
    }
    prompts = read_prompts(Diagnostics(), Path("my_voice/etc/txt.done.data"), "utf-8")[first:last]
    waveforms = (utterances[normalise_transcript(prompt.text)].read(16000) for prompt in prompts)
    samples = np.concatenate([np.pad(waveform, 8000) for waveform in waveforms])
    soundfile.write(take, samples, 16000, format="WAV")


def run_command(arguments):
    stdin = None
    if "|" in arguments:
        stdin, arguments = read_piped_input(arguments), arguments[arguments.index("|") + 1 :]
    program, *arguments = arguments[: arguments.index(">")] if ">" in arguments else arguments
    assert program == "speechlab"
    if arguments[0] == "train":
        task = re.search(r"task=(\w+)|$", " ".join(arguments))[1] or "asr_wavenet"
        overrides = [*SHORT_RUN_OVERRIDES[task].split(), "task.validations=1"]
        if "model=custom" in arguments:
            overrides = [override for override in overrides if not override.startswith("model.")]
        arguments += [*overrides, "logger.mode=disabled"]
    if arguments[:2] == ["voice", "split"]:
        write_take(arguments[2], *((5, 10) if "--first" in arguments else (0, 5)))
    result = CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, f"{shlex.join(arguments)}\n{result.output}"
    if "-o" in arguments:
        assert Path(arguments[arguments.index("-o") + 1]).exists()
    if arguments[0] in ("train", "evaluate"):
        assert Path(re.findall(r"(?i)report: (.*)", result.stdout)[-1]).exists()


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if page == "README.md" else pytest.mark.integration)
        for page in PAGE_FIXTURES
    ],
)
def test_page_examples_run_in_order(
    page, example_inputs, whisper_directory, embedding_model_path, request, tmp_path, monkeypatch
):
    shutil.copytree(example_inputs, tmp_path, dirs_exist_ok=True)
    for name, fixture in PAGE_FIXTURES[page].items():
        (tmp_path / name).symlink_to(request.getfixturevalue(fixture))
    shutil.copytree(whisper_directory, tmp_path / "openai/whisper-base")  # instead of a download
    monkeypatch.setattr(loading, "_download_model", lambda _: embedding_model_path.read_bytes())
    if page == "docs/recording.md":  # which begins with no corpus
        shutil.rmtree(tmp_path / "my_voice")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    examples = [
        (language, block)
        for language, block in read_code_blocks(page)
        if language in ("sh", "python")
    ]
    assert examples
    namespace = {}
    for language, block in examples:
        if language == "python":
            run_python_block(block, namespace)
        for arguments in parse_commands(block) if language == "sh" else []:
            run_command(arguments)
    for corpus in example_inputs.iterdir() if page != "docs/recording.md" else []:
        if corpus.name != "data":  # which holds the cache
            assert read_tree(tmp_path / corpus.name) == read_tree(corpus), "A user's file changed."


@pytest.mark.integration
def test_plugin_task_installs_trains_and_reloads(demo_utterances, tmp_path):
    for language, block in read_code_blocks("docs/new-task.md"):
        if language != "sh":
            name, _, text = block.removeprefix("# ").partition("\n")
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel"]
    subprocess.run(build, cwd=tmp_path, check=True)
    shutil.unpack_archive(next(tmp_path.glob("dist/*.whl")), tmp_path / "site", "zip")
    (empty := tmp_path / "empty").mkdir()
    paths = filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")])
    process_options = {"cwd": empty, "env": os.environ | {"PYTHONPATH": os.pathsep.join(paths)}}
    for arguments in parse_commands(dict(read_code_blocks("docs/new-task.md"))["sh"]):
        subprocess.run([sys.executable, "-m", *arguments], check=True, **process_options)
    trained_accuracy, evaluated_accuracy = (
        json.loads(path.read_text())["test/accuracy"]
        for path in (empty / "first/metrics.json", *empty.glob("outputs/evaluate/*/metrics.json"))
    )
    assert trained_accuracy == evaluated_accuracy > 0.8
    script = "import speechlab, sys; print(speechlab.load('first').classify(sys.argv[1]))"
    prediction = subprocess.check_output(
        [sys.executable, "-c", script, demo_utterances[0].audio], text=True, **process_options
    )
    assert prediction.strip() == demo_utterances[0].sex

    settings = tmp_path / "site/voice_sex/conf/task/voice_sex.yaml"
    settings.write_text(settings.read_text().partition("\n")[2])
    train = [sys.executable, "-m", "speechlab", "train", "task=voice_sex"]
    assert (
        b"@package"
        in subprocess.run(train, capture_output=True, check=False, **process_options).stderr
    )
    shutil.rmtree(tmp_path / "site/voice_sex")
    assert (
        b"imported"
        in subprocess.run(train, capture_output=True, check=False, **process_options).stderr
    )


def test_links_and_anchors_resolve():
    for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"
