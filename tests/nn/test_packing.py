import pytest
import torch
from torch.nn import functional as F

from speechlab.nn.dropout import PooledDropout
from speechlab.nn.packing import PackedConv1d


@pytest.mark.parametrize(("kernel", "dilation"), [(1, 1), (3, 1), (5, 2), (7, 16)])
def test_packed_conv1d_matches_per_sequence_conv1d(kernel, dilation):
    lengths = torch.tensor([40, 1, 7, 120])
    rows = torch.randn(168, 4, dtype=torch.float64, requires_grad=True)
    conv = PackedConv1d(4, 6, kernel).double()
    packed = conv(rows, PackedConv1d.compute_windows(lengths, kernel, dilation))
    weight = conv.weight.view(6, kernel, 4).transpose(1, 2)
    expected = torch.cat(
        [
            F.conv1d(sequence.T, weight, conv.bias, padding="same", dilation=dilation).T
            for sequence in rows.split(lengths.tolist())
        ]
    )
    torch.testing.assert_close(packed, expected)
    upstream = torch.randn_like(packed)
    gradients = (
        torch.autograd.grad(output, (rows, conv.weight), upstream) for output in (packed, expected)
    )
    torch.testing.assert_close(*gradients)


def test_pooled_dropout_resamples_mask_and_preserves_mean():
    dropout, ones = PooledDropout(0.25), torch.ones(400, 100)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert not torch.equal(first, second)
    assert torch.equal(dropout.eval()(ones), ones)
