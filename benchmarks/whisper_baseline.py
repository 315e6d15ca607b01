"""Whisper as its users run it: through `transformers`, on input padded to 30 s."""

import random
import re
import time

import torch

from speechlab.audio.io import read_audio

SAMPLE_RATE = 16000
# The usual recipe's batch of 16 at 1e-5 would give a CPU only a few dozen steps.
BATCH_SIZE, PEAK_LR, WARMUP_FRACTION = 2, 5e-5, 0.1


class Whisper:
    """A Whisper model in float32, with greedy and batched decoding.

    `max_new_tokens` keeps a repetition loop from distorting the speed.
    """

    def __init__(self, model_id="openai/whisper-tiny", language="zh", max_new_tokens=64):
        from transformers import WhisperForConditionalGeneration, WhisperProcessor

        self.language, self.max_new_tokens = language, max_new_tokens
        self.processor = WhisperProcessor.from_pretrained(
            model_id, language=language, task="transcribe"
        )
        self.model = WhisperForConditionalGeneration.from_pretrained(model_id).eval()
        # The references verbalise numbers, so digits would count as errors.
        self.model.generation_config.suppress_tokens += [
            index
            for token, index in self.processor.tokenizer.get_vocab().items()
            if re.search("[0-9]", token) and "<|" not in token
        ]

    def fine_tune(self, utterances, duration_s):
        """Train all weights with AdamW and a linear schedule, and return the step count."""
        optimizer, rng = torch.optim.AdamW(self.model.parameters(), fused=True), random.Random(0)
        start_time, step_count, pending = time.perf_counter(), 0, []
        self.model.train()
        while (progress := (time.perf_counter() - start_time) / duration_s) < 1:
            factor = min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))
            optimizer.param_groups[0]["lr"] = PEAK_LR * factor
            pending = pending or rng.sample(utterances, len(utterances))
            batch, pending = pending[:BATCH_SIZE], pending[BATCH_SIZE:]
            texts = [utterance.text for utterance in batch]
            tokens = self.processor.tokenizer(texts, padding=True, return_tensors="pt")
            # The model prepends the start token itself.
            labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:]
            inputs = self._compute_inputs([utterance.audio for utterance in batch])
            self.model(**inputs, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            step_count += 1
        self.model.eval()
        return step_count

    @torch.inference_mode()
    def transcribe_files(self, paths, batch_size=8):
        """Return the transcript of each of `paths`."""
        texts = []
        for start in range(0, len(paths), batch_size):
            tokens = self.model.generate(
                **self._compute_inputs(paths[start : start + batch_size]),
                language=self.language,
                task="transcribe",
                max_new_tokens=self.max_new_tokens,
            )
            texts += self.processor.batch_decode(tokens, skip_special_tokens=True)
        return texts

    def _compute_inputs(self, paths):
        audio = [read_audio(path, SAMPLE_RATE) for path in paths]
        return self.processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
