import io
import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import speechlab
from speechlab.asr.models.incremental import IncrementalWaveNet
from speechlab.asr.predictor import Recogniser
from speechlab.audio.io import read_audio
from speechlab.cli.app import app
from speechlab.cli.launch import hydra_main
from speechlab.files import get_bundled_path


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("streaming") / "run"
    overrides = ["task=asr_wavenet", "data.language=swahili", "model=wavenet_streaming"]
    overrides += ["model.stacks=2", "data.batch_s=16", "trainer.max_steps=350"]
    overrides += ["task.validations=1", "logger.mode=disabled"]
    hydra_main.launch_training([*overrides, f"hydra.run.dir={directory}"])
    return directory


@pytest.fixture(scope="module")
def recogniser(run_directory):
    return speechlab.load(run_directory)


@pytest.fixture
def untrained_recogniser():
    """A randomly initialised streaming model with no blank prior, so that it emits tokens."""
    torch.manual_seed(0)
    model = Recogniser(
        symbols=list("abcdefgh"),
        units="phones",
        upper_case=False,
        sample_rate=16000,
        n_mels=80,
        n_mfcc=None,
        front_channels=8,
        subsampling=4,
        channels=32,
        kernel_size=3,
        dilations=[1, 2, 4],
        stacks=2,
        dropout=0.0,
        classic_blocks=False,
        blocks_ahead=2,
    )
    torch.nn.init.zeros_(model.network.output.bias)
    return model.eval()


def concatenate_recordings(count, sample_rate):
    paths = sorted((get_bundled_path("data/demo") / "swahili" / "sw01").iterdir())[:count]
    return np.concatenate([read_audio(path, sample_rate) for path in paths])


def test_greedy_pcm_stream_matches_offline_tokens(untrained_recogniser):
    pcm = (concatenate_recordings(6, 16000) * 32767).astype("<i2")
    stream = untrained_recogniser.stream()
    partial_texts = list(stream.feed_pcm(io.BytesIO(pcm.tobytes())))
    final_text = stream.finish().text
    assert final_text == untrained_recogniser.transcribe(pcm, 16000).text
    assert stream.committed_text
    assert all(final_text.startswith(text) for text in partial_texts)


@pytest.mark.slow
def test_streaming_model_trains_to_cer_below_20_percent(run_directory):
    assert json.loads((run_directory / "metrics.json").read_text())["test/cer"] < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample_rate", "chunk_size", "greedy", "recording_count"),
    [(16000, 1600, False, 3), (16000, 777, True, 25), (44100, 4410, False, 3)],
)
def test_stream_matches_offline_transcript(
    recogniser, sample_rate, chunk_size, greedy, recording_count
):
    samples = concatenate_recordings(recording_count, sample_rate)
    expected = recogniser.transcribe(samples, sample_rate, greedy=greedy)
    stream = recogniser.stream(sample_rate, greedy=greedy)
    partial_texts = [
        stream.feed(samples[start : start + chunk_size])
        for start in range(0, len(samples), chunk_size)
    ]
    assert stream.finish().text == expected.text
    assert len(partial_texts[len(partial_texts) // 2].split()) >= len(expected.words) // 3 > 0


@pytest.mark.slow
def test_stream_command_matches_offline_transcript(run_directory, recogniser):
    pcm = (concatenate_recordings(3, 44100) * 32767).astype("<i2")
    arguments = ["stream", str(run_directory), "--sample-rate", "44100"]
    result = CliRunner().invoke(app, arguments, input=pcm.tobytes())
    assert result.stdout.strip() == recogniser.transcribe(pcm, 44100).text


@pytest.mark.slow
@pytest.mark.parametrize("greedy", [False, True])
def test_long_stream_commits_early_words_without_deletions(recogniser, greedy):
    samples = np.concatenate([np.tile(concatenate_recordings(25, 16000), 3), np.zeros(16000)])
    stream = recogniser.stream(greedy=greedy)
    partial_words = [stream.feed(chunk) for chunk in np.array_split(samples, 300)][-1].split()
    final_words = stream.finish().text.split()
    assert len(stream.committed_text.split()) > len(final_words) / 2
    assert partial_words[: len(final_words) - 2] == final_words[:-2]


def test_network_output_is_independent_of_audio_beyond_look_ahead(untrained_recogniser):
    recogniser = untrained_recogniser
    samples = torch.randn(16000, generator=torch.Generator().manual_seed(0))
    prefix_length = round(16000 * (0.4 + recogniser.look_ahead_s))
    truncated = torch.cat([samples[:prefix_length], torch.zeros(8000)])
    with torch.no_grad():
        expected, actual = (
            IncrementalWaveNet(recogniser.network)(recogniser.log_mel(waveform), is_last=True)
            for waveform in (samples, truncated)
        )
    assert recogniser.look_ahead_s == pytest.approx(0.146)
    torch.testing.assert_close(actual[:10], expected[:10], atol=1e-4, rtol=0)
    assert not torch.allclose(actual[10], expected[10], atol=1e-3)
