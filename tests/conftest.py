import json
import os
from itertools import groupby
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from filelock import FileLock

from speechlab.cli.launch import hydra_main
from speechlab.corpora.readers.registry import read_corpus

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
TINY_ASR_OVERRIDES = [
    "data.units=chars",
    "data.lm_order=0",
    "model.channels=16",
    "model.front_channels=4",
    "model.stacks=1",
    "data.batch_s=8",
]
FAST_VOICE_OVERRIDES = ["model.filter_steps=3", "data.judged_sentences=0"]
# A run of each task that takes seconds, and is long enough to save more than once.
SMALL_RUN_OVERRIDES = {
    "asr_wavenet": [
        *TINY_ASR_OVERRIDES,
        "data.limit=24",
        "trainer.max_steps=60",
        "task.validations=4",
    ],
    "speaker_extraction": [
        *("data.sample_rate=8000", "data.limit=28", "model.channels=16", "model.stacks=1"),
        *("data.batch_size=6", "data.crop_s=0.6", "data.val_mixtures=2", "data.test_mixtures=1"),
        *("trainer.max_steps=45", "task.validations=3"),
    ],
    "speaker_gmm": [
        *("model=gmm_plain", "model.n_components=4", "data.limit=42", "optimizer.tolerance=0"),
        *("trainer.max_steps=30", "task.validations=3"),
    ],
    "tts_forest": ["data.limit=14", "model.trees=3", *FAST_VOICE_OVERRIDES],
    "tts_neural": [
        *("data.limit=14", "model.channels=16", "model.frame_channels=16", "data.batch_s=8"),
        *("trainer.max_steps=60", "task.validations=3", *FAST_VOICE_OVERRIDES),
    ],
    "prosody_sfc": [
        "data.language=swahili",
        "data.limit=24",
        "trainer.max_steps=120",
        "task.validations=4",
    ],
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the tests by file, so that one xdist worker builds each trained fixture."""
    for item in items:
        group = "asr_demo" if "trained_asr_run" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def small_overrides():
    """A function from a task name to the overrides of a small run."""
    return lambda task: [f"task={task}", *SMALL_RUN_OVERRIDES[task]]


@pytest.fixture(params=SMALL_RUN_OVERRIDES)
def task(request):
    return request.param


@pytest.fixture
def shared_data_directory():
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("needs the real corpora in ../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """A temporary working directory for runs and caches, and no `WANDB_*` variables."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("work"))
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def demo_utterances():
    return read_corpus("demo").utterances


@pytest.fixture(scope="session")
def train_once(tmp_path_factory):
    """A function that trains a named run once for all xdist workers, and returns its directory."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def train_shared_run(name, *overrides):
        run_directory = root / name / "run"
        with FileLock(root / f"{name}.lock"):
            if not (run_directory / "metrics.json").exists():
                hydra_main.launch_training([*overrides, f"hydra.run.dir={run_directory}"])
        return run_directory

    return train_shared_run


@pytest.fixture(scope="session")
def trained_asr_run(train_once):
    """The run directory of the README's demo, with default settings."""
    return train_once("asr_demo", "task=asr_wavenet")


@pytest.fixture(scope="session")
def trained_extractor_run(train_once):
    """The run directory and metrics of an extractor that separates the demo's speakers."""
    overrides = ["task=speaker_extraction", "data.sample_rate=8000", "logger.mode=disabled"]
    overrides += ["model.stacks=1", "model.channels=96", "data.crop_s=1.5", "trainer.max_steps=450"]
    overrides += ["task.validations=1", "data.val_mixtures=12", "data.test_mixtures=12"]
    run_directory = train_once("extractor", *overrides)
    return run_directory, json.loads((run_directory / "metrics.json").read_text())


@pytest.fixture(scope="session")
def whisper_directory(tmp_path_factory):
    """A tiny Whisper model with random weights and a model card, as `transformers` saves it."""
    import torch
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    sizes = {"d_model": 32, "encoder_layers": 3, "decoder_layers": 1, "init_std": 0.1}
    for part in ("encoder", "decoder"):
        sizes |= {f"{part}_attention_heads": 2, f"{part}_ffn_dim": 64}
    directory = tmp_path_factory.mktemp("whisper")
    torch.manual_seed(0)
    WhisperForConditionalGeneration(WhisperConfig(**sizes)).save_pretrained(directory)
    (directory / "README.md").write_text("---\nlicense: mit\n---\nA test model.")
    return directory


@pytest.fixture(scope="session")
def embedding_model_path(tmp_path_factory, demo_utterances):
    """A small speaker embedding model: pooled random features, then an LDA of demo speakers."""
    import onnx
    import torch
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    from speechlab.embedding.fbank import KaldiFbank

    fbank, projection = KaldiFbank(), np.random.default_rng(0).normal(0, 0.1, (80, 192))
    pooled, labels = [], []
    for speaker, utterances in groupby(demo_utterances, lambda utterance: utterance.speaker):
        samples = np.concatenate([utterance.read(16000) for utterance in [*utterances][:8]])
        features = fbank(torch.from_numpy(samples)).unfold(0, 148, 25).mT
        features = features - features.mean(1, keepdim=True)
        pooled += (features @ torch.tensor(projection).float()).tanh().mean(1).tolist()
        labels += [speaker] * len(features)
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.01).fit(pooled, labels)
    directions = lda.scalings_[:, :64]
    weights = {"p": projection, "mean": np.mean(pooled, 0), "directions": directions}
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13], metadata_props: ["normalize_samples" : "1"]>
        embed (float[batch, frames, 80] x) => (float[batch, 64] embedding) {
            projected = MatMul(x, p)
            hidden = Tanh(projected)
            pooled = ReduceMean<axes = [1], keepdims = 0>(hidden)
            centred = Sub(pooled, mean)
            embedding = MatMul(centred, directions)
        }""")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()
    )
    path = tmp_path_factory.mktemp("embedding") / "speakers.onnx"
    onnx.save(model, path)
    return path


@pytest.fixture
def tiny_overrides():
    """Overrides for a run of a second or two."""
    return [
        "task=asr_wavenet",
        "data.limit=16",
        "logger.mode=disabled",
        "task.validations=2",
        *TINY_ASR_OVERRIDES,
    ]


@pytest.fixture
def train_tiny_recogniser(tmp_path, tiny_overrides):
    """A function that trains a tiny recogniser, and returns its run directory and metrics."""

    def train_run(*overrides, name="run"):
        run_directory = tmp_path / name
        has_budget = any(override.startswith("trainer.max_") for override in overrides)
        steps = [] if has_budget else ["trainer.max_steps=4"]
        hydra_main.launch_training(
            [*tiny_overrides, *steps, *overrides, f"hydra.run.dir={run_directory}"]
        )
        return run_directory, json.loads((run_directory / "metrics.json").read_text())

    return train_run


@pytest.fixture
def write_audio():
    """Write samples (a short tone, if none are given) through libsndfile or, by `codec`, FFmpeg."""

    def write_file(
        path, samples=None, rate=16000, codec=None, container=None, options=None, **kwargs
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        if samples is None:
            samples = 0.3 * np.sin(np.arange(rate) * 2 * np.pi * 440 / rate)
        if codec is None:
            soundfile.write(path, samples, rate, format=container, **kwargs)
            return path
        with av.open(str(path), "w", format=container, options=options or {}) as file:
            stream = file.add_stream(codec, rate=rate, layout="mono")
            frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], "flt", "mono")
            frame.sample_rate, frame.pts = rate, 0
            file.mux(stream.encode(frame) + stream.encode(None))
        return path

    return write_file


@pytest.fixture(scope="session")
def format_1_directory():
    """The directory of checkpoints and runs that were saved in format 1."""
    return Path(__file__).parent / "fixtures" / "format1"
