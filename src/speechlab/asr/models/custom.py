"""The adapter that gives a network with torchaudio's contract the interface of the WaveNet."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from speechlab.asr.models.wavenet import FactorisedOutput
from speechlab.core.custom_network import (
    build_network,
    create_probe_input,
    describe_tensors,
    probe_network,
)
from speechlab.core.targets import TARGET_KEY
from speechlab.errors import require
from speechlab.nn.packing import move_to_device

# At 50 and 100 frames a second, the difference is a multiple of every common subsampling factor.
_PROBE_DURATIONS_S = (1.2, 3.6)


class CustomAcousticModel(nn.Module):
    """The user's encoder and a CTC output layer, over packed batches.

    The encoder maps `(batch, frames, input_size), lengths` to `(batch, frames, width), lengths`.
    Its width and its subsampling factor are measured by a probe.

    Args:
        config: the encoder's `_target_` and constructor arguments.
        symbol_factors: the result of `Vocabulary.decompose_symbols`.
        input_size: the number of features in a frame.
        frames_per_s: the frame rate of the features.

    Attributes:
        subsampling: the number of input frames for each output frame.
        context_frame_count: the input frames that the encoder's unpadded convolutions consume.
            Half are added at each end, so that output frames keep their count and their times.
    """

    def __init__(
        self,
        config: dict[str, Any],
        symbol_factors: Sequence[Sequence[str]],
        input_size: int,
        frames_per_s: float,
    ) -> None:
        super().__init__()
        self.encoder, self.input_size = build_network(config), input_size
        self.contract = (
            f"model.{TARGET_KEY}={config[TARGET_KEY]} must map (batch, frames, {input_size}) "
            "features and (batch,) lengths to (batch, frames, width) and lengths"
        )
        short_count, long_count = (round(seconds * frames_per_s) for seconds in _PROBE_DURATIONS_S)
        self.subsampling = self._measure_subsampling(short_count, long_count)
        expected_length = self.compute_output_length(short_count)
        actual_length, width = self._probe_encoder(expected_length * self.subsampling)
        self.context_frame_count = max(expected_length - actual_length, 0) * self.subsampling
        self.output = FactorisedOutput(width, symbol_factors)
        self.output.initialise_blank_bias()

    def compute_output_length(self, frame_count: int) -> int:
        """Return the number of output frames for `frame_count` input frames."""
        return -(-frame_count // self.subsampling)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return packed (output frames, symbols) log-probabilities and the output lengths.

        Args:
            features: packed (frames, input_size).
            lengths: (utterances,) frame counts. Input and output lengths stay on the CPU.
        """
        utterances = features.split(lengths.tolist())
        # Padding leaks into the output of many encoders, torchaudio's Conformer included. Without
        # it, a transcript does not depend on its batch, and one segment bounds the memory.
        batches = [utterances] if self.training else [(utterance,) for utterance in utterances]
        hidden = torch.cat([frames for batch in batches for frames in self._encode_batch(batch)])
        return self.output(hidden).float().log_softmax(dim=1), -(-lengths // self.subsampling)

    def _encode_batch(self, utterances: Sequence[Tensor]) -> list[Tensor]:
        """Return (output frames, width) for each (frames, input_size) of `utterances`."""
        output_lengths = [self.compute_output_length(len(frames)) for frames in utterances]
        lengths = torch.tensor(output_lengths) * self.subsampling + self.context_frame_count
        padded = pad_sequence(list(utterances), batch_first=True)
        left_count = self.context_frame_count // 2
        padded = F.pad(
            padded, (0, 0, left_count, int(lengths.max()) - left_count - padded.shape[1])
        )
        hidden, _ = self.encoder(padded, move_to_device(lengths, padded.device))
        require(
            hidden.shape[1] >= max(output_lengths),
            f"{self.contract}, at a constant frame rate: for {padded.shape[1]} frames it returns "
            f"{hidden.shape[1]}, expected {max(output_lengths)}.",
        )
        return [frames[:length] for frames, length in zip(hidden, output_lengths, strict=True)]

    def _measure_subsampling(self, short_count: int, long_count: int) -> int:
        (short_length, short_width), (long_length, long_width) = map(
            self._probe_encoder, (short_count, long_count)
        )
        require(
            short_width == long_width,
            f"{self.contract}, but its width is {short_width} for {short_count} frames and "
            f"{long_width} for {long_count}.",
        )
        input_increase, output_increase = long_count - short_count, long_length - short_length
        subsampling = round(input_increase / output_increase) if output_increase > 0 else 0
        require(
            subsampling and abs(input_increase / subsampling - output_increase) < 1,
            f"{self.contract}, subsampled by an integer factor or not at all, but it returns "
            f"length {short_length} for {short_count} frames and {long_length} for {long_count}.",
        )
        return subsampling

    def _probe_encoder(self, frame_count: int) -> tuple[int, int]:
        """Return the output length and width for `frame_count` frames, checking the contract."""
        lengths = torch.tensor([3 * frame_count // 4, frame_count])  # batches are not sorted
        features = create_probe_input(len(lengths), frame_count, self.input_size)
        output = probe_network(self.encoder, self.contract, features, lengths)
        message = f"{self.contract}, but for {describe_tensors(features)} it returns"
        require(
            isinstance(output, tuple | list)
            and [value.ndim if isinstance(value, Tensor) else None for value in output] == [3, 1]
            and all(len(value) == len(lengths) for value in output),
            f"{message} {describe_tensors(output)}.",
        )
        hidden, output_lengths = output
        require(
            output_lengths.min() > 0 and output_lengths.max() <= hidden.shape[1],
            f"{message} {describe_tensors(hidden)} with lengths {output_lengths.tolist()}.",
        )
        return int(output_lengths[-1]), hidden.shape[2]
