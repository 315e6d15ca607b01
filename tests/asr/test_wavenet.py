import pytest
import torch

from speechlab.asr.models.wavenet import WaveNet

COMMON_SETTINGS = {
    "n_mels": 80,
    "front_channels": 4,
    "channels": 8,
    "kernel_size": 7,
    "dilations": [1, 4, 16],
    "stacks": 2,
    "dropout": 0.0,
    "blocks_ahead": None,
}
ARCHITECTURES = {
    "default": {"n_mfcc": None, "subsampling": 4, "classic_blocks": False},
    "classic": {"n_mfcc": 60, "subsampling": 1, "classic_blocks": True},
}


@pytest.fixture(params=ARCHITECTURES)
def network(request):
    return WaveNet([()] * 5, **COMMON_SETTINGS, **ARCHITECTURES[request.param])


def test_wavenet_output_is_independent_of_other_utterances_in_batch(network):
    short, long = torch.randn(51, 80), 9 * torch.randn(510, 80)
    network.eval()
    expected, (frame_count,) = network(short, torch.tensor([51]))
    batched, (start, _, _) = network(torch.cat([long, short, long]), torch.tensor([510, 51, 510]))
    torch.testing.assert_close(batched[start : start + frame_count], expected, atol=1e-4, rtol=0)


def test_batch_norm_input_contains_no_padding_frames(network):
    frame_counts = set()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm1d):
            layer.register_forward_pre_hook(lambda _, inputs: frame_counts.add(len(inputs[0])))
    network(torch.randn(440, 80), torch.tensor([40, 400]))
    assert frame_counts == {440 // network.subsampling}


def test_wavenet_keeps_only_lengths_on_cpu(network):
    features = torch.empty(90, 80, device="meta")
    log_probs, lengths = network.to("meta")(features, torch.tensor([9, 81]))
    log_probs.sum().backward()
    assert (log_probs.device.type, lengths.device.type) == ("meta", "cpu")
