import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import speechlab
from speechlab import SpeechlabError
from speechlab.asr.models.custom import CustomAcousticModel
from speechlab.asr.predictor import Recogniser
from speechlab.cli.app import app
from speechlab.core.checkpoint import Checkpoint
from speechlab.core.custom_network import build_network, find_required_modules
from speechlab.core.model_export import export_checkpoint
from speechlab.core.tasks import find_task
from speechlab.extraction.models.custom import CustomSeparator
from speechlab.extraction.predictor import Extractor
from speechlab.training.predictor_factory import build_predictor, load_predictor

CONFORMER = {
    "_target_": "torchaudio.models.Conformer",
    "input_dim": 80,
    "num_heads": 4,
    "ffn_dim": 16,
    "num_layers": 1,
    "depthwise_conv_kernel_size": 15,
}
CONV_TASNET = {
    "_target_": "torchaudio.models.ConvTasNet",
    "enc_num_feats": 8,
    "msk_num_feats": 8,
    "msk_num_hidden_feats": 8,
    "msk_num_layers": 2,
    "msk_num_stacks": 1,
}
DATA_SETTINGS = {"symbols": list("ab"), "units": "chars", "upper_case": False, "sample_rate": 16000}
MODULE_SOURCE = """
from pathlib import Path
from torch import nn

Path(__file__).with_name("imported").touch()

class Net(nn.Linear):
    def forward(self, features, lengths):
        return super().forward(features), lengths
"""


class StridedEncoder(nn.Conv1d):
    """An unpadded convolution whose output is the first feature at the centre of its kernel."""

    def __init__(self, stride, kernel_size, input_size=80):
        super().__init__(input_size, 1, kernel_size, stride, bias=False)
        nn.init.zeros_(self.weight)
        nn.init.ones_(self.weight[0, 0, kernel_size // 2])

    def forward(self, features, lengths):
        lengths = (lengths - self.kernel_size[0]) // self.stride[0] + 1
        return super().forward(features.mT).mT, lengths


class InvalidEncoder(nn.Module):
    def __init__(self, defect):
        super().__init__()
        self.defect = defect

    def forward(self, features, lengths):
        return {
            "no_lengths": features,
            "stale_lengths": (features[:, ::2], lengths),
            "time_first": (features.transpose(0, 1), lengths),
            "channels_first": (features.mT, lengths.clamp(max=80)),
            "upsampling": (features.repeat_interleave(2, 1), 2 * lengths),
        }[self.defect]


class Container(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)


class FixedData:
    def model_settings(self):
        return dict(DATA_SETTINGS)


def describe_network(network_class, **arguments):
    return {"_target_": f"{__name__}.{network_class.__name__}", **arguments}


def build_from_model_config(model, task="asr_wavenet", source=None):
    config = {"task": {"name": task}, "model": {"name": "custom", **model}, "trust": []}
    config["frontend"] = {"name": "log_mel", "model_id": None, "layers": None}
    config["frontend"] |= {"trainable_layers": 0, "dropout": 0}
    config["embedding"] = {"name": "none", "model_path": None}
    return build_predictor(find_task(task), config, FixedData(), source, resume=False)


def create_checkpoint(predictor, task="asr_wavenet"):
    return Checkpoint(task, "custom", predictor.settings, predictor.copy_weights(), {}, {})


@pytest.fixture
def custom_checkpoint_path(tmp_path, monkeypatch):
    """A checkpoint whose network is in the working directory. An import creates `imported`."""
    (tmp_path / "my_networks.py").write_text(MODULE_SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    model = {"_target_": "my_networks.Net", "in_features": 80, "out_features": 4}
    create_checkpoint(build_from_model_config(model)).write(tmp_path / "model.ckpt")
    del sys.modules["my_networks"]
    (tmp_path / "imported").unlink()
    yield tmp_path / "model.ckpt"
    sys.modules.pop("my_networks", None)


@pytest.mark.parametrize(("stride", "kernel_size"), [(1, 1), (1, 9), (3, 7), (4, 17)])
def test_adapter_keeps_frame_count_and_times_of_subsampling_encoder(stride, kernel_size):
    config = describe_network(StridedEncoder, stride=stride, kernel_size=kernel_size, input_size=5)
    model = CustomAcousticModel(config, [[], []], input_size=5, frames_per_s=50)
    assert model.subsampling == stride
    encoder_outputs = []
    model.output.register_forward_pre_hook(lambda _, inputs: encoder_outputs.append(inputs[0]))
    lengths = [1, 50, 23]
    frame_numbers = torch.cat([torch.arange(1.0, length + 1) for length in lengths])
    log_probs, output_lengths = model(frame_numbers[:, None].expand(-1, 5), torch.tensor(lengths))
    assert output_lengths.tolist() == [len(range(0, length, stride)) for length in lengths]
    assert log_probs.shape == (output_lengths.sum(), 2)
    centres = encoder_outputs[0][:, 0].split(output_lengths.tolist())[1][:-1]
    offsets = centres - torch.arange(1, 51, stride)[:-1]
    assert set(offsets.tolist()) <= set(range(stride))


def test_alignment_of_long_recording_uses_encoder_frame_rate(demo_utterances):
    recogniser = build_from_model_config(describe_network(StridedEncoder, stride=3, kernel_size=7))
    assert recogniser.frame_s == pytest.approx(0.03)
    speech = demo_utterances[0].read(16000)
    samples = np.concatenate([np.zeros(40 * 16000, np.float32), speech])
    (word,) = recogniser.eval().align(samples, "ab", 16000).words
    assert 39 < word.start_s < word.end_s <= round(len(samples) / 16000, 2)


def test_conformer_output_is_independent_of_batch():
    network = build_from_model_config(CONFORMER).network.eval()
    features = torch.randn(100, 80)
    batched, _ = network(features, torch.tensor([30, 70]))
    torch.testing.assert_close(batched[:30], network(features[:30], torch.tensor([30]))[0])


def test_probe_preserves_training_mode_and_batch_statistics():
    encoder = build_from_model_config(CONFORMER).network.encoder
    assert all(module.training for module in encoder.modules())
    counts = [value for name, value in encoder.named_buffers() if "num_batches_tracked" in name]
    assert counts == [0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"_target_": "???"}, "requires model._target_=MODULE.CLASS"),
        ({"_target_": "pathlib.Path"}, "must name a subclass of Module"),
        ({"_target_": "torchaudio.models.Conformer"}, "requires model.input_dim, model.num_heads"),
        (CONFORMER | {"num_layer": 2}, "Did you mean 'model.num_layers'"),
        (CONFORMER | {"depthwise_conv_kernel_size": 4}, "cannot be constructed: ValueError"),
        (CONFORMER | {"input_dim": 64}, "must map (batch, frames, 80) features"),
        (CONV_TASNET, "it raises TypeError"),
        (describe_network(InvalidEncoder, defect="no_lengths"), "returns a tensor of shape (2,"),
        (describe_network(InvalidEncoder, defect="stale_lengths"), "with lengths [90, 120]"),
        (describe_network(InvalidEncoder, defect="time_first"), "shape (120, 2, 80)"),
        (describe_network(InvalidEncoder, defect="channels_first"), "its width is 120"),
        (describe_network(InvalidEncoder, defect="upsampling"), "by an integer factor"),
        ({"custom_network": {}}, "model.custom_network cannot be set"),
        ({"sample_rate": 8000}, "model.sample_rate cannot be set"),
    ],
)
def test_recogniser_rejects_invalid_model_in_one_line(model, message):
    with pytest.raises(SpeechlabError, match=re.escape(message)) as error:
        build_from_model_config(model)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("task", ["speaker_gmm", "tts_forest", "tts_neural", "prosody_sfc"])
def test_other_tasks_reject_custom_model(task):
    with pytest.raises(SpeechlabError, match=f"task={task} does not support model=custom"):
        build_from_model_config(CONFORMER, task)


def test_nested_targets_are_built_and_need_trust():
    layer = {"_target_": "torch.nn.Linear", "in_features": 2, "out_features": 3}
    config = describe_network(Container, layers=[layer])
    assert build_network(config).layers[0].weight.shape == (3, 2)
    assert find_required_modules(config) == sorted([__name__, "torch.nn"])
    checkpoint = Checkpoint("asr_wavenet", "custom", {"custom_network": config}, {}, {}, {})
    with pytest.raises(SpeechlabError, match=re.escape('trust=["torch.nn"]')):
        checkpoint.build_predictor(trust=[__name__])
    with pytest.raises(SpeechlabError, match=r"model\.layers\.0\._target_ must name a subclass"):
        build_network(describe_network(Container, layers=[{"_target_": "pathlib.Path"}]))


@pytest.mark.parametrize("length", [3, 9001])
def test_separator_is_mixture_consistent_and_scale_equivariant(length):
    separator, mixture = CustomSeparator(CONV_TASNET, 8000, False), torch.randn(2, length)
    streams = separator(mixture)
    torch.testing.assert_close(streams.sum(1), mixture)
    torch.testing.assert_close(1000 * separator(mixture / 1000), streams, atol=1e-4, rtol=1e-4)
    assert not separator(torch.zeros(1, length)).any()


def test_denoising_separator_is_not_projected():
    mixture = torch.randn(1, 4000)
    assert not torch.allclose(CustomSeparator(CONV_TASNET, 8000, True)(mixture).sum(1), mixture)


def test_extractor_rejects_three_sources():
    with pytest.raises(SpeechlabError, match=re.escape("returns a tensor of shape (3, 3, 4001)")):
        Extractor(8000, 2, False, custom_network=CONV_TASNET | {"num_sources": 3})


def test_adapters_return_float32_and_finite_gradients_under_bfloat16():
    encoder = build_from_model_config(CONFORMER).network
    separator = CustomSeparator(CONV_TASNET, 8000, False)
    with torch.autocast("cpu", torch.bfloat16):
        log_probs, _ = encoder(torch.randn(30, 80), torch.tensor([10, 20]))
        streams = separator(torch.randn(1, 4000))
    assert log_probs.dtype == streams.dtype == torch.float32
    (log_probs.mean() + streams.square().mean()).backward()
    parameters = [*encoder.parameters(), *separator.parameters()]
    assert all(parameter.grad.isfinite().all() for parameter in parameters)


def test_extractor_reloads_with_same_output():
    extractor = Extractor(8000, 2, False, custom_network=CONV_TASNET).eval()
    loaded = create_checkpoint(extractor, "speaker_extraction").build_predictor(trust="torchaudio")
    mixture = torch.randn(1, 4000)
    assert torch.equal(loaded.network(mixture), extractor.network(mixture))


def test_init_from_maps_output_layer_to_new_vocabulary():
    source = Recogniser(**DATA_SETTINGS | {"symbols": list("bcd")}, custom_network=CONFORMER)
    network = build_from_model_config(CONFORMER, source=create_checkpoint(source)).network
    torch.testing.assert_close(network.encoder.state_dict(), source.network.encoder.state_dict())
    torch.testing.assert_close(network.output.weight[2], source.network.output.weight[1])


def test_streaming_and_export_reject_custom_model(tmp_path):
    recogniser = build_from_model_config(CONFORMER)
    with pytest.raises(SpeechlabError, match="Streaming is not supported for model=custom"):
        recogniser.stream()
    extractor = Extractor(8000, 2, False, custom_network=CONV_TASNET)
    for task, predictor in {"asr_wavenet": recogniser, "speaker_extraction": extractor}.items():
        create_checkpoint(predictor, task).write(tmp_path / task)
        with pytest.raises(SpeechlabError, match="export is not supported for model=custom"):
            export_checkpoint(tmp_path / task, tmp_path / "exported", trust=["torchaudio"])


@pytest.mark.parametrize("trust", [(), "my", "other_networks", ["my_networks.other"], [""]])
def test_load_imports_nothing_without_trust(custom_checkpoint_path, trust):
    with pytest.raises(SpeechlabError, match=re.escape('add trust=["my_networks"]')):
        speechlab.load(custom_checkpoint_path, trust=trust)
    with pytest.raises(SpeechlabError, match="add trust=my_networks"):
        load_predictor(Checkpoint.read(custom_checkpoint_path), {"trust": trust})
    assert not custom_checkpoint_path.with_name("imported").exists()


@pytest.mark.parametrize("trust", ["my_networks", ["other", "my_networks"]])
def test_load_imports_trusted_module(custom_checkpoint_path, trust):
    recogniser = speechlab.load(custom_checkpoint_path, trust=trust)
    assert type(recogniser.network.encoder).__name__ == "Net"
    assert custom_checkpoint_path.with_name("imported").exists()


def test_load_finds_module_in_working_directory(custom_checkpoint_path):
    sys.path[:] = [entry for entry in sys.path if entry not in ("", str(Path.cwd()))]
    speechlab.load(custom_checkpoint_path, trust=["my_networks"])
    assert custom_checkpoint_path.with_name("imported").exists()


def test_load_names_class_that_changed_since_training(custom_checkpoint_path):
    source = MODULE_SOURCE + "\n    def __init__(self, **_):\n        super().__init__(80, 9)\n"
    custom_checkpoint_path.with_name("my_networks.py").write_text(source)
    with pytest.raises(SpeechlabError, match=r"my_networks\.Net has changed since training"):
        speechlab.load(custom_checkpoint_path, trust=["my_networks"])


@pytest.mark.parametrize(
    "command",
    [
        "transcribe model.ckpt a.wav",
        "align model.ckpt a.wav ab",
        "stream model.ckpt",
        "extract model.ckpt a.wav -o b.wav --enrolment a.wav",
        "identify model.ckpt a.wav",
        "verify model.ckpt name a.wav",
        "enroll model.ckpt name a.wav -o new.ckpt",
        "remove model.ckpt name -o new.ckpt",
        "speak model.ckpt text -o b.wav",
        "voice rank . --recogniser model.ckpt",
        "decompose model.ckpt a.TextGrid",
        "annotate model.ckpt . -o annotated",
        "export model.ckpt",
    ],
)
def test_command_imports_network_only_with_trust_option(custom_checkpoint_path, command):
    marker_path = custom_checkpoint_path.with_name("imported")
    result = CliRunner().invoke(app, command.split())
    assert "add --trust my_networks" in str(result.exception)
    assert not marker_path.exists()
    CliRunner().invoke(app, [*command.split(), "--trust", "my_networks"])
    assert marker_path.exists()
